#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "budget.h"
#include "text.h"

namespace takt::jinja {

class Dict;
class Value;
struct Builtin;
struct Closure;

using Values = Vector<Value>;

// Bounds the recursion of comparing, printing and destroying a value. It leaves room to wrap the
// deepest JSON.
constexpr int kMaxValueDepth = 256;

enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kTuple,
  kGenerator,  // what `map` and `select` give: always true, without a length, and read once
  kDict,
  kNamespace,
  kLoop,
  kMacro,
  kFunction,
  kMethod,
};

// A Python value, cheap to copy. Strings and containers are immutable, so they form no cycles.
// Namespaces and macros can, so the interpreter owns those and a value only points to them.
class Value {
 public:
  Value() = default;  // undefined
  template <std::integral T>
  Value(T number)
      : kind_(std::same_as<T, bool> ? Kind::kBool : Kind::kInt),
        scalar_(static_cast<int64_t>(number)) {}
  Value(double number);
  Value(Text text);
  Value(Values items, Kind kind = Kind::kList);
  Value(Dict dict);
  // Out of line, since inlining these at every use doubles the time to compile.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  static Value none();
  static Value string(std::string_view bytes) { return Text(bytes); }
  // Undefined, with the name that an error will give.
  static Value missing(const Value& name);
  // A string marked `safe`: `+` escapes whatever else is joined to it.
  static Value markup(Text text);
  // An integer past 64 bits prints as its digits and otherwise acts as a float.
  static Value big_integer(double nearest, Text digits);
  static Value name_space(Dict& attributes);
  static Value loop(const Value& items, size_t index);
  static Value macro(const Closure& closure);
  static Value function(const Builtin& builtin);
  static Value method(const Builtin& builtin, const Value& receiver);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return is(Kind::kBool) || is(Kind::kInt); }
  bool is_number() const { return is_integer() || is(Kind::kFloat); }
  bool is_sequence() const { return is(Kind::kList) || is(Kind::kTuple); }
  bool is_markup() const { return is(Kind::kString) && scalar_ != 0; }
  int depth() const { return depth_; }
  std::string_view type_name() const;

  // Each fails on a value of another type.
  int64_t integer() const;
  double real() const;  // of any number
  const Text& text() const;
  std::string_view view() const { return text().view(); }
  const Values& items() const;  // of a list or a tuple
  const Dict& dict() const;
  Dict& attributes() const;  // of a namespace

  // The caller has checked the kind.
  const Text* digits() const;  // of a float, or null
  const Values& loop_items() const;
  size_t loop_index() const { return scalar_; }
  const Closure& closure() const;
  const Builtin& builtin() const;
  const Value& receiver() const;

  // What `for` visits, as a list or a tuple. Takes at most `limit` items from a generator.
  Value iterate(size_t limit = SIZE_MAX) const;

  // Fails with "expected ...", or names the variable if the value is undefined.
  [[noreturn]] void fail_expected(std::string_view expected) const;

 private:
  struct Sequence;
  struct Method;

  Value(Kind kind, int64_t scalar, std::shared_ptr<const void> object, int depth);

  template <typename T>
  const T& as() const {
    return *static_cast<const T*>(object_.get());
  }

  Kind kind_ = Kind::kUndefined;
  int depth_ = 0;
  int64_t scalar_ = 0;
  std::shared_ptr<const void> object_;
};

// Keeps its keys in the order of their first insertion.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  const Value* find(std::string_view key) const;
  const Value* find(const Value& key) const;
  void set(const Value& key, Value value);
  void set(std::string_view key, Value value);

  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

  Values pairs() const;  // a tuple for each entry

 private:
  size_t position(std::string_view key) const;
  size_t position(const Value& key) const;

  Vector<Entry> entries_;
  // The string keys past the first few, which are searched in order. A tree, since a client
  // chooses them and could make a hash table collide.
  std::map<std::string_view, size_t, std::less<>,
           Metered<std::pair<const std::string_view, size_t>>>
      index_;
};

bool truthy(const Value& value);
bool equal(const Value& a, const Value& b);
// Fails for types that Python does not order.
std::partial_ordering compare(const Value& a, const Value& b);
bool contains(const Value& container, const Value& item);
size_t length(const Value& value);
// Stable, by the first member of each pair. Gives the second members.
Values sort_by_key(const Vector<Dict::Entry>& keyed, bool reverse);

}  // namespace takt::jinja
