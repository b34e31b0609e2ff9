#include "json.h"

#include <nlohmann/json.hpp>
#include <string>

namespace takt::jinja {
namespace {

// Receives nlohmann's events. Its parser does not recurse.
class Builder {
 public:
  explicit Builder(Origin origin) : origin_(origin) {}

  const Value& root() const { return root_; }

  bool null() { return add(Value::none()); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t number) { return add(number); }

  bool number_unsigned(uint64_t number) {
    if (number <= INT64_MAX) return add(number);
    return number_float(static_cast<double>(number), std::to_string(number));
  }

  bool number_float(double number, const std::string& spelling) {
    if (spelling.find_first_of(".eE") != std::string::npos) return add(number);
    return add(Value::big_integer(number, Text(spelling, origin_)));
  }

  bool string(const std::string& bytes) { return add(Text(bytes, origin_)); }
  bool key(const std::string& bytes) { return string(bytes); }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }

  bool start_array(size_t /*size*/) {
    if (open_.size() == kMaxJsonDepth) {
      fail("nested more than " + std::to_string(kMaxJsonDepth) + " deep");
    }
    open_.emplace_back();
    return true;
  }

  bool start_object(size_t size) { return start_array(size); }
  bool end_array() { return add(close()); }

  bool end_object() {
    const Values members = close();
    Dict dict;
    for (size_t i = 0; i < members.size(); i += 2) dict.set(members[i], members[i + 1]);
    return add(std::move(dict));
  }

  // nlohmann's own message would repeat the input.
  static bool parse_error(size_t position, const std::string& /*token*/,
                          const nlohmann::json::exception& /*error*/) {
    fail("invalid JSON at byte " + std::to_string(position));
  }

 private:
  bool add(Value value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().push_back(std::move(value));
    }
    return true;
  }

  Values close() {
    Values members = std::move(open_.back());
    open_.pop_back();
    return members;
  }

  Origin origin_;
  std::vector<Values> open_;  // in an object, keys and values alternate
  Value root_;
};

}  // namespace

Value read_json(std::string_view json, Origin origin) {
  Builder builder(origin);
  nlohmann::json::sax_parse(json.begin(), json.end(), &builder);
  return builder.root();
}

}  // namespace takt::jinja
