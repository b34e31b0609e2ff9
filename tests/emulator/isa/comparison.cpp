// Comparison and selection.

#include <cmath>

#include "isa/float_formats.h"
#include "isa/opcodes.h"

namespace takt::emulator {
namespace {

// A comparison is the set of outcomes for which it holds.
constexpr unsigned kLess = 1;
constexpr unsigned kEqual = 2;
constexpr unsigned kGreater = 4;
constexpr unsigned kUnordered = 8;

unsigned take_comparison(Decoder& decoder) {
  static constexpr auto kComparisons = std::to_array<std::pair<std::string_view, unsigned>>({
      {"eq", kEqual},
      {"ne", kLess | kGreater},
      {"lt", kLess},
      {"le", kLess | kEqual},
      {"gt", kGreater},
      {"ge", kGreater | kEqual},
      {"lo", kLess},
      {"ls", kLess | kEqual},
      {"hi", kGreater},
      {"hs", kGreater | kEqual},
      {"num", kLess | kEqual | kGreater},
      {"nan", kUnordered},
  });
  for (const auto& [name, outcomes] : kComparisons) {
    if (decoder.take(name)) return outcomes;
    if (decoder.take(std::string(name) + "u")) return outcomes | kUnordered;
  }
  unsupported("this comparison");
}

// The lanes in which `a` and `b` have one of the outcomes.
template <class T, class U>
LaneMask compare(const Lanes<U>& a, const Lanes<U>& b, unsigned outcomes) {
  const auto lanes_where = [&](auto holds) {
    LaneMask found = 0;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const bool hit = holds(static_cast<T>(a[lane]), static_cast<T>(b[lane]));
      found |= kLaneBit[lane] & (0U - static_cast<LaneMask>(hit));
    }
    return found;
  };
  // Testing for the complement is shorter whenever an integer comparison has two outcomes.
  constexpr unsigned kPossible =
      kLess | kEqual | kGreater | (std::is_integral_v<T> ? 0 : kUnordered);
  const bool inverts = std::is_integral_v<T> ? std::popcount(outcomes) > 1 : outcomes >= kUnordered;
  if (inverts) outcomes = kPossible & ~outcomes;
  LaneMask result = 0;
  if ((outcomes & kLess) != 0) result |= lanes_where(std::less<T>{});
  if ((outcomes & kEqual) != 0) result |= lanes_where(std::equal_to<T>{});
  if ((outcomes & kGreater) != 0) result |= lanes_where(std::greater<T>{});
  return inverts ? ~result : result;
}

// "a CMP b", then combined with a third predicate.
struct Condition {
  Type type;
  unsigned outcomes = 0;
  bool flushes = false;
  Register a;
  Register b;
  LaneMask (*compare)(const Warp&, const Condition&, int shift) = nullptr;
  char combiner = 'a';  // and, or, xor
  Predicate third = kTrue;

  [[nodiscard]] LaneMask combine(const Warp& warp, LaneMask result) const {
    if (combiner == 'a') return result & warp.test(third);
    return combiner == 'o' ? result | warp.test(third) : result ^ warp.test(third);
  }
};

template <class T>
LaneMask compare_native(const Warp& warp, const Condition& condition, int /*shift*/) {
  return compare<T>(warp.values<Stored<T>>(condition.a), warp.values<Stored<T>>(condition.b),
                    condition.outcomes);
}

LaneMask compare_as_doubles(const Warp& warp, const Condition& condition, int shift) {
  const Type type = condition.type.packed ? condition.type.with_bits(16) : condition.type;
  const auto decode = [&](Register source) {
    Lanes<double> values;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const double value = decode_float(warp.value(source, lane) >> shift, type);
      values[lane] = condition.flushes ? flush_subnormal(value, type) : value;
    }
    return values;
  };
  return compare<double>(decode(condition.a), decode(condition.b), condition.outcomes);
}

