// Instructions through which the lanes of a warp exchange values.

#include "isa/float_formats.h"
#include "isa/opcodes.h"
#include "isa/reduction.h"

namespace takt::emulator {
namespace {

// Emits an instruction whose last operand is a member mask. `exchange` runs once the members have
// gathered, and is given each lane's mask without the lanes that have exited.
template <class F>
void emit_collective(Decoder& decoder, F exchange) {
  decoder.require({"sync"});
  const Register mask = decoder.source(kU32);
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    Lanes<LaneMask> members = warp.values<LaneMask>(mask);
    LaneMask wanted = 0;
    LaneMask included = 0;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      members[lane] &= warp.live & (0U - static_cast<LaneMask>((lanes & kLaneBit[lane]) != 0));
      wanted |= members[lane];
      included |= members[lane] & kLaneBit[lane];
    }
    if (included != lanes)
      undefined("lanes ", Hex{lanes & ~included}, " are not in their own mask");
    if (!warp.has_gathered(wanted)) return Flow::kRetry;
    if (wanted != lanes) undefined("lanes ", Hex{wanted & ~lanes}, " of the mask do not take part");
    exchange(warp, lanes, members);
    return Flow::kNext;
  });
}

// For each lane, the lane that it reads, or -1 if that is out of range. `mode` is the first letter
// of the shuffle's name.
TAKT_MULTIVERSION Lanes<int> shuffle_sources(char mode, const Lanes<int>& operands,
                                             const Lanes<int>& controls) {
  Lanes<int> sources;
  const auto each = [&](auto source_of) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const int segment = controls[lane] >> 8 & 31;
      const int bound = (lane & segment) | (controls[lane] & 31 & ~segment);
      const int source = source_of(lane, operands[lane] & 31, segment);
      sources[lane] = (mode == 'u' ? bound - source : source - bound) <= 0 ? source : -1;
    }
  };
  if (mode == 'u') each([](int lane, int offset, int) { return lane - offset; });
  if (mode == 'd') each([](int lane, int offset, int) { return lane + offset; });
  if (mode == 'b') each([](int lane, int offset, int) { return lane ^ offset; });
  if (mode == 'i') {
    each([](int lane, int offset, int segment) { return (lane & segment) | (offset & ~segment); });
  }
  return sources;
}

void decode_shuffle(Decoder& decoder) {
  const std::string_view name = decoder.take_one_of({"up", "down", "bfly", "idx"});
  if (name.empty()) unsupported("this mode");
  decoder.require({"b32"});
  const auto out = decoder.destination_and_predicate(kU32);
  const Register in = decoder.source(kU32);
  const Register operand = decoder.source(kU32);
  const Register control = decoder.source(kU32);
  emit_collective(decoder,
                  [=, mode = name[0]](Warp& warp, LaneMask lanes, const Lanes<LaneMask>& members) {
                    Lanes<uint32_t> result;
                    LaneMask in_range = 0;
                    const Lanes<int> sources =
                        shuffle_sources(mode, warp.values<int>(operand), warp.values<int>(control));
                    for (int lane = 0; lane < kWarpSize; ++lane) {
                      int source = sources[lane];
                      if (source >= 0) in_range |= kLaneBit[lane];
                      if (source < 0) source = lane;
                      // A lane outside the mask gives an undefined value.
                      const bool is_member = (members[lane] & kLaneBit[source]) != 0;
                      result[lane] = is_member ? warp.values<uint32_t>(in)[source] : UINT32_MAX;
                    }
                    warp.write(out.first, result, lanes);
                    warp.write(out.second, in_range, lanes);
                  });
}

void decode_ballot(Decoder& decoder) {
  decoder.require({"b32"});
  const Register out = decoder.destination(kU32);
  const Predicate in = decoder.predicate();
  emit_collective(decoder, [=](Warp& warp, LaneMask lanes, Lanes<LaneMask> members) {
    for (LaneMask& votes : members) votes &= warp.test(in);
    warp.write(out, members, lanes);
  });
}

void decode_vote(Decoder& decoder) {
  if (decoder.take("ballot")) return decode_ballot(decoder);
  const std::string_view mode = decoder.take_one_of({"all", "any", "uni"});
  const bool is_any = mode == "any";
  const bool is_uniform = mode == "uni";
  decoder.require({"pred"});
  const Predicate out = decoder.predicate();
  const Predicate in = decoder.predicate();
  emit_collective(decoder, [=](Warp& warp, LaneMask lanes, const Lanes<LaneMask>& members) {
    LaneMask result = 0;
    for_each_lane(lanes, [&](int lane) {
      const LaneMask votes = members[lane] & warp.test(in);
      const bool holds = is_any ? votes != 0 : votes == members[lane] || (is_uniform && votes == 0);
      if (holds) result |= kLaneBit[lane];
    });
    warp.write(out, result, lanes);
  });
}

void decode_match(Decoder& decoder) {
  const bool needs_all = decoder.take_one_of({"any", "all"}) == "all";
  const auto out = decoder.destination_and_predicate(kU32);
  const Register in = decoder.source(decoder.type());
  emit_collective(decoder, [=](Warp& warp, LaneMask lanes, const Lanes<LaneMask>& members) {
    Lanes<LaneMask> result{};
    for_each_lane(lanes, [&](int lane) {
      for_each_lane(members[lane], [&](int other) {
        if (warp.value(in, other) == warp.value(in, lane)) result[lane] |= kLaneBit[other];
      });
      if (needs_all && result[lane] != members[lane]) result[lane] = 0;
      warp.write(out.second, result[lane] != 0 ? kAllLanes : 0, kLaneBit[lane]);
    });
    warp.write(out.first, result, lanes);
  });
}

void decode_reduce(Decoder& decoder) {
  const Reduction reduce = take_reduction(decoder);
  const Type type = decoder.type();
  if (reduce == nullptr || type.is_float()) unsupported("this operator");
  const Register out = decoder.destination(type);
  const Register in = decoder.source(type);
  emit_collective(decoder, [=](Warp& warp, LaneMask lanes, const Lanes<LaneMask>& members) {
    while (lanes != 0) {
      const int first = std::countr_zero(lanes);
      const LaneMask group = members[first];
      uint64_t total = type.extend(warp.value(in, first));
      for_each_lane(group & ~kLaneBit[first], [&](int lane) {
        total = reduce(total, type.extend(warp.value(in, lane)), type);
      });
      for_each_lane(group, [&](int lane) { warp.set(out, lane, total); });
      lanes &= ~group;
    }
  });
}

void decode_elect(Decoder& decoder) {
  const auto out = decoder.destination_and_predicate(kU32);
  emit_collective(decoder, [=](Warp& warp, LaneMask lanes, const Lanes<LaneMask>& members) {
    for_each_lane(lanes, [&](int lane) {
      const int leader = std::countr_zero(members[lane]);
      warp.set(out.first, lane, static_cast<uint64_t>(leader));
      warp.write(out.second, kLaneBit[leader], kLaneBit[lane]);
    });
  });
}

void decode_active_mask(Decoder& decoder) {
  const Register out = decoder.destination(decoder.type());
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) { warp.set(out, lane, lanes); });
  });
}

}  // namespace

bool decode_warp_exchange(Decoder& decoder) {
  return dispatch(decoder, {{"shfl", decode_shuffle},
                            {"vote", decode_vote},
                            {"match", decode_match},
                            {"redux", decode_reduce},
                            {"elect", decode_elect},
                            {"activemask", decode_active_mask}});
}

}  // namespace takt::emulator
