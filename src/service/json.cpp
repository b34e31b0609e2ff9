#include "takt/service/json.h"

#include <map>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "takt/core/quote.h"

namespace takt {
namespace {

// The library's own builder has no limits, searches an object for each key that it adds, and copies
// the members each time the object grows.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Result<Json> take() && {
    if (!fault_.ok()) return fault_;
    return std::move(open_.front().values.front());
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return fail("binary values are not JSON"); }

  bool start_object(size_t /*size*/) override { return descend(); }
  bool start_array(size_t /*size*/) override { return descend(); }

  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override { return add(ascend().values); }

  bool end_object() override {
    Container done = ascend();
    Json object = Json::object();
    auto& members = object.get_ref<Json::object_t&>();
    members.reserve(done.keys.size());
    std::map<std::string_view, Json*> seen;
    for (size_t i = 0; i < done.keys.size(); ++i) {
      Json*& value = seen[done.keys[i]];
      if (value == nullptr) value = &members.emplace_back(done.keys[i], nullptr).second;
      *value = std::move(done.values[i]);
    }
    return add(std::move(object));
  }

  bool parse_error(size_t position, const std::string& token,
                   const Json::exception& error) override {
    constexpr int kNumberOverflow = 406;
    const size_t shown = std::min<size_t>(token.size(), 20);
    return fail((error.id == kNumberOverflow ? "a number is too large" : "not valid JSON") +
                (" at byte " + std::to_string(position)) + ", near " +
                quote(std::string_view(token).substr(token.size() - shown)));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    std::vector<Json> values;
  };

  bool add(Json value) {
    if (++count_ > kMaxJsonValues) {
      return fail("more than " + std::to_string(kMaxJsonValues) + " JSON values");
    }
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool descend() {
    if (open_.size() > kMaxJsonDepth) {
      return fail("JSON nested more than " + std::to_string(kMaxJsonDepth) + " deep");
    }
    open_.emplace_back();
    return true;
  }

  Container ascend() {
    Container done = std::move(open_.back());
    open_.pop_back();
    return done;
  }

  bool fail(std::string message) {
    fault_ = invalid_argument(std::move(message));
    return false;
  }

  std::vector<Container> open_ = std::vector<Container>(1);  // the first holds the document
  size_t count_ = 0;
  Status fault_;
};

}  // namespace

Result<Json> parse_json(std::string_view text) {
  // The library would take it for the end of the text.
  if (text.find('\0') != std::string_view::npos) return invalid_argument("a NUL byte in JSON");
  Builder builder;
  Json::sax_parse(text.begin(), text.end(), &builder);
  return std::move(builder).take();
}

}  // namespace takt
