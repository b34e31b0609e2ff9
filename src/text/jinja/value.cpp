#include "value.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "takt/core/quote.h"

namespace takt::jinja {
namespace {

constexpr size_t kUnindexedEntries = 8;

// Points at an object that something else owns.
std::shared_ptr<const void> borrow(const void* object) { return {std::shared_ptr<void>(), object}; }

int checked_depth(int deepest_member) {
  if (deepest_member >= kMaxValueDepth) {
    fail("a value is nested more than " + std::to_string(kMaxValueDepth) + " deep");
  }
  return deepest_member + 1;
}

bool equal_dicts(const Dict& a, const Dict& b) {
  return a.size() == b.size() && std::all_of(a.begin(), a.end(), [&](const Dict::Entry& entry) {
           const Value* other = b.find(entry.key);
           return other != nullptr && equal(entry.value, *other);
         });
}

Values characters_of(const Text& text) {
  Values characters;
  for (size_t at = 0; at < text.size();) {
    const size_t end = at + character_at(text.view(), at).size;
    characters.emplace_back(text.slice(at, end));
    at = end;
  }
  return characters;
}

}  // namespace

struct Value::Sequence {
  Values items;
  mutable size_t taken = 0;  // of a generator, which only the thread that made it can reach
};

struct Value::Method {
  const Builtin* builtin;
  Value receiver;
};

Value::Value(Kind kind, int64_t scalar, std::shared_ptr<const void> object, int depth)
    : kind_(kind), depth_(depth), scalar_(scalar), object_(std::move(object)) {}

Value::Value(double number) : kind_(Kind::kFloat), scalar_(std::bit_cast<int64_t>(number)) {}

Value::Value(Text text) : kind_(Kind::kString), object_(share(std::move(text))) {}

Value::Value(Values items, Kind kind) : kind_(kind) {
  for (const Value& item : items) depth_ = std::max(depth_, item.depth_);
  depth_ = checked_depth(depth_);
  object_ = share(Sequence{std::move(items)});
}

Value::Value(Dict dict) : kind_(Kind::kDict) {
  for (const auto& [key, value] : dict) depth_ = std::max({depth_, key.depth_, value.depth_});
  depth_ = checked_depth(depth_);
  object_ = share(std::move(dict));
}

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value Value::none() { return {Kind::kNone, 0, nullptr, 0}; }

Value Value::missing(const Value& name) {
  return {Kind::kUndefined, 0, name.is(Kind::kString) ? name.object_ : nullptr, 0};
}

Value Value::markup(Text text) { return {Kind::kString, 1, share(std::move(text)), 0}; }

Value Value::big_integer(double nearest, Text digits) {
  return {Kind::kFloat, std::bit_cast<int64_t>(nearest), share(std::move(digits)), 0};
}

Value Value::name_space(Dict& attributes) { return {Kind::kNamespace, 0, borrow(&attributes), 0}; }

Value Value::loop(const Value& items, size_t index) {
  return {Kind::kLoop, static_cast<int64_t>(index), items.object_, items.depth_};
}

Value Value::macro(const Closure& closure) { return {Kind::kMacro, 0, borrow(&closure), 0}; }

Value Value::function(const Builtin& builtin) { return {Kind::kFunction, 0, borrow(&builtin), 0}; }

Value Value::method(const Builtin& builtin, const Value& receiver) {
  return {Kind::kMethod, 0, share(Method{&builtin, receiver}), checked_depth(receiver.depth_)};
}

std::string_view Value::type_name() const {
  constexpr std::array<std::string_view, 15> kNames = {
      "undefined", "none", "bool",      "int",  "float", "string",   "list",  "tuple",
      "generator", "dict", "namespace", "loop", "macro", "function", "method"};
  return kNames[static_cast<size_t>(kind_)];
}

void Value::fail_expected(std::string_view expected) const {
  if (is(Kind::kUndefined) && object_) fail(quote(as<Text>().view()) + " is undefined");
  fail("expected " + std::string(expected) + ", got " + std::string(type_name()));
}

int64_t Value::integer() const {
  if (!is_integer()) fail_expected("an integer");
  return scalar_;
}

double Value::real() const {
  if (!is_number()) fail_expected("a number");
  return is_integer() ? static_cast<double>(scalar_) : std::bit_cast<double>(scalar_);
}

const Text& Value::text() const {
  if (!is(Kind::kString)) fail_expected("a string");
  return as<Text>();
}

const Values& Value::items() const {
  if (!is_sequence()) fail_expected("a list");
  return as<Sequence>().items;
}

const Dict& Value::dict() const {
  if (!is(Kind::kDict)) fail_expected("a dict");
  return as<Dict>();
}

Dict& Value::attributes() const {
  if (!is(Kind::kNamespace)) fail_expected("a namespace");
  return const_cast<Dict&>(as<Dict>());  // name_space() was given a mutable one
}

const Text* Value::digits() const { return static_cast<const Text*>(object_.get()); }
const Values& Value::loop_items() const { return as<Sequence>().items; }
const Closure& Value::closure() const { return as<Closure>(); }
const Value& Value::receiver() const { return as<Method>().receiver; }

const Builtin& Value::builtin() const {
  return is(Kind::kMethod) ? *as<Method>().builtin : as<Builtin>();
}

Value Value::iterate(size_t limit) const {
  if (is_sequence()) return *this;
  if (is(Kind::kString)) return characters_of(text());
  Values visited;
  if (is(Kind::kDict)) {
    for (const Dict::Entry& entry : dict()) visited.push_back(entry.key);
  } else if (is(Kind::kGenerator)) {
    const auto& source = as<Sequence>();
    while (source.taken < source.items.size() && visited.size() < limit) {
      visited.push_back(source.items[source.taken++]);
    }
  } else if (!is(Kind::kUndefined)) {
    fail_expected("something to loop over");
  }
  return visited;
}

size_t Dict::position(std::string_view key) const {
  spend_bytes(key.size() * std::bit_width(size()));
  for (size_t i = 0; i < std::min(size(), kUnindexedEntries); ++i) {
    if (entries_[i].key.is(Kind::kString) && entries_[i].key.view() == key) return i;
  }
  const auto found = index_.find(key);
  return found == index_.end() ? kNotFound : found->second;
}

size_t Dict::position(const Value& key) const {
  if (key.is(Kind::kString)) return position(key.view());
  for (size_t i = 0; i < size(); ++i) {
    if (equal(entries_[i].key, key)) return i;
  }
  return kNotFound;
}

const Value* Dict::find(std::string_view key) const {
  const size_t at = position(key);
  return at == kNotFound ? nullptr : &entries_[at].value;
}

const Value* Dict::find(const Value& key) const {
  const size_t at = position(key);
  return at == kNotFound ? nullptr : &entries_[at].value;
}

void Dict::set(const Value& key, Value value) {
  if (key.is(Kind::kList) || key.is(Kind::kDict)) key.fail_expected("an immutable key");
  if (const size_t at = position(key); at != kNotFound) {
    entries_[at].value = std::move(value);
    return;
  }
  entries_.push_back({key, std::move(value)});
  if (size() > kUnindexedEntries && key.is(Kind::kString)) index_.emplace(key.view(), size() - 1);
}

void Dict::set(std::string_view key, Value value) { set(Value::string(key), std::move(value)); }

Values Dict::pairs() const {
  Values result;
  for (const auto& [key, value] : entries_) result.emplace_back(Values{key, value}, Kind::kTuple);
  return result;
}

bool truthy(const Value& value) {
  if (value.is(Kind::kUndefined) || value.is(Kind::kNone)) return false;
  if (value.is_number()) return value.real() != 0;
  if (value.is(Kind::kString)) return !value.text().empty();
  if (value.is_sequence() || value.is(Kind::kDict)) return length(value) != 0;
  return true;
}

bool equal(const Value& a, const Value& b) {
  spend_steps(1);
  if (a.is_number() && b.is_number()) return std::is_eq(compare(a, b));
  if (a.kind() != b.kind()) return false;
  switch (a.kind()) {
    case Kind::kUndefined:
    case Kind::kNone:
      return true;
    case Kind::kString:
      return a.text().size() == b.text().size() && std::is_eq(compare(a, b));
    case Kind::kList:
    case Kind::kTuple:
      return std::equal(a.items().begin(), a.items().end(), b.items().begin(), b.items().end(),
                        equal);
    case Kind::kDict:
      return equal_dicts(a.dict(), b.dict());
    case Kind::kNamespace:
      return &a.attributes() == &b.attributes();
    default:
      return false;
  }
}

std::partial_ordering compare(const Value& a, const Value& b) {
  spend_steps(1);
  if (a.is_integer() && b.is_integer()) return a.integer() <=> b.integer();
  if (a.is_number()) return a.real() <=> b.real();
  if (a.is(Kind::kString)) {
    spend_bytes(std::min(a.text().size(), b.text().size()));
    return a.view() <=> b.view();  // UTF-8 sorts as its code points do
  }
  if (!a.is_sequence()) a.fail_expected("something that has an order");
  if (a.kind() != b.kind()) b.fail_expected(a.type_name());
  const auto [x, y] =
      std::mismatch(a.items().begin(), a.items().end(), b.items().begin(), b.items().end(), equal);
  if (x != a.items().end() && y != b.items().end()) return compare(*x, *y);
  return a.items().size() <=> b.items().size();
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::kString)) return find(container.view(), item.view()) != kNotFound;
  if (container.is(Kind::kDict)) return container.dict().find(item) != nullptr;
  const Value list = container.iterate();
  return std::any_of(list.items().begin(), list.items().end(),
                     [&](const Value& member) { return equal(member, item); });
}

