#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/status.h"
#include "takt/service/json.h"

namespace takt {

// A place in a request's JSON, which may be absent; null counts as absent. A value of the wrong
// type reads as absent and leaves an error that names the place. Only the first error is kept.
class Field {
 public:
  // `value` and `fault` must outlive it.
  Field(const Json& value, Status& fault) : Field(&value, "", fault) {}

  Field operator[](const std::string& key) const;
  std::vector<Field> elements(size_t limit) const;
  std::vector<std::pair<std::string, Field>> members(size_t limit) const;

  bool present() const { return value_ != nullptr; }
  bool is_text() const;
  bool is_array() const;
  // Of an array: whether it starts with a number.
  bool holds_numbers() const;

  std::optional<std::string> text() const;
  std::optional<bool> boolean() const;
  std::optional<double> number() const;
  std::optional<int64_t> integer() const;
  std::vector<int64_t> integers() const;
  // An object as JSON text.
  std::optional<std::string> object_text() const;

  Field required() const;
  void fail(std::string_view problem) const;

 private:
  Field(const Json* value, std::string path, Status& fault);

  // Leaves an error, unless there is no value.
  void mismatch(std::string_view wanted) const;

  const Json* value_;
  std::string path_;
  Status* fault_;
};

}  // namespace takt
