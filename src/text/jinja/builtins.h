#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "value.h"

namespace takt::jinja {

struct Arguments {
  Values positional;
  Dict named;
};

// What a builtin is called with. An argument is found by its position among the parameters,
// whether it was given by position or by name.
class Call {
 public:
  // Fails on an argument that the builtin does not take.
  Call(const Builtin& builtin, const Value& input, const Arguments& arguments);

  const Value& self;  // the input of a filter or a test, or the receiver of a method
  const Values& positional;
  const Dict& named;

  const Value* find(size_t index) const;
  const Value& operator[](size_t index) const;  // fails if it was not given
  Value get(size_t index, const Value& fallback = Value::none()) const;
  bool flag(size_t index) const { return truthy(get(index)); }
  // Nothing if it was not given or is none.
  std::optional<std::string_view> optional_string(size_t index) const;

 private:
  std::string_view parameter(size_t index) const;

  const Builtin& builtin_;
};

struct Builtin {
  std::string_view name;
  std::string_view parameters;  // names between spaces, or "*" for any arguments
  Value (*run)(const Call&);
};

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
Value invoke(const Builtin& builtin, const Value& self, const Arguments& arguments);

// These two fail on an unknown name.
const Builtin& filter_named(std::string_view name);
const Builtin& test_named(std::string_view name);

const Builtin* find_method(const Value& receiver, std::string_view name);

// namespace() gives a dict here, of which the interpreter makes a namespace.
const Builtin* find_function(std::string_view name);

}  // namespace takt::jinja
