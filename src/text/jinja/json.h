#pragma once

#include <string_view>

#include "value.h"

namespace takt::jinja {

constexpr int kMaxJsonDepth = 128;

// Python's json.loads(). Every string, each key included, gets `origin`.
Value read_json(std::string_view json, Origin origin);

}  // namespace takt::jinja
