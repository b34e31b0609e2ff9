#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "builtins.h"
#include "operators.h"
#include "print.h"
#include "takt/core/quote.h"

namespace takt::jinja {
namespace {

// The whole of `text` as a number, if it is one.
template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  spend_bytes(4 * text.size());
  text = strip(text, Side::kBoth);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

std::optional<double> as_real(const Value& value) {
  if (value.is(Kind::kString)) return parse_number<double>(value.view());
  if (value.is_number() || value.is(Kind::kUndefined)) return value.real();
  return std::nullopt;
}

Value to_float(const Call& call) {
  const std::optional<double> number = as_real(call.self);
  return number ? Value(*number) : call.get(0, 0.0);
}

Value to_int(const Call& call) {
  if (call.self.is_integer()) return call.self.integer();
  if (call.self.is(Kind::kString)) {
    if (const auto exact = parse_number<int64_t>(call.self.view())) return *exact;
  }
  const std::optional<double> number = as_real(call.self);
  if (!number || !std::isfinite(*number)) return call.get(0, 0);
  if (std::fabs(*number) >= 0x1p63) fail("an integer passes 64 bits");
  return static_cast<int64_t>(*number);
}

Value absolute(const Call& call) {
  if (!call.self.is_integer()) return std::fabs(call.self.real());
  return binary(call.self.integer() < 0 ? "-" : "+", 0, call.self);
}

Value round_number(const Call& call) {
  const int64_t decimals = call.get(0, 0).integer();
  if (decimals < 0 || decimals > 15) fail("the precision of \"round\" is not from 0 to 15");
  const std::string_view method = call.optional_string(1).value_or("common");
  if (method == "ceil" || method == "floor") {
    const double scale = std::pow(10.0, static_cast<double>(decimals));
    const double scaled = call.self.real() * scale;
    return (method == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale + 0.0;  // never -0
  }
  if (method != "common") fail("unknown method of rounding " + quote(method));
  if (call.self.is_integer()) return call.self.integer();
  // By way of decimal digits, as in Python: scaling would round twice.
  std::array<char, 328> digits{};
  const char* end = std::to_chars(digits.begin(), digits.end(), call.self.real(),
                                  std::chars_format::fixed, static_cast<int>(decimals))
                        .ptr;
  return parse_number<double>({digits.data(), end}).value_or(call.self.real());
}

Value with_default(const Call& call) {
  const bool lacking = call.self.is(Kind::kUndefined) || (call.flag(1) && !truthy(call.self));
  return lacking ? call.get(0, Text()) : call.self;
}

template <Case kTo>
Value recase(const Call& call) {
  return change_case(stringified(call.self).text(), kTo);
}

Value trim(const Call& call) {
  return strip(stringified(call.self).text(), Side::kBoth, call.optional_string(0));
}

Value replace_parts(const Call& call) {
  const Value count = call.get(2);
  return replace(stringified(call.self).text(), stringified(call[0]).view(), to_str(call[1]),
                 count.is(Kind::kNone) ? -1 : count.integer());
}

Value escape(const Call& call) {
  return call.self.is_markup() ? call.self : Value::markup(escape_html(to_str(call.self)));
}

Value format(const Call& call) {
  if (!call.named.empty()) fail("\"format\" takes no named arguments");
  return format_percent(to_str(call.self), call.positional);
}

// A string, or a number of spaces.
Text indentation(const Value& width) {
  return (width.is(Kind::kString) ? width : binary("*", Value::string(" "), width)).text();
}

Value indent(const Call& call) {
  const Text margin = indentation(call.get(0, 4));
  Text ended = call.self.text();
  ended.append("\n");
  Text text;
  for (bool first = true; const Text& line : split_lines(ended, false)) {
    if (!first) text.append("\n");
    if (first ? call.flag(1) : !line.empty() || call.flag(2)) text.append(margin);
    text.append(line);
    first = false;
  }
  return text;
}

// As transformers defines it: json.dumps(), with no escaping for HTML.
Value tojson(const Call& call) {
  JsonStyle style{.ensure_ascii = call.flag(0), .sort_keys = call.flag(3)};
  if (const Value width = call.get(1); !width.is(Kind::kNone)) {
    style.indent = indentation(width);
    style.item_separator = Text(",");
  }
  if (const Value separators = call.get(2); !separators.is(Kind::kNone)) {
    if (separators.items().size() != 2) fail("expected two separators");
    style.item_separator = separators.items()[0].text();
    style.key_separator = separators.items()[1].text();
  }
  return to_json(call.self, style);
}

// Follows a path such as "function.name". None is the item itself.
Value follow(Value item, const Value& path) {
  if (path.is(Kind::kNone)) return item;
  if (!path.is(Kind::kString)) return get_item(item, path);
  for (const Text& part : split(path.text(), ".", -1, Side::kLeft)) {
    const std::optional<int64_t> index = parse_number<int64_t>(part.view());
    item = get_item(item, index && *index >= 0 ? Value(*index) : Value(part));
  }
  return item;
}

Value sort_key(const Value& value, bool case_sensitive) {
  if (case_sensitive || !value.is(Kind::kString)) return value;
  return change_case(value.text(), Case::kLower);
}

// Each item with its key, by the arguments case_sensitive and attribute, which start at `first`.
Vector<Dict::Entry> keyed_items(const Call& call, size_t first) {
  const Value list = call.self.iterate();
  Vector<Dict::Entry> keyed;
  for (const Value& item : list.items()) {
    keyed.push_back({sort_key(follow(item, call.get(first + 1)), call.flag(first)), item});
  }
  return keyed;
}

Value sort(const Call& call) {
  Vector<Dict::Entry> keyed = keyed_items(call, 1);
  // Jinja wraps each key in a list, so equal keys need no order.
  for (Dict::Entry& entry : keyed) entry.key = Values{entry.key};
  return sort_by_key(keyed, call.flag(0));
}

Value dictsort(const Call& call) {
  const std::string_view by = call.optional_string(1).value_or("key");
  if (by != "key" && by != "value") fail(R"(a dict is sorted by "key" or "value")");
  Vector<Dict::Entry> keyed;
  for (const Value& pair : call.self.dict().pairs()) {
    keyed.push_back({sort_key(pair.items()[by == "key" ? 0 : 1], call.flag(0)), pair});
  }
  return sort_by_key(keyed, call.flag(2));
}

Value unique(const Call& call) {
  Dict seen;
  Values items;
  for (const auto& [key, item] : keyed_items(call, 0)) {
    seen.set(key, {});
    if (seen.size() > items.size()) items.push_back(item);
  }
  return {std::move(items), Kind::kGenerator};
}

template <bool kLargest>
Value extreme(const Call& call) {
  const Vector<Dict::Entry> keyed = keyed_items(call, 0);
  if (keyed.empty()) return {};
  size_t best = 0;
  for (size_t i = 1; i < keyed.size(); ++i) {
    if (holds(kLargest ? ">" : "<", keyed[i].key, keyed[best].key)) best = i;
  }
  return keyed[best].value;
}

Value sum(const Call& call) {
  const Value list = call.self.iterate();
  Value total = call.get(1, 0);
  for (const Value& item : list.items()) {
    spend_steps(1);
    total = binary("+", total, follow(item, call.get(0)));
  }
  return total;
}

Value join(const Call& call) {
  const Text separator = to_str(call.get(0, {}));
  const Value list = call.self.iterate();
  Text text;
  for (bool first = true; const Value& item : list.items()) {
    if (!std::exchange(first, false)) text.append(separator);
    append_str(follow(item, call.get(1)), text);
  }
  return text;
}

Value first_item(const Call& call) {
  return get_item(call.self.is(Kind::kString) ? call.self : call.self.iterate(1), 0);
}

Value last_item(const Call& call) {
  if (call.self.is(Kind::kGenerator)) call.self.fail_expected("a list");
  return get_item(call.self.is(Kind::kString) ? call.self : call.self.iterate(), -1);
}

Value reverse(const Call& call) {
  const bool string = call.self.is(Kind::kString);
  Value reversed =
      get_slice(string ? call.self : call.self.iterate(), Value::none(), Value::none(), -1);
  if (string || call.self.is(Kind::kGenerator)) return reversed;
  return {reversed.items(), Kind::kGenerator};
}

Value dict_items(const Call& call) {
  return {call.self.is(Kind::kUndefined) ? Values() : call.self.dict().pairs(), Kind::kGenerator};
}

// The arguments after the first `skipped`, for the filter or the test that a filter applies.
Arguments remaining(const Call& call, size_t skipped) {
  Arguments arguments{.named = call.named};
  for (size_t i = skipped; i < call.positional.size(); ++i) arguments.positional.push_back(call[i]);
  return arguments;
}

// `map` and `select` take anything false, such as none, for an empty list.
Value lenient_items(const Value& value) { return truthy(value) ? value.iterate() : Values(); }

Value map(const Call& call) {
  const Value* path = call.positional.empty() ? call.named.find("attribute") : nullptr;
  const Value* fallback = call.named.find("default");
  const Arguments arguments = remaining(call, 1);
  const Value list = lenient_items(call.self);
  Values items;
  for (const Value& item : list.items()) {
    items.push_back(path != nullptr ? follow(item, *path)
                                    : invoke(filter_named(call[0].view()), item, arguments));
    if (path != nullptr && fallback != nullptr && !fallback->is(Kind::kNone) &&
        items.back().is(Kind::kUndefined)) {
      items.back() = *fallback;
    }
  }
  return {std::move(items), Kind::kGenerator};
}

template <bool kKeep, bool kByAttribute>
Value select(const Call& call) {
  const Value* test = call.find(kByAttribute ? 1 : 0);
  const Arguments arguments = remaining(call, kByAttribute ? 2 : 1);
  const Value list = lenient_items(call.self);
  Values items;
  for (const Value& item : list.items()) {
    spend_steps(1);
    Value verdict = kByAttribute ? follow(item, call[0]) : item;
    if (test != nullptr) verdict = invoke(test_named(test->view()), verdict, arguments);
    if (truthy(verdict) == kKeep) items.push_back(item);
  }
  return {std::move(items), Kind::kGenerator};
}

Value count(const Call& call) { return length(call.self); }

constexpr auto kFilters = std::to_array<Builtin>({
    {"abs", "", absolute},
    {"capitalize", "", recase<Case::kCapitalized>},
    {"count", "", count},
    {"d", "default_value boolean", with_default},
    {"default", "default_value boolean", with_default},
    {"dictsort", "case_sensitive by reverse", dictsort},
    {"e", "", escape},
    {"escape", "", escape},
    {"first", "", first_item},
    {"float", "default", to_float},
    {"format", "*", format},
    {"indent", "width first blank", indent},
    {"int", "default", to_int},
    {"items", "", dict_items},
    {"join", "d attribute", join},
    {"last", "", last_item},
    {"length", "", count},
    {"list", "", [](const Call& c) -> Value { return c.self.iterate().items(); }},
    {"lower", "", recase<Case::kLower>},
    {"map", "*", map},
    {"max", "case_sensitive attribute", extreme<true>},
    {"min", "case_sensitive attribute", extreme<false>},
    {"reject", "*", select<false, false>},
    {"rejectattr", "*", select<false, true>},
    {"replace", "old new count", replace_parts},
    {"reverse", "", reverse},
    {"round", "precision method", round_number},
    {"safe", "", [](const Call& c) { return Value::markup(to_str(c.self)); }},
    {"select", "*", select<true, false>},
    {"selectattr", "*", select<true, true>},
    {"sort", "reverse case_sensitive attribute", sort},
    {"string", "", [](const Call& c) { return stringified(c.self); }},
    {"sum", "attribute start", sum},
    {"title", "", recase<Case::kTitleFilter>},
    {"tojson", "ensure_ascii indent separators sort_keys", tojson},
    {"trim", "chars", trim},
    {"unique", "case_sensitive attribute", unique},
    {"upper", "", recase<Case::kUpper>},
});

}  // namespace

const Builtin& filter_named(std::string_view name) {
  const Builtin* filter = find_builtin(kFilters, name);
  if (filter == nullptr) fail("unknown filter " + quote(name));
  return *filter;
}

}  // namespace takt::jinja
