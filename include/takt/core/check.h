#pragma once

namespace takt {

[[noreturn]] void check_failed(const char* condition, const char* file, int line);

}  // namespace takt

// For invariants, in every build type. Bad input is a Status instead.
#define TAKT_CHECK(condition) \
  ((condition) ? static_cast<void>(0) : ::takt::check_failed(#condition, __FILE__, __LINE__))
