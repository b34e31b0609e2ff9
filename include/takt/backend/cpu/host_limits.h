#pragma once

#include <cstdint>
#include <optional>
#include <string>

// What the machine and this process's control groups (v1 or v2) leave it. `root` goes before every
// path, such as /proc/self/cgroup, so that tests can supply the files.
namespace takt::cpu {

// The tightest CPU quota on the process's group and its ancestors, in cores.
std::optional<double> cpu_quota(const std::string& root = "");

// The cores in the affinity mask, or the whole cores in the quota if that is fewer. At least 1.
int usable_threads(const std::string& root = "");

// Bytes that can be touched without swapping or meeting a limit, counting the page cache as free.
// Empty if nothing says.
std::optional<int64_t> available_memory(const std::string& root = "");

}  // namespace takt::cpu
