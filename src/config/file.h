#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/status.h"

namespace takt::config {

// One top-level `key: value` of a YAML file, as it was written.
struct Entry {
  enum class Shape : uint8_t { kNull, kScalar, kList, kNested };

  std::string key;
  std::string where;  // "takt.yaml:12"
  Shape shape = Shape::kNull;
  std::string text;  // a list's items are joined by commas
};

// A name from the file, for a message. A slip of the keyboard can put a secret where a name
// belongs, so only leading words are quoted.
std::string show_name(std::string_view name);

// For the YAML parser. `kind` is what a fault calls the file.
Result<std::string> read_bytes(const std::string& path, const std::string& kind);

// In file order, repeated keys included.
Result<std::vector<Entry>> read_entries(const std::string& path);

}  // namespace takt::config
