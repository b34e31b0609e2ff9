#include "fields.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "takt/core/quote.h"

namespace takt {
namespace {

std::optional<int64_t> to_integer(const Json& value) {
  if (value.is_number_unsigned() && value.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
    return std::nullopt;
  }
  if (value.is_number_integer()) return value.get<int64_t>();
  if (!value.is_number_float()) return std::nullopt;
  // Some clients write 5.0. Beyond 2^53 a double no longer says which integer was meant.
  const auto number = value.get<double>();
  if (std::abs(number) > 0x1p53 || std::trunc(number) != number) return std::nullopt;
  return static_cast<int64_t>(number);
}

}  // namespace

Field::Field(const Json* value, std::string path, Status& fault)
    : value_(value != nullptr && !value->is_null() ? value : nullptr),
      path_(std::move(path)),
      fault_(&fault) {}

Field Field::operator[](const std::string& key) const {
  const Json* member = nullptr;
  if (present() && value_->is_object()) {
    if (const auto found = value_->find(key); found != value_->end()) member = &*found;
  } else {
    mismatch("an object");
  }
  return {member, path_.empty() ? key : path_ + "." + key, *fault_};
}

std::vector<Field> Field::elements(size_t limit) const {
  std::vector<Field> elements;
  if (!is_array() || value_->size() > limit) {
    mismatch("an array of at most " + std::to_string(limit) + " entries");
    return elements;
  }
  for (const Json& element : *value_) {
    elements.push_back({&element, path_ + "[" + std::to_string(elements.size()) + "]", *fault_});
  }
  return elements;
}

std::vector<std::pair<std::string, Field>> Field::members(size_t limit) const {
  std::vector<std::pair<std::string, Field>> members;
  if (!present() || !value_->is_object() || value_->size() > limit) {
    mismatch("an object of at most " + std::to_string(limit) + " entries");
    return members;
  }
  for (const auto& [key, member] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, Field(&member, path_ + "[" + quote(key) + "]", *fault_));
  }
  return members;
}

bool Field::is_text() const { return present() && value_->is_string(); }

bool Field::is_array() const { return present() && value_->is_array(); }

bool Field::holds_numbers() const {
  return is_array() && !value_->empty() && value_->front().is_number();
}

std::optional<std::string> Field::text() const {
  if (is_text()) return value_->get<std::string>();
  mismatch("a string");
  return std::nullopt;
}

std::optional<bool> Field::boolean() const {
  if (present() && value_->is_boolean()) return value_->get<bool>();
  mismatch("true or false");
  return std::nullopt;
}

std::optional<double> Field::number() const {
  if (present() && value_->is_number()) return value_->get<double>();
  mismatch("a number");
  return std::nullopt;
}

std::optional<int64_t> Field::integer() const {
  const std::optional<int64_t> integer = present() ? to_integer(*value_) : std::nullopt;
  if (!integer) mismatch("an integer that fits 64 signed bits");
  return integer;
}

std::vector<int64_t> Field::integers() const {
  std::vector<int64_t> integers;
  if (is_array()) {
    for (const Json& element : *value_) {
      const std::optional<int64_t> integer = to_integer(element);
      if (!integer) break;
      integers.push_back(*integer);
    }
    if (integers.size() == value_->size()) return integers;
  }
  mismatch("an array of integers that fit 64 signed bits");
  return {};
}

std::optional<std::string> Field::object_text() const {
  if (present() && value_->is_object()) return value_->dump();
  mismatch("an object");
  return std::nullopt;
}

Field Field::required() const {
  if (!present()) fail("is required");
  return *this;
}

void Field::fail(std::string_view problem) const {
  if (!fault_->ok()) return;
  *fault_ = invalid_argument((path_.empty() ? "the body" : path_) + " " + std::string(problem));
}

void Field::mismatch(std::string_view wanted) const {
  if (present()) fail("must be " + std::string(wanted));
}

}  // namespace takt
