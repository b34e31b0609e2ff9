// Python's methods, less those that change their receiver: the sandbox of transformers has none.

#include <algorithm>
#include <array>

#include "builtins.h"
#include "operators.h"
#include "print.h"

namespace takt::jinja {
namespace {

Value to_list(Vector<Text> texts) {
  Values items;
  items.reserve(texts.size());
  for (Text& text : texts) items.emplace_back(std::move(text));
  return items;
}

template <Side kSide>
Value strip_side(const Call& call) {
  return strip(call.self.text(), kSide, call.optional_string(0));
}

template <Side kFrom>
Value split_from(const Call& call) {
  return to_list(
      split(call.self.text(), call.optional_string(0), call.get(1, -1).integer(), kFrom));
}

template <Side kFrom>
Value partition(const Call& call) {
  const Text& text = call.self.text();
  const std::string_view separator = call[0].view();
  if (separator.empty()) fail("empty separator");
  size_t begin =
      kFrom == Side::kLeft ? find(text.view(), separator) : rfind(text.view(), separator);
  size_t end = begin + separator.size();
  if (begin == kNotFound) begin = end = kFrom == Side::kLeft ? text.size() : 0;
  return {Values{text.slice(0, begin), text.slice(begin, end), text.slice(end)}, Kind::kTuple};
}

template <Case kTo>
Value recase(const Call& call) {
  return change_case(call.self.text(), kTo);
}

// The receiver, between the optional arguments start and end.
Value window(const Call& call) {
  if (call.find(1) == nullptr) return call.self;
  return get_slice(call.self, call[1], call.get(2), Value::none());
}

template <Side kSide>
bool has_affix(std::string_view text, std::string_view affix) {
  spend_bytes(affix.size());
  return kSide == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value has_any_affix(const Call& call) {
  const Value text = window(call);
  const auto matches = [&](const Value& affix) {
    return has_affix<kSide>(text.view(), affix.view());
  };
  if (!call[0].is(Kind::kTuple)) return matches(call[0]);
  return std::any_of(call[0].items().begin(), call[0].items().end(), matches);
}

template <Side kSide>
Value remove_affix(const Call& call) {
  const Text& text = call.self.text();
  const std::string_view affix = call[0].view();
  if (!has_affix<kSide>(text.view(), affix)) return call.self;
  return kSide == Side::kLeft ? text.slice(affix.size())
                              : text.slice(0, text.size() - affix.size());
}

template <Side kFrom>
Value find_part(const Call& call) {
  const Value part = window(call);
  const std::string_view text = part.view();
  const size_t at = kFrom == Side::kLeft ? find(text, call[0].view()) : rfind(text, call[0].view());
  if (at == kNotFound) return -1;
  const size_t skipped =
      call.flag(1) ? length(get_slice(call.self, Value::none(), call[1], Value::none())) : 0;
  return skipped + count_characters(text.substr(0, at));
}

template <Side kFrom>
Value index_of_part(const Call& call) {
  Value index = find_part<kFrom>(call);
  if (index.integer() < 0) fail("the substring is not found");
  return index;
}

Value count_parts(const Call& call) {
  const Value text = window(call);
  const std::string_view part = call[0].view();
  if (part.empty()) return length(text) + 1;
  int64_t count = 0;
  for (size_t at = 0; (at = find(text.view(), part, at)) != kNotFound; at += part.size()) ++count;
  return count;
}

Value join(const Call& call) {
  const Value list = call[0].iterate();
  Text text;
  for (bool first = true; const Value& item : list.items()) {
    if (!std::exchange(first, false)) text.append(call.self.text());
    text.append(item.text());
  }
  return text;
}

size_t count_matching(std::string_view text, bool (*matches)(char32_t)) {
  spend_bytes(8 * text.size());  // a look-up in Unicode's tables for each character
  size_t count = 0;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text, at);
    count += matches(code) ? 1 : 0;
    at += size;
  }
  return count;
}

bool is_letter_or_digit(char32_t code) { return is_letter(code) || is_digit(code); }

template <bool (*kMatches)(char32_t)>
Value consists_of(const Call& call) {
  return truthy(call.self) && count_matching(call.self.view(), kMatches) == length(call.self);
}

template <bool (*kWanted)(char32_t), bool (*kOther)(char32_t)>
Value has_one_case(const Call& call) {
  const std::string_view text = call.self.view();
  return count_matching(text, kWanted) > 0 && count_matching(text, kOther) == 0;
}

Value replace_parts(const Call& call) {
  return replace(call.self.text(), call[0].view(), call[1].text(), call.get(2, -1).integer());
}

Value format(const Call& call) {
  return format_braces(call.self.text(), call.positional, call.named);
}

Value lines(const Call& call) { return to_list(split_lines(call.self.text(), call.flag(0))); }

constexpr auto kStringMethods = std::to_array<Builtin>({
    {"capitalize", "", recase<Case::kCapitalized>},
    {"count", "sub start end", count_parts},
    {"endswith", "suffix start end", has_any_affix<Side::kRight>},
    {"find", "sub start end", find_part<Side::kLeft>},
    {"format", "*", format},
    {"index", "sub start end", index_of_part<Side::kLeft>},
    {"isalnum", "", consists_of<is_letter_or_digit>},
    {"isalpha", "", consists_of<is_letter>},
    {"isdigit", "", consists_of<is_digit>},
    {"islower", "", has_one_case<is_lower, is_upper>},
    {"isspace", "", consists_of<is_space>},
    {"isupper", "", has_one_case<is_upper, is_lower>},
    {"join", "iterable", join},
    {"lower", "", recase<Case::kLower>},
    {"lstrip", "chars", strip_side<Side::kLeft>},
    {"partition", "sep", partition<Side::kLeft>},
    {"removeprefix", "prefix", remove_affix<Side::kLeft>},
    {"removesuffix", "suffix", remove_affix<Side::kRight>},
    {"replace", "old new count", replace_parts},
    {"rfind", "sub start end", find_part<Side::kRight>},
    {"rindex", "sub start end", index_of_part<Side::kRight>},
    {"rpartition", "sep", partition<Side::kRight>},
    {"rsplit", "sep maxsplit", split_from<Side::kRight>},
    {"rstrip", "chars", strip_side<Side::kRight>},
    {"split", "sep maxsplit", split_from<Side::kLeft>},
    {"splitlines", "keepends", lines},
    {"startswith", "prefix start end", has_any_affix<Side::kLeft>},
    {"strip", "chars", strip_side<Side::kBoth>},
    {"title", "", recase<Case::kTitle>},
    {"upper", "", recase<Case::kUpper>},
});

Value copy(const Call& call) { return call.self; }

Value get(const Call& call) {
  const Value* found = call.self.dict().find(call[0]);
  return found != nullptr ? *found : call.get(1);
}

Value dict_values(const Call& call) {
  Values values;
  for (const Dict::Entry& entry : call.self.dict()) values.push_back(entry.value);
  return values;
}

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"copy", "", copy},
    {"get", "key default", get},
    {"items", "", [](const Call& c) -> Value { return c.self.dict().pairs(); }},
    {"keys", "", [](const Call& c) { return c.self.iterate(); }},
    {"values", "", dict_values},
});

Value count_items(const Call& call) {
  return std::count_if(call.self.items().begin(), call.self.items().end(),
                       [&](const Value& item) { return equal(item, call[0]); });
}

Value index_of_item(const Call& call) {
  const Values& items = call.self.items();
  for (size_t i = 0; i < items.size(); ++i) {
    if (equal(items[i], call[0])) return i;
  }
  fail("the item is not in the list");
}

constexpr auto kListMethods = std::to_array<Builtin>({
    {"copy", "", copy},
    {"count", "value", count_items},
    {"index", "value", index_of_item},
});

Value cycle(const Call& call) {
  return call[call.self.loop_index() % std::max<size_t>(call.positional.size(), 1)];
}

constexpr auto kLoopMethods = std::to_array<Builtin>({{"cycle", "*", cycle}});

}  // namespace

const Builtin* find_method(const Value& receiver, std::string_view name) {
  if (receiver.is(Kind::kString)) return find_builtin(kStringMethods, name);
  if (receiver.is(Kind::kDict)) return find_builtin(kDictMethods, name);
  if (receiver.is_sequence()) return find_builtin(kListMethods, name);
  return receiver.is(Kind::kLoop) ? find_builtin(kLoopMethods, name) : nullptr;
}

}  // namespace takt::jinja
