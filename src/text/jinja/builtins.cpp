// Calling a builtin, the global functions and the tests.

#include "builtins.h"

#include <array>
#include <ctime>
#include <string>

#include "operators.h"
#include "print.h"
#include "takt/core/quote.h"
#include "takt/text/utf8.h"

namespace takt::jinja {
namespace {

constexpr size_t kMaxRangeItems = 100'000;  // as in Jinja's sandbox
constexpr size_t kMaxRaisedCharacters = 1000;

Value range(const Call& call) {
  const bool has_start = call.find(1) != nullptr;
  const int64_t stop = call[has_start ? 1 : 0].integer();
  const int64_t step = call.get(2, 1).integer();
  if (step == 0) fail("the step of a range is zero");
  Values items;
  for (int64_t i = has_start ? call[0].integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxRangeItems) {
      fail("a range has more than " + std::to_string(kMaxRangeItems) + " items");
    }
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return items;
}

Value make_dict(const Call& call) {
  if (call.positional.size() > 1) fail("too many arguments");
  Dict dict;
  for (const Value& source : call.positional) {
    const Value pairs = source.is(Kind::kDict) ? source.dict().pairs() : source.iterate();
    for (const Value& pair : pairs.items()) {
      if (pair.items().size() != 2) fail("expected a key and a value");
      dict.set(pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [key, value] : call.named) dict.set(key, value);
  return dict;
}

// The message can quote the client, and goes into a response and perhaps a log line.
Value raise_exception(const Call& call) {
  const Text text = to_str(call[0]);
  const std::string_view bytes = text.view();
  const size_t end = offset_of_character(bytes, kMaxRaisedCharacters);
  std::string message;
  for (size_t at = 0; at < end;) {
    const auto [code, size] = character_at(bytes, at);
    message += is_printable(code) ? bytes.substr(at, size) : " ";
    at += size;
  }
  throw Error{.message = std::move(message), .raised = true};
}

Value strftime_now(const Call& call) {
  const Text& format = call[0].text();
  std::array<char, 1024> buffer{};
  spend_steps(buffer.size());  // the C library may consult the time zone's file
  spend_bytes(format.size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  // Python's datetime.now() has no time zone, so %z and %Z give nothing.
  local.tm_isdst = -1;
  local.tm_zone = "";
  // The space tells an empty result from one that does not fit.
  const std::string padded = " " + std::string(format.view());
  const size_t size = std::strftime(buffer.data(), buffer.size(), padded.c_str(), &local);
  if (size == 0) fail("the formatted time is too long");
  return Text(to_valid_utf8({buffer.data() + 1, size - 1}),
              format.has_client_bytes() ? Origin::kClient : Origin::kTemplate);
}

constexpr auto kFunctions = std::to_array<Builtin>({
    {"dict", "*", make_dict},
    {"namespace", "*", make_dict},
    {"raise_exception", "message", raise_exception},
    {"range", "start stop step", range},
    {"strftime_now", "format", strftime_now},
});

template <Kind... kKinds>
Value is_kind(const Call& call) {
  return (call.self.is(kKinds) || ...);
}

template <char... kSign>
Value satisfies(const Call& call) {
  return holds(std::string{kSign...}, call.self, call[0]);
}

Value has_remainder(const Value& number, const Value& divisor, int remainder) {
  return equal(binary("%", number, divisor), remainder);
}

Value has_case(const Value& value, std::string_view method) {
  const Value text = to_str(value);
  return invoke(*find_method(text, method), text, {});
}

Value is_same(const Call& call) {
  return call.self.kind() == call[0].kind() && equal(call.self, call[0]);
}

using enum Kind;

// Undefined has a length, items and a call operator in Python, so it passes the tests for those.
constexpr auto kTests = std::to_array<Builtin>({
    {"defined", "", [](const Call& c) -> Value { return !c.self.is(kUndefined); }},
    {"undefined", "", is_kind<kUndefined>},
    {"none", "", is_kind<kNone>},
    {"string", "", is_kind<kString>},
    {"mapping", "", is_kind<kDict>},
    {"iterable", "", is_kind<kUndefined, kString, kList, kTuple, kDict, kGenerator>},
    {"sequence", "", is_kind<kUndefined, kString, kList, kTuple, kDict>},
    {"callable", "", is_kind<kUndefined, kMacro, kFunction, kMethod>},
    {"boolean", "", is_kind<kBool>},
    {"integer", "", is_kind<kInt>},
    {"float", "", is_kind<kFloat>},
    {"number", "", is_kind<kBool, kInt, kFloat>},
    {"true", "", [](const Call& c) -> Value { return c.self.is(kBool) && truthy(c.self); }},
    {"false", "", [](const Call& c) -> Value { return c.self.is(kBool) && !truthy(c.self); }},
    {"even", "", [](const Call& c) { return has_remainder(c.self, 2, 0); }},
    {"odd", "", [](const Call& c) { return has_remainder(c.self, 2, 1); }},
    {"divisibleby", "num", [](const Call& c) { return has_remainder(c.self, c[0], 0); }},
    {"lower", "", [](const Call& c) { return has_case(c.self, "islower"); }},
    {"upper", "", [](const Call& c) { return has_case(c.self, "isupper"); }},
    {"sameas", "other", is_same},
    {"in", "seq", satisfies<'i', 'n'>},
    {"equalto", "other", satisfies<'=', '='>},
    {"eq", "other", satisfies<'=', '='>},
    {"==", "other", satisfies<'=', '='>},
    {"ne", "other", satisfies<'!', '='>},
    {"!=", "other", satisfies<'!', '='>},
    {"lessthan", "other", satisfies<'<'>},
    {"lt", "other", satisfies<'<'>},
    {"<", "other", satisfies<'<'>},
    {"le", "other", satisfies<'<', '='>},
    {"<=", "other", satisfies<'<', '='>},
    {"greaterthan", "other", satisfies<'>'>},
    {"gt", "other", satisfies<'>'>},
    {">", "other", satisfies<'>'>},
    {"ge", "other", satisfies<'>', '='>},
    {">=", "other", satisfies<'>', '='>},
});

}  // namespace

Call::Call(const Builtin& builtin, const Value& input, const Arguments& arguments)
    : self(input), positional(arguments.positional), named(arguments.named), builtin_(builtin) {
  if (builtin.parameters == "*") return;
  if (!positional.empty() && parameter(positional.size() - 1).empty()) {
    fail("too many arguments for " + quote(builtin.name));
  }
  for (const Dict::Entry& entry : named) {
    size_t index = positional.size();
    while (!parameter(index).empty() && parameter(index) != entry.key.view()) ++index;
    if (parameter(index).empty()) {
      fail("unexpected argument " + quote(entry.key.view()) + " for " + quote(builtin.name));
    }
  }
}

std::string_view Call::parameter(size_t index) const {
  std::string_view names = builtin_.parameters;
  for (; index > 0; --index) {
    const size_t space = names.find(' ');
    if (space == kNotFound) return {};
    names.remove_prefix(space + 1);
  }
  return names.substr(0, names.find(' '));
}

const Value* Call::find(size_t index) const {
  if (index < positional.size()) return &positional[index];
  return named.empty() || builtin_.parameters == "*" ? nullptr : named.find(parameter(index));
}

const Value& Call::operator[](size_t index) const {
  const Value* found = find(index);
  if (found == nullptr) fail("too few arguments for " + quote(builtin_.name));
  return *found;
}

Value Call::get(size_t index, const Value& fallback) const {
  const Value* found = find(index);
  return found != nullptr ? *found : fallback;
}

std::optional<std::string_view> Call::optional_string(size_t index) const {
  const Value* found = find(index);
  if (found == nullptr || found->is(kNone)) return std::nullopt;
  return found->view();
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

Value invoke(const Builtin& builtin, const Value& self, const Arguments& arguments) {
  const Nested nested;  // `map` can call itself
  return builtin.run(Call(builtin, self, arguments));
}

const Builtin& test_named(std::string_view name) {
  const Builtin* test = find_builtin(kTests, name);
  if (test == nullptr) fail("unknown test " + quote(name));
  return *test;
}

const Builtin* find_function(std::string_view name) { return find_builtin(kFunctions, name); }

}  // namespace takt::jinja
