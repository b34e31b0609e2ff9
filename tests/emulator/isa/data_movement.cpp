// Moves, loads, stores and address conversions.

#include "isa/opcodes.h"

namespace takt::emulator {
namespace {

using Kind = ptx::Operand::Kind;

void decode_pack(Decoder& decoder, Type type) {
  const Register out = decoder.destination(type);
  const int bits = type.bits / static_cast<int>(decoder.peek_operand().elements.size());
  const std::vector<Register> parts = decoder.sources(kU32.with_bits(bits));
  with_word_type(type, [&]<class T>(T) {
    decoder.emit([=](Warp& warp, LaneMask lanes) {
      const uint32_t mask = UINT32_MAX >> (32 - bits);
      Lanes<T> result{};
      for (const Register part : parts) {
        for (int lane = 0; lane < kWarpSize; ++lane) {
          const T value = warp.values<uint32_t>(part)[lane] & mask;
          result[lane] = result[lane] >> bits | value << (type.bits - bits);
        }
      }
      warp.write(out, result, lanes);
    });
  });
}

void decode_unpack(Decoder& decoder, Type type) {
  const int bits = type.bits / static_cast<int>(decoder.peek_operand().elements.size());
  const std::vector<Register> parts = decoder.destinations(kU32.with_bits(bits));
  const Register in = decoder.source(type);
  with_word_type(type, [&]<class T>(T) {
    decoder.emit([=](Warp& warp, LaneMask lanes) {
      int shift = 0;
      for (const Register part : parts) {
        Lanes<uint32_t> result;
        for (int lane = 0; lane < kWarpSize; ++lane) {
          result[lane] = static_cast<uint32_t>(warp.values<T>(in)[lane] >> shift);
        }
        warp.write(part, result, lanes);
        shift += bits;
      }
    });
  });
}

// Time passes only when it is read, which is enough for a bounded wait to end.
void decode_read_clock(Decoder& decoder, Type type) {
  constexpr uint64_t kTicksPerRead = 32;
  const Register out = decoder.destination(type);
  decoder.operand();
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    warp.cluster->clock += kTicksPerRead;
    for_each_lane(lanes, [&](int lane) { warp.set(out, lane, warp.cluster->clock); });
  });
}

void decode_move(Decoder& decoder) {
  const Type type = decoder.type();
  const ptx::Operand& source = decoder.peek_operand(1);
  if (type.is_predicate()) {
    const Predicate out = decoder.predicate();
    const Predicate in = decoder.predicate();
    return decoder.emit([=](Warp& warp, LaneMask lanes) { warp.write(out, warp.test(in), lanes); });
  }
  if (source.kind == Kind::kList) return decode_pack(decoder, type);
  if (decoder.peek_operand().kind == Kind::kList) return decode_unpack(decoder, type);
  if (source.name == "%clock" || source.name == "%clock64" || source.name == "%globaltimer") {
    return decode_read_clock(decoder, type);
  }
  const Register out = decoder.destination(type);
  const Register in = decoder.source(type);
  decoder.mark_as_copy();
  with_word_type(type, [&]<class T>(T) {
    decoder.emit([=](Warp& warp, LaneMask lanes) { warp.write(out, warp.values<T>(in), lanes); });
  });
}

template <class F>
void with_element_type(Type type, F visit) {
  if (type.bits == 8) return type.is_signed() ? visit(int8_t{}) : visit(uint8_t{});
  with_integer_type(type.is_signed() ? type : kU32.with_bits(type.bits), visit);
}

Request request_for(Decoder& decoder, Type type, size_t elements, Access access) {
  decoder.take_one_of({"v2", "v4"});
  decoder.take_cache_hints();
  const auto bytes = static_cast<uint32_t>(type.bytes() * elements);
  return {bytes, bytes, access};
}

