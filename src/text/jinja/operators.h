#pragma once

#include <string_view>

#include "value.h"

namespace takt::jinja {

// Python's + - * / // % ** and Jinja's ~. An integer that passes 64 bits is an error.
Value binary(std::string_view sign, const Value& a, const Value& b);

// == != < <= > >= in, and "not in".
bool holds(std::string_view sign, const Value& a, const Value& b);

// object.name tries a method before a key, and object[key] a key before a method. What is missing
// is undefined.
Value get_attribute(const Value& object, const Value& name);
Value get_item(const Value& object, const Value& key);

// A bound that is left out is none.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace takt::jinja
