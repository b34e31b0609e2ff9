#pragma once

#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>

#include "src/text/jinja/json.h"
#include "src/text/jinja/print.h"

namespace takt {

constexpr const char* kChatGoldens = "text/chat/goldens.json";

inline const jinja::Value& field(const jinja::Value& object, std::string_view name) {
  const jinja::Value* found = object.dict().find(name);
  if (found == nullptr) throw std::runtime_error("the goldens lack " + std::string(name));
  return *found;
}

// One list of the file that make_goldens.py writes.
inline jinja::Values read_goldens(std::string_view section, const char* file = kChatGoldens) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return field(jinja::read_json(text.str(), jinja::Origin::kTemplate), section).items();
}

inline std::string json_of(const jinja::Value& value) {
  return std::string(jinja::to_json(value, {}).view());
}

inline std::string repeated(std::string_view text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

}  // namespace takt
