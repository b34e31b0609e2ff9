// mbarrier.

#include "isa/opcodes.h"
#include "machine/mbarrier.h"

namespace takt::emulator {
namespace {

// Applies `update(barrier, value of the operand that follows the address)` for each lane.
template <class F>
void emit_update(Decoder& decoder, Space space, F update) {
  const Address address = decoder.address(space);
  const Register operand =
      decoder.has_operand() ? decoder.source(kU32) : decoder.symbols().constant(0, false);
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const Mbarrier barrier(warp, lane, address);
      barrier.watch_use(warp, lane);
      update(barrier, warp.values<uint32_t>(operand)[lane]);
    });
  });
}

void decode_initialise(Decoder& decoder, Space space) {
  const Address address = decoder.address(space);
  const Register count = decoder.source(kU32);
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      Mbarrier(warp, lane, address).initialise(warp, lane, warp.values<uint32_t>(count)[lane]);
    });
  });
}

// The opaque state that an arrival returns is the parity of its phase.
void decode_arrive(Decoder& decoder, Space space, Semantics semantics, bool drops) {
  const bool expects_bytes = decoder.take("expect_tx");
  decoder.take("noComplete");
  const Register state = decoder.destination(kU64);
  const Address address = decoder.address(space);
  const Register operand =
      decoder.has_operand() ? decoder.source(kU32) : decoder.symbols().constant(1, false);
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const Mbarrier barrier(warp, lane, address);
      const uint32_t value = warp.values<uint32_t>(operand)[lane];
      warp.set(state, lane, barrier.parity());
      barrier.watch_use(warp, lane);
      warp.cluster->ordering->arrive(warp, kLaneBit[lane], barrier.identity(), semantics);
      if (expects_bytes) barrier.add_transactions(value);
      barrier.arrive(expects_bytes ? 1 : value, drops);
    });
  });
}

// The lanes whose phase has completed. Tells the scheduler which barriers the others wait for.
LaneMask test_phase(Warp& warp, LaneMask lanes, const Address& address, Register phase,
                    Semantics semantics) {
  LaneMask complete = 0;
  while (lanes != 0) {
    const int first = std::countr_zero(lanes);
    const LaneMask alike =
        lanes & warp.lanes_like(address.base, first) & warp.lanes_like(phase, first);
    const Mbarrier barrier(warp, first, address);
    if (barrier.parity() != (warp.value(phase, first) & 1)) {
      complete |= alike;
      barrier.watch_use(warp, first);
      warp.cluster->ordering->pass(warp, alike, barrier.identity(), semantics);
    } else {
      warp.cluster->awaited.push_back(barrier.identity());
    }
    lanes &= ~alike;
  }
  return complete;
}

// try_wait suspends the thread for a time that the ISA leaves open: at the longest, until the phase
// completes or nothing else can run.
void decode_wait(Decoder& decoder, Space space, Semantics semantics, bool suspends) {
  const Predicate out = decoder.verdict();
  const Address address = decoder.address(space);
  const Register phase = decoder.source(decoder.take("parity") ? kU32 : kU64);
  if (suspends && decoder.has_operand()) decoder.source(kU32);
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    const LaneMask complete = test_phase(warp, lanes, address, phase, semantics);
    if (complete != lanes && suspends && warp.cluster->idle_rounds < 2 &&
        !warp.cluster->schedule.is_prompt()) {
      return Flow::kRetry;
    }
    warp.write(out, complete, lanes);
    return complete == lanes ? Flow::kNext : Flow::kYield;
  });
}

void decode_operation(Decoder& decoder) {
  Semantics semantics = decoder.take_ordering(kAcquireRelease);
  semantics.scope = Scope::kDevice;  // it passes on what its threads know of other clusters too
  decoder.require({"b64"});
  const Space space = decoder.space();
  const std::string_view name =
      decoder.take_one_of({"init", "inval", "expect_tx", "complete_tx", "arrive", "arrive_drop",
                           "try_wait", "test_wait"});
  if (name.starts_with("arrive")) {
    decode_arrive(decoder, space, semantics, name == "arrive_drop");
  } else if (name.ends_with("wait")) {
    decode_wait(decoder, space, semantics, name == "try_wait");
  } else if (name == "init") {
    decode_initialise(decoder, space);
  } else if (name == "inval") {
    emit_update(decoder, space, [](Mbarrier barrier, uint32_t) { barrier.invalidate(); });
  } else if (name.ends_with("_tx")) {
    const int64_t sign = name == "expect_tx" ? 1 : -1;
    emit_update(decoder, space,
                [=](Mbarrier barrier, uint32_t bytes) { barrier.add_transactions(sign * bytes); });
  } else {
    unsupported("this operation");
  }
}

}  // namespace

bool decode_mbarrier(Decoder& decoder) {
  return dispatch(decoder, {{"mbarrier", decode_operation}});
}

}  // namespace takt::emulator
