#include "json_object.h"

#include <array>
#include <charconv>
#include <limits>
#include <nlohmann/json.hpp>

#include "file.h"
#include "takt/core/quote.h"

namespace takt {
namespace {

using Json = nlohmann::json;

constexpr int kMaxDepth = 32;

// The parser's own hook for this rescans an object's members as each one ends, which is quadratic.
bool nests_too_deeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxDepth) return true;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return false;
}

// Keys come from the file too, so any but the plain ones are quoted.
std::string field_name(const std::string& key) {
  std::string quoted = quote(key);
  return !key.empty() && quoted == '"' + key + '"' ? key : quoted;
}

std::string shortest(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

std::string describe(const Json& value) {
  if (value.is_string()) return quote(value.get_ref<const std::string&>());
  if (value.is_array()) return "a list";
  if (value.is_object()) return "an object";
  return value.dump();
}

bool is_integer_within(const Json& value, int64_t least, int64_t most) {
  if (!value.is_number_integer()) return false;
  constexpr uint64_t kLargest = std::numeric_limits<int64_t>::max();
  if (value.is_number_unsigned() && value.get<uint64_t>() > kLargest) return false;
  return value.get<int64_t>() >= least && value.get<int64_t>() <= most;
}

std::string integer_range(int64_t least, int64_t most) {
  return "an integer from " + std::to_string(least) + " to " + std::to_string(most);
}

}  // namespace

Result<JsonObject> JsonObject::read(const std::filesystem::path& path) {
  TAKT_ASSIGN_OR_RETURN(const ModelFile file, ModelFile::open(path));
  if (file.size() > kMaxJsonBytes) {
    return file.error("larger than the limit of " + std::to_string(kMaxJsonBytes) + " bytes");
  }
  TAKT_ASSIGN_OR_RETURN(const std::string text, file.read(0, file.size()));
  return parse(text, path.string());
}

Result<JsonObject> JsonObject::parse(std::string_view text, const std::string& file) {
  if (nests_too_deeply(text)) {
    return invalid_argument(file + ": JSON nested more than " + std::to_string(kMaxDepth) +
                            " deep");
  }
  try {
    auto value = std::make_shared<const Json>(Json::parse(text));
    if (!value->is_object()) return invalid_argument(file + ": not a JSON object");
    return JsonObject(std::move(value), file + ": ");
  } catch (const Json::parse_error& fault) {
    return invalid_argument(file + ": invalid JSON at byte " + std::to_string(fault.byte));
  } catch (const Json::out_of_range&) {
    return invalid_argument(file + ": invalid JSON: a number is too large");
  }
}

std::vector<std::string> JsonObject::keys() const {
  std::vector<std::string> keys;
  keys.reserve(value_->size());
  for (const auto& member : value_->items()) keys.push_back(member.key());
  return keys;
}

bool JsonObject::is_null(const std::string& key) const {
  return value_->contains(key) && !has(key);
}

Result<int32_t> JsonObject::integer(const std::string& key, int32_t least, int32_t most,
                                    std::optional<int32_t> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value != nullptr && is_integer_within(*value, least, most)) return value->get<int32_t>();
  return mismatch(key, value, integer_range(least, most));
}

Result<double> JsonObject::number(const std::string& key, double least, double most,
                                  std::optional<double> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value != nullptr && value->is_number()) {
    const auto number = value->get<double>();
    if (number >= least && number <= most) return number;
  }
  return mismatch(key, value, "a number from " + shortest(least) + " to " + shortest(most));
}

Result<bool> JsonObject::boolean(const std::string& key, bool fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (value->is_boolean()) return value->get<bool>();
  return mismatch(key, value, "true or false");
}

Result<std::string> JsonObject::text(const std::string& key,
                                     std::optional<std::string> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *std::move(fallback);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  return mismatch(key, value, "a string");
}

Result<JsonObject> JsonObject::object(const std::string& key) const {
  const Json* value = find(key);
  if (value == nullptr || !value->is_object()) return mismatch(key, value, "an object");
  return JsonObject({value_, value}, prefix_ + field_name(key) + ".");
}

Result<std::vector<int64_t>> JsonObject::integers(const std::string& key, int64_t least,
                                                  int64_t most) const {
  std::vector<int64_t> values;
  for (const Json* value : elements(key)) {
    if (!is_integer_within(*value, least, most)) {
      return mismatch(key, value, integer_range(least, most));
    }
    values.push_back(value->get<int64_t>());
  }
  return values;
}

Result<std::vector<std::string>> JsonObject::texts(const std::string& key) const {
  std::vector<std::string> values;
  for (const Json* value : elements(key)) {
    if (!value->is_string()) return mismatch(key, value, "a string");
    values.push_back(value->get<std::string>());
  }
  return values;
}

Status JsonObject::error(const std::string& key, const std::string& problem) const {
  return invalid_argument(prefix_ + field_name(key) + ": " + problem);
}

const Json* JsonObject::find(const std::string& key) const {
  const auto member = value_->find(key);
  return member == value_->end() || member->is_null() ? nullptr : &*member;
}

std::vector<const Json*> JsonObject::elements(const std::string& key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {value};
  std::vector<const Json*> elements;
  elements.reserve(value->size());
  for (const Json& element : *value) elements.push_back(&element);
  return elements;
}

Status JsonObject::mismatch(const std::string& key, const Json* value,
                            const std::string& wanted) const {
  if (value == nullptr) return error(key, "missing; expected " + wanted);
  return error(key, "expected " + wanted + ", found " + describe(*value));
}

}  // namespace takt