Condition take_condition(Decoder& decoder) {
  Condition condition{
      .type = decoder.type(), .outcomes = take_comparison(decoder), .flushes = decoder.take("ftz")};
  const Type type = condition.type;
  condition.a = decoder.source(type);
  condition.b = decoder.source(type);
  if (const std::string_view name = decoder.take_one_of({"and", "or", "xor"}); !name.empty()) {
    condition.combiner = name[0];
    condition.third = decoder.predicate();
  }
  if (!type.is_float()) {
    with_integer_type(type, [&]<class T>(T) { condition.compare = compare_native<T>; });
  } else if (type.bits == 32 && !type.packed && !condition.flushes) {
    condition.compare = compare_native<float>;
  } else {
    condition.compare = compare_as_doubles;
  }
  return condition;
}

void decode_set_predicate(Decoder& decoder) {
  const ptx::Operand& targets = decoder.operand();
  const bool has_pair = targets.kind == ptx::Operand::Kind::kPair;
  const Predicate first = decoder.predicate(has_pair ? targets.elements[0] : targets);
  const Predicate second = has_pair ? decoder.predicate(targets.elements[1]) : kDiscard;
  const Condition condition = take_condition(decoder);
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    const LaneMask result = condition.compare(warp, condition, 0);
    const LaneMask other = condition.combine(
        warp, condition.type.packed ? condition.compare(warp, condition, 16) : ~result);
    warp.write(first, condition.combine(warp, result), lanes);
    warp.write(second, other, lanes);
  });
}

void decode_set(Decoder& decoder) {
  const Type type = decoder.type();
  const Register out = decoder.destination(type);
  const Condition condition = take_condition(decoder);
  const bool packed = condition.type.packed;
  const Type part = packed ? type.with_bits(16) : type;
  const uint64_t truth =
      type.is_float() ? encode_float(1, part, Rounding::kNearest) : UINT64_MAX >> (64 - part.bits);
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    const LaneMask low = condition.combine(warp, condition.compare(warp, condition, 0));
    const LaneMask high =
        packed ? condition.combine(warp, condition.compare(warp, condition, 16)) : 0;
    for_each_lane(lanes, [&](int lane) {
      warp.set(out, lane, (truth * (low >> lane & 1)) | (truth * (high >> lane & 1) << 16));
    });
  });
}

void decode_select(Decoder& decoder) {
  const Type type = decoder.type();
  const Register out = decoder.destination(type);
  const Register a = decoder.source(type);
  const Register b = decoder.source(type);
  const Predicate condition = decoder.predicate();
  with_word_type(type, [&]<class T>(T) {
    decoder.emit([=](Warp& warp, LaneMask lanes) {
      const LaneMask chosen = warp.test(condition);
      Lanes<T> result;
      for (int lane = 0; lane < kWarpSize; ++lane) {
        const T takes_a = T{0} - static_cast<T>((chosen & kLaneBit[lane]) != 0);
        result[lane] = (warp.values<T>(a)[lane] & takes_a) | (warp.values<T>(b)[lane] & ~takes_a);
      }
      warp.write(out, result, lanes);
    });
  });
}

void decode_select_by_sign(Decoder& decoder) {
  const Type type = decoder.type();
  const Type tested = decoder.type();
  emit_scalar(decoder, type, {type, type, tested}, [=](const Scalars& in) {
    const bool first = tested.is_float() ? decode_float(in[2], tested) >= 0 : in[2] >> 63 == 0;
    return first ? in[0] : in[1];
  });
}

void decode_classify(Decoder& decoder) {
  const std::string_view property =
      decoder.take_one_of({"finite", "infinite", "number", "notanumber"});
  const bool inverts = property == "number";
  const Type type = decoder.type();
  const Predicate out = decoder.predicate();
  const Register in = decoder.source(type);
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const double value = decode_float(warp.value(in, lane), type);
      bool holds = std::isnan(value) != inverts;
      if (property == "finite") holds = std::isfinite(value);
      if (property == "infinite") holds = std::isinf(value);
      warp.write(out, holds ? kAllLanes : 0, kLaneBit[lane]);
    });
  });
}

}  // namespace

bool decode_comparison(Decoder& decoder) {
  return dispatch(decoder, {{"setp", decode_set_predicate},
                            {"set", decode_set},
                            {"selp", decode_select},
                            {"slct", decode_select_by_sign},
                            {"testp", decode_classify}});
}

}  // namespace takt::emulator