void decode_load(Decoder& decoder) {
  // A load that can see other threads' stores may be a poll, so it lets them run.
  const Semantics semantics = decoder.take_ordering(decoder.take("cv") ? kRelaxed : kWeak);
  const Flow flow = semantics.is_strong ? Flow::kYield : Flow::kNext;
  const Type type = decoder.type();
  const std::vector<Register> out = decoder.destinations(type.in_any_register());
  const Address address = decoder.address(decoder.space());
  const Request request = request_for(decoder, type, out.size(), Access::kRead);
  with_element_type(type, [&]<class T>(T) {
    decoder.emit([=](Warp& warp, LaneMask lanes) {
      const Lanes<std::byte*> from = locate(warp, lanes, address, request);
      watch_lanes(warp, lanes, address, request.bytes, {.is_strong = semantics.is_strong});
      for_each_lane(semantics.is_strong ? lanes : 0, [&](int lane) {
        warp.cluster->ordering->read_flag(warp, lane, from[lane], semantics);
      });
      for (size_t i = 0; i < out.size(); ++i) {
        const Register target = out[i];
        for_each_lane(lanes, [&](int lane) {
          T value;
          std::memcpy(&value, from[lane] + (i * sizeof(T)), sizeof(T));
          warp.set(target, lane, static_cast<uint64_t>(value));
        });
      }
      return flow;
    });
  });
}

void decode_store(Decoder& decoder) {
  const Semantics semantics = decoder.take_ordering(kWeak);
  const Type type = decoder.type();
  const Address address = decoder.address(decoder.space());
  const std::vector<Register> in = decoder.sources(type.in_any_register());
  const Request request = request_for(decoder, type, in.size(), Access::kWrite);
  with_element_type(type, [&]<class T>(T) {
    decoder.emit([=](Warp& warp, LaneMask lanes) {
      const Lanes<std::byte*> to = locate(warp, lanes, address, request);
      LaneMask changing = 0;
      for (size_t i = 0; i < in.size(); ++i) {
        const Register source = in[i];
        for_each_lane(lanes, [&](int lane) {
          const auto value = static_cast<T>(warp.value(source, lane));
          std::byte* target = to[lane] + (i * sizeof(T));
          changing |= std::memcmp(target, &value, sizeof(T)) != 0 ? kLaneBit[lane] : 0;
          std::memcpy(target, &value, sizeof(T));
        });
      }
      watch_lanes(
          warp, lanes, address, request.bytes,
          {.access = Access::kWrite, .is_strong = semantics.is_strong, .changes_none = ~changing});
      for_each_lane(semantics.is_strong ? lanes : 0, [&](int lane) {
        warp.cluster->ordering->write_flag(warp, lane, to[lane], semantics);
      });
      if (address.space != Space::kLocal) warp.cluster->changed = true;
    });
  });
}

void decode_convert_address(Decoder& decoder) {
  const bool from_generic = decoder.take("to");
  const uint64_t base = generic_base(decoder.space());
  const uint64_t offset = from_generic ? 0 - base : base;
  decoder.require({"u64"});
  emit_lanewise<uint64_t, uint64_t>(decoder, [=](uint64_t address) { return address + offset; });
}

void decode_is_in_space(Decoder& decoder) {
  const uint64_t base = generic_base(decoder.space());
  const Predicate out = decoder.predicate();
  const Register in = decoder.source(kU64);
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const bool inside = generic_base(space_of(warp.value(in, lane))) == base;
      warp.write(out, inside ? kAllLanes : 0, kLaneBit[lane]);
    });
  });
}

void decode_map_to_block(Decoder& decoder) {
  decoder.space();
  const Type type = decoder.type();
  emit_scalar(decoder, type, {type, kU32}, [](const Scalars& in) {
    constexpr uint64_t kRankField = UINT32_MAX & ~kSharedOffsetMask;
    return (in[0] & ~kRankField) | ((in[1] + 1) << kRankShift & kRankField);
  });
}

// There are no caches to advise.
void decode_prefetch(Decoder& decoder) {
  decoder.take_one_of({"L1", "L2", "tensormap"});
  decoder.take_cache_hints();
  decoder.address(decoder.space());
}

void decode_create_policy(Decoder& decoder) {
  decoder.require({"fractional", "b64"});
  decoder.take_cache_hints();
  emit_scalar(decoder, kU64, {}, [](const Scalars&) { return 0; });
  if (decoder.has_operand()) decoder.source(kF32);
}

}  // namespace

bool decode_data_movement(Decoder& decoder) {
  return dispatch(decoder, {{"mov", decode_move},
                            {"ld", decode_load},
                            {"ldu", decode_load},
                            {"st", decode_store},
                            {"cvta", decode_convert_address},
                            {"isspacep", decode_is_in_space},
                            {"mapa", decode_map_to_block},
                            {"prefetch", decode_prefetch},
                            {"createpolicy", decode_create_policy}});
}

}  // namespace takt::emulator