size_t length(const Value& value) {
  if (value.is(Kind::kUndefined)) return 0;
  if (value.is(Kind::kString)) return count_characters(value.view());
  if (value.is(Kind::kDict)) return value.dict().size();
  if (!value.is_sequence()) value.fail_expected("something that has a length");
  return value.items().size();
}

Values sort_by_key(const Vector<Dict::Entry>& keyed, bool reverse) {
  // A merge of our own: the standard sorts may run out of bounds on keys that have no strict
  // order, such as NaN or large integers among floats.
  const auto before = [&](size_t a, size_t b) {
    const std::partial_ordering order = compare(keyed[a].key, keyed[b].key);
    return reverse ? std::is_gt(order) : std::is_lt(order);
  };
  const size_t count = keyed.size();
  Vector<size_t> order(count);
  Vector<size_t> merged(count);
  std::iota(order.begin(), order.end(), 0);
  for (size_t run = 1; run < count; run *= 2, order.swap(merged)) {
    for (size_t begin = 0; begin < count; begin += 2 * run) {
      const size_t middle = std::min(begin + run, count);
      const size_t end = std::min(middle + run, count);
      for (size_t left = begin, right = middle, out = begin; out < end; ++out) {
        const bool take_right =
            left == middle || (right < end && before(order[right], order[left]));
        merged[out] = order[take_right ? right++ : left++];
      }
    }
  }
  Values sorted;
  for (const size_t index : order) sorted.push_back(keyed[index].value);
  return sorted;
}

}  // namespace takt::jinja
