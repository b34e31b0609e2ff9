#pragma once

#include <cstdint>

namespace takt {

// User and system time of all threads.
double process_cpu_seconds();
// 0 where /proc is not mounted.
int64_t process_resident_bytes();

}  // namespace takt
