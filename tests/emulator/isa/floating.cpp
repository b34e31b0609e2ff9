// Floating-point arithmetic. The .approx forms are computed to full precision.

#include <cfenv>
#include <cmath>

#include "isa/float_formats.h"
#include "isa/opcodes.h"

namespace takt::emulator {
namespace {

constexpr size_t kMaxSources = 3;

template <class T>
using Sources = std::array<const Lanes<T>*, kMaxSources>;
template <class T>
using Kernel = Lanes<T> (*)(const Sources<T>&);

// f32 runs `single`. The other types run `twice`, and the 16-bit ones round its result.
struct Function {
  size_t sources = 0;
  Kernel<float> single = nullptr;
  Kernel<double> twice = nullptr;
};

struct Form {
  Type type;
  Rounding rounding = Rounding::kNearest;
  bool flushes = false;
  bool saturates = false;
  bool rectifies = false;
  Register out;
  std::array<Register, kMaxSources> in;
};

template <class T, class F>
Lanes<T> apply(const Sources<T>& in) {
  Lanes<T> result;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if constexpr (std::is_invocable_v<F, T>) {
      result[lane] = F{}((*in[0])[lane]);
    } else {
      result[lane] = F{}((*in[0])[lane], (*in[1])[lane]);
    }
  }
  return result;
}

template <class F>
constexpr Function function_of(F /*function*/) {
  return {std::is_invocable_v<F, float> ? 1U : 2U, apply<float, F>, apply<double, F>};
}

TAKT_MULTIVERSION Lanes<float> fuse_single(const Sources<float>& in) {
  Lanes<float> result;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    result[lane] = std::fma((*in[0])[lane], (*in[1])[lane], (*in[2])[lane]);
  }
  return result;
}

Lanes<double> fuse_twice(const Sources<double>& in) {
  Lanes<double> result;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    result[lane] = std::fma((*in[0])[lane], (*in[1])[lane], (*in[2])[lane]);
  }
  return result;
}

// A NaN loses to a number, and -0 is below +0.
template <class T>
T minimum(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

template <class T>
T maximum(T a, T b) {
  return std::isnan(b) || a > b || (a == b && !std::signbit(a)) ? a : b;
}

std::optional<Function> find_extremum(Decoder& decoder) {
  const bool least = decoder.opcode() == "min";
  if (!least && decoder.opcode() != "max") return std::nullopt;
  if (!decoder.take("NaN")) {
    return least ? function_of([](auto a, auto b) { return minimum(a, b); })
                 : function_of([](auto a, auto b) { return maximum(a, b); });
  }
  return least ? function_of(
                     [](auto a, auto b) { return std::isunordered(a, b) ? NAN : minimum(a, b); })
               : function_of(
                     [](auto a, auto b) { return std::isunordered(a, b) ? NAN : maximum(a, b); });
}

std::optional<Function> find_function(Decoder& decoder) {
  static constexpr auto kFunctions = std::to_array<std::pair<std::string_view, Function>>({
      {"add", function_of([](auto a, auto b) { return a + b; })},
      {"sub", function_of([](auto a, auto b) { return a - b; })},
      {"mul", function_of([](auto a, auto b) { return a * b; })},
      {"div", function_of([](auto a, auto b) { return a / b; })},
      {"fma", {3, fuse_single, fuse_twice}},
      {"mad", {3, fuse_single, fuse_twice}},
      {"neg", function_of([](auto a) { return -a; })},
      {"abs", function_of([](auto a) { return std::fabs(a); })},
      {"copysign", function_of([](auto a, auto b) { return std::copysign(b, a); })},
      {"rcp", function_of([](auto a) { return 1 / a; })},
      {"sqrt", function_of([](auto a) { return std::sqrt(a); })},
      {"rsqrt", function_of([](auto a) { return 1 / std::sqrt(a); })},
      {"ex2", function_of([](auto a) { return std::exp2(a); })},
      {"lg2", function_of([](auto a) { return std::log2(a); })},
      {"sin", function_of([](auto a) { return std::sin(a); })},
      {"cos", function_of([](auto a) { return std::cos(a); })},
      {"tanh", function_of([](auto a) { return std::tanh(a); })},
  });
  if (decoder.opcode() == "div" && decoder.take("approx")) {
    // It multiplies by a reciprocal, which is flushed to zero above 2^126.
    return function_of(
        [](auto a, auto b) { return std::fabs(b) > 0x1p126F ? a * (1 / b * 0) : a / b; });
  }
  for (const auto& [name, function] : kFunctions) {
    if (name == decoder.opcode()) return function;
  }
  return find_extremum(decoder);
}

// The kernel is called through a pointer, so the compiler cannot move it out of the rounding mode.
template <class T>
Lanes<T> run_rounded(Kernel<T> kernel, const Sources<T>& in, Rounding rounding) {
  if (rounding == Rounding::kNearest) return kernel(in);
  constexpr std::array kModes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kModes[static_cast<size_t>(rounding)]);
  const Lanes<T> result = kernel(in);
  std::fesetround(FE_TONEAREST);
  return result;
}

