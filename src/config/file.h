#pragma once

#include <cstdint>
#include <string>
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

// For the YAML parser. `kind` is what a fault calls the file.
Result<std::string> read_bytes(const std::string& path, const std::string& kind);

// In file order, repeated keys included.
Result<std::vector<Entry>> read_entries(const std::string& path);

}  // namespace takt::config
