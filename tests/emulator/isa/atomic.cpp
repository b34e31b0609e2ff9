// atom and red.

#include "isa/float_formats.h"
#include "isa/opcodes.h"
#include "isa/reduction.h"

namespace takt::emulator {
namespace {

uint64_t add_floats(uint64_t a, uint64_t b, Type type) {
  if (type.packed) {
    const Type half = type.with_bits(16);
    return add_floats(a >> 16, b >> 16, half) << 16 | add_floats(a, b, half);
  }
  return encode_float(decode_float(a, type) + decode_float(b, type), type, Rounding::kNearest);
}

Reduction take_update(Decoder& decoder, Type type) {
  if (type.is_float()) {
    decoder.require({"add"});
    decoder.take("noftz");
    return add_floats;
  }
  if (const Reduction reduction = take_reduction(decoder)) return reduction;
  if (decoder.take("inc")) return [](uint64_t a, uint64_t b, Type) { return a >= b ? 0 : a + 1; };
  if (decoder.take("dec")) {
    return [](uint64_t a, uint64_t b, Type) { return a == 0 || a > b ? b : a - 1; };
  }
  if (decoder.take_one_of({"exch", "cas"}).empty()) unsupported("this operator");
  return [](uint64_t, uint64_t b, Type) { return b; };
}

void decode_read_modify_write(Decoder& decoder) {
  const Semantics semantics = decoder.take_ordering(kRelaxed);
  const bool returns = decoder.opcode() == "atom";
  const Type type = decoder.type();
  const bool compares = decoder.has("cas");
  const Reduction update = take_update(decoder, type);
  const Register out = returns ? decoder.destination(type) : Register{};
  const Address address = decoder.address(decoder.space());
  const Register expected = compares ? decoder.source(type) : Register{};
  const Register operand = decoder.source(type);
  decoder.take_cache_hints();
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    const Lanes<std::byte*> at =
        locate(warp, lanes, address, {type.bytes(), type.bytes(), Access::kWrite});
    watch_lanes(warp, lanes, address, type.bytes(),
                {.access = Access::kWrite, .is_strong = true, .is_atomic = true});
    bool changed = false;
    for_each_lane(lanes, [&](int lane) {
      if (returns) warp.cluster->ordering->read_flag(warp, lane, at[lane], semantics);
      uint64_t old = 0;
      std::memcpy(&old, at[lane], type.bytes());
      old = type.extend(old);
      if (!compares || old == type.extend(warp.value(expected, lane))) {
        const uint64_t value = update(old, type.extend(warp.value(operand, lane)), type);
        std::memcpy(at[lane], &value, type.bytes());
        warp.cluster->ordering->write_flag(warp, lane, at[lane], semantics);
        changed = changed || value != old;
      }
      warp.set(out, lane, old);
    });
    // One that changes nothing may be a poll or a failed attempt at a lock.
    if (!changed) return Flow::kYield;
    warp.cluster->changed = true;
    return Flow::kNext;
  });
}

}  // namespace

bool decode_atomic(Decoder& decoder) {
  return dispatch(decoder, {{"atom", decode_read_modify_write}, {"red", decode_read_modify_write}});
}

}  // namespace takt::emulator