void flush(Lanes<float>& values) {
  for (float& value : values) {
    const auto bits = std::bit_cast<uint32_t>(value);
    value = std::bit_cast<float>((bits & 0x7F800000) == 0 ? bits & 0x80000000 : bits);
  }
}

void run_single(Warp& warp, LaneMask lanes, const Form& form, const Function& function) {
  Sources<float> in{};
  std::array<Lanes<float>, kMaxSources> flushed;
  for (size_t i = 0; i < function.sources; ++i) {
    in[i] = &warp.values<float>(form.in[i]);
    if (!form.flushes) continue;
    flushed[i] = *in[i];
    flush(flushed[i]);
    in[i] = &flushed[i];
  }
  Lanes<float> result = run_rounded(function.single, in, form.rounding);
  if (form.flushes) flush(result);
  if (form.saturates) {
    for (float& value : result) value = static_cast<float>(saturate(value));
  }
  // The card has one NaN, and it is positive; the host's default one is negative.
  for (float& value : result) value = std::isnan(value) ? std::bit_cast<float>(0x7FFFFFFF) : value;
  warp.write(form.out, result, lanes);
}

// The part of each lane that begins at bit `shift`.
Lanes<uint64_t> run_part(const Warp& warp, const Form& form, const Function& function, int shift) {
  const Type type = form.type.packed ? form.type.with_bits(16) : form.type;
  const auto flushed = [&](double x) { return form.flushes ? flush_subnormal(x, type) : x; };
  std::array<Lanes<double>, kMaxSources> in;
  for (size_t i = 0; i < function.sources; ++i) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      in[i][lane] = flushed(decode_float(warp.value(form.in[i], lane) >> shift, type));
    }
  }
  const Lanes<double> result =
      run_rounded(function.twice, {in.data(), &in[1], &in[2]}, form.rounding);
  Lanes<uint64_t> bits;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    double value = flushed(result[lane]);
    if (form.saturates) value = saturate(value);
    if (form.rectifies && value < 0) value = 0;
    bits[lane] = encode_float(value, type, form.rounding) << shift;
  }
  return bits;
}

void run_in_doubles(Warp& warp, LaneMask lanes, const Form& form, const Function& function) {
  const Lanes<uint64_t> low = run_part(warp, form, function, 0);
  const Lanes<uint64_t> high =
      form.type.packed ? run_part(warp, form, function, 16) : Lanes<uint64_t>{};
  for_each_lane(lanes, [&](int lane) { warp.set(form.out, lane, low[lane] | high[lane]); });
}

}  // namespace

bool decode_floating(Decoder& decoder) {
  const std::optional<Function> found = find_function(decoder);
  if (!found) return false;
  const Function function = *found;
  Form form{
      .type = decoder.type(),
      .rounding = parse_rounding(decoder.take_one_of({"rn", "rz", "rm", "rp", "approx", "full"})),
      .flushes = decoder.take("ftz"),
      .saturates = decoder.take("sat"),
      .rectifies = decoder.take("relu")};
  form.out = decoder.destination(form.type);
  for (size_t i = 0; i < function.sources; ++i) form.in[i] = decoder.source(form.type);
  if (form.type.bits == 32 && !form.type.packed) {
    decoder.emit([=](Warp& warp, LaneMask lanes) { run_single(warp, lanes, form, function); });
  } else {
    decoder.emit([=](Warp& warp, LaneMask lanes) { run_in_doubles(warp, lanes, form, function); });
  }
  return true;
}

}  // namespace takt::emulator
