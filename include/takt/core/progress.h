#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace takt {

// Hears how far a long job (a download, loading weights) has come. Returning false stops the job,
// which then reports kCancelled. May be empty.
using Progress =
    std::function<bool(std::string_view what, int64_t done_bytes, int64_t total_bytes)>;

}  // namespace takt
