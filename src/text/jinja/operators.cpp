#include "operators.h"

#include <algorithm>
#include <cmath>

#include "builtins.h"
#include "print.h"

namespace takt::jinja {
namespace {

void check_overflow(bool overflowed) {
  if (overflowed) fail("an integer passes 64 bits");
}

int64_t integer_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    spend_steps(1);
    if (exponent % 2 == 1) check_overflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) check_overflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

int64_t integer_arithmetic(std::string_view sign, int64_t a, int64_t b) {
  int64_t result = 0;
  if (sign == "+") {
    check_overflow(__builtin_add_overflow(a, b, &result));
  } else if (sign == "-") {
    check_overflow(__builtin_sub_overflow(a, b, &result));
  } else if (sign == "*") {
    check_overflow(__builtin_mul_overflow(a, b, &result));
  } else if (sign == "**") {
    result = integer_power(a, b);
  } else {
    if (b == 0) fail("division by zero");
    check_overflow(a == INT64_MIN && b == -1);
    // Python rounds the quotient down, where C++ rounds it toward zero.
    const bool adjust = a % b != 0 && (a < 0) != (b < 0);
    result = sign == "//" ? a / b - (adjust ? 1 : 0) : a % b + (adjust ? b : 0);
  }
  return result;
}

double real_arithmetic(std::string_view sign, double a, double b) {
  if (sign == "+") return a + b;
  if (sign == "-") return a - b;
  if (sign == "*") return a * b;
  if (sign == "**") {
    const double power = std::pow(a, b);
    if (!std::isfinite(power)) fail("a power is out of range");
    return power;
  }
  if (b == 0) fail("division by zero");
  if (sign == "/") return a / b;
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  if (sign == "%") return std::copysign(remainder, b);
  return std::copysign(std::round((a - remainder) / b), a / b);
}

Text joined(const Text& a, const Text& b) {
  Text text;
  text.reserve(a.size() + b.size());
  text.append(a);
  text.append(b);
  return text;
}

Value concatenate(const Value& a, const Value& b) {
  if (a.is_sequence()) {
    if (a.kind() != b.kind()) b.fail_expected(a.type_name());
    Values items = a.items();
    items.insert(items.end(), b.items().begin(), b.items().end());
    return {std::move(items), a.kind()};
  }
  if (!a.is_markup() && !b.is_markup()) return joined(a.text(), b.text());
  const auto escaped = [](const Value& part) {
    return part.is_markup() ? part.text() : escape_html(part.text());
  };
  return Value::markup(joined(escaped(a), escaped(b)));
}

Value repeat(const Value& value, int64_t times) {
  if (!truthy(value)) return value;
  if (value.is(Kind::kString)) {
    Text text;
    for (int64_t i = 0; i < times; ++i) text.append(value.text());
    return text;
  }
  Values items;
  for (int64_t i = 0; i < times; ++i) {
    items.insert(items.end(), value.items().begin(), value.items().end());
  }
  return {std::move(items), value.kind()};
}

bool is_indexed(const Value& value) { return value.is(Kind::kString) || value.is_sequence(); }

Value loop_attribute(const Value& loop, const Value& name) {
  const Values& items = loop.loop_items();
  const size_t index = loop.loop_index();
  const std::string_view field = name.view();
  if (field == "index0") return index;
  if (field == "index") return index + 1;
  if (field == "first") return index == 0;
  if (field == "last") return index + 1 == items.size();
  if (field == "length") return items.size();
  if (field == "revindex") return items.size() - index;
  if (field == "revindex0") return items.size() - index - 1;
  if (field == "previtem" && index > 0) return items[index - 1];
  if (field == "nextitem" && index + 1 < items.size()) return items[index + 1];
  if (field == "depth") return 1;
  if (field == "depth0") return 0;
  return Value::missing(name);
}

// The indices first, first + step... of a slice, `count` in all.
struct Stride {
  int64_t first;
  int64_t step;
  int64_t count;
};

Stride stride_of(int64_t size, const Value& start, const Value& stop, const Value& by) {
  const int64_t step = by.is(Kind::kNone) ? 1 : std::clamp(by.integer(), -size - 1, size + 1);
  if (step == 0) fail("the step of a slice is zero");
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto bound = [&](const Value& value, int64_t fallback) {
    if (value.is(Kind::kNone)) return fallback;
    return std::clamp(value.integer() + (value.integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = bound(start, step > 0 ? lowest : highest);
  const int64_t last = bound(stop, step > 0 ? highest : lowest);
  const int64_t span = step > 0 ? last - first : first - last;
  return {first, step, span <= 0 ? 0 : (span - 1) / std::abs(step) + 1};
}

Text slice_text(const Text& text, const Stride& stride) {
  const std::string_view bytes = text.view();
  Text result;
  if (stride.count == 0) return result;
  size_t at = offset_of_character(bytes, stride.first);
  if (stride.step == 1) {
    return text.slice(at, at + offset_of_character(bytes.substr(at), stride.count));
  }
  spend_bytes(4 * bytes.size());
  for (int64_t left = stride.count;;) {
    result.append(text, at, at + character_at(bytes, at).size);
    if (--left == 0) return result;
    for (int64_t i = 0; i < stride.step; ++i) at += character_at(bytes, at).size;
    for (int64_t i = 0; i > stride.step; --i) at -= character_before(bytes, at).size;
  }
}

}  // namespace

Value binary(std::string_view sign, const Value& a, const Value& b) {
  if (sign == "~") return joined(stringified(a).text(), stringified(b).text());
  if (sign == "+" && is_indexed(a)) return concatenate(a, b);
  if (sign == "*" && is_indexed(a)) return repeat(a, b.integer());
  if (sign == "*" && is_indexed(b)) return repeat(b, a.integer());
  if (sign == "%" && a.is(Kind::kString)) {
    return format_percent(a.text(), b.is(Kind::kTuple) ? b.items() : Values{b});
  }
  if (a.is_integer() && b.is_integer() && sign != "/" && (sign != "**" || b.integer() >= 0)) {
    return integer_arithmetic(sign, a.integer(), b.integer());
  }
  if (!a.is_number()) a.fail_expected(is_indexed(b) ? b.type_name() : "a number");
  return real_arithmetic(sign, a.real(), b.real());
}

bool holds(std::string_view sign, const Value& a, const Value& b) {
  if (sign == "==") return equal(a, b);
  if (sign == "!=") return !equal(a, b);
  if (sign == "in") return contains(b, a);
  if (sign == "not in") return !contains(b, a);
  const std::partial_ordering order = compare(a, b);
  if (std::is_eq(order)) return sign.ends_with('=');
  return sign.starts_with('<') ? std::is_lt(order) : std::is_gt(order);
}

Value get_attribute(const Value& object, const Value& name) {
  if (object.is(Kind::kUndefined)) object.fail_expected("an object");
  if (const Builtin* method = find_method(object, name.view())) {
    return Value::method(*method, object);
  }
  if (object.is(Kind::kLoop)) return loop_attribute(object, name);
  const Value* found = object.is(Kind::kDict)        ? object.dict().find(name)
                       : object.is(Kind::kNamespace) ? object.attributes().find(name)
                                                     : nullptr;
  return found != nullptr ? *found : Value::missing(name);
}

Value get_item(const Value& object, const Value& key) {
  if (object.is(Kind::kUndefined)) object.fail_expected("an object");
  if (object.is(Kind::kDict)) {
    if (const Value* found = object.dict().find(key)) return *found;
  }
  if (key.is(Kind::kString)) return get_attribute(object, key);
  if (!is_indexed(object) || !key.is_integer()) return {};
  const auto size = static_cast<int64_t>(length(object));
  const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  if (object.is_sequence()) return object.items()[index];
  return slice_text(object.text(), {index, 1, 1});
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexed(object)) object.fail_expected("a list or a string");
  const Stride stride = stride_of(static_cast<int64_t>(length(object)), start, stop, step);
  if (object.is(Kind::kString)) return slice_text(object.text(), stride);
  Values items;
  items.reserve(stride.count);
  for (int64_t i = 0; i < stride.count; ++i) {
    items.push_back(object.items()[stride.first + i * stride.step]);
  }
  return {std::move(items), object.kind()};
}

}  // namespace takt::jinja
