#include "takt/backend/cpu/host_limits.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <string_view>
#include <vector>

namespace takt::cpu {
namespace {

using Words = std::vector<std::string>;

Words split(std::string_view text, std::string_view separators) {
  Words words;
  size_t begin = 0;
  while ((begin = text.find_first_not_of(separators, begin)) != std::string_view::npos) {
    const size_t end = std::min(text.find_first_of(separators, begin), text.size());
    words.emplace_back(text.substr(begin, end - begin));
    begin = end;
  }
  return words;
}

bool lists(std::string_view commas, std::string_view name) {
  const Words names = split(commas, ",");
  return std::ranges::find(names, name) != names.end();
}

// A file that cannot be read has no lines.
std::vector<std::string> read_lines(const std::string& path) {
  std::ifstream file(path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

// Empty for "max" and -1, which mean no limit.
std::optional<int64_t> parse_amount(const std::string& word) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || end != word.data() + word.size() || value < 0) return std::nullopt;
  return value;
}

std::optional<int64_t> read_amount(const std::string& path, size_t index = 0) {
  const std::vector<std::string> lines = read_lines(path);
  const Words words = lines.empty() ? Words() : split(lines[0], " ");
  return index < words.size() ? parse_amount(words[index]) : std::nullopt;
}

// From a file of "key amount" lines.
std::optional<int64_t> read_entry(const std::string& path, std::string_view key) {
  for (const std::string& line : read_lines(path)) {
    const Words words = split(line, " \t");
    if (words.size() >= 2 && words[0] == key) return parse_amount(words[1]);
  }
  return std::nullopt;
}

// The process's group in the v1 hierarchy of `controller`, or in the v2 hierarchy if that is empty.
// A line is "id:controllers:path".
std::optional<std::string> own_group(const std::string& root, std::string_view controller) {
  for (const std::string& line : read_lines(root + "/proc/self/cgroup")) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (controller.empty() ? controllers.empty() : lists(controllers, controller)) {
      return line.substr(second + 1);
    }
  }
  return std::nullopt;
}

// mountinfo writes a space or a backslash in a path as three octal digits after a backslash.
std::string unescape(const std::string& path) {
  std::string plain;
  for (size_t i = 0; i < path.size(); ++i) {
    unsigned char byte = 0;
    const bool escaped = path[i] == '\\' && i + 3 < path.size() &&
                         std::from_chars(&path[i + 1], &path[i + 4], byte, 8).ptr == &path[i + 4];
    plain += escaped ? static_cast<char>(byte) : path[i];
    if (escaped) i += 3;
  }
  return plain;
}

// The folders of the process's group and of its visible ancestors, whose limits all apply.
// A line of mountinfo is "id parent device group folder options... - type source controllers".
std::vector<std::string> group_folders(const std::string& root, std::string_view controller) {
  std::vector<std::string> folders;
  for (const std::string& line : read_lines(root + "/proc/self/mountinfo")) {
    const Words words = split(line, " ");
    const auto dash = std::ranges::find(words, "-");
    if (dash - words.begin() < 5 || words.end() - dash < 4) continue;
    const bool unified = dash[1] == "cgroup2";
    if (!unified && (dash[1] != "cgroup" || !lists(dash[3], controller))) continue;
    const std::optional<std::string> group = own_group(root, unified ? "" : controller);
    if (!group) continue;
    // A container is often shown only its own part of the tree.
    const Words mounted = split(unescape(words[3]), "/");
    const Words own = split(*group, "/");
    const auto [unmatched, below] = std::ranges::mismatch(mounted, own);
    if (unmatched != mounted.end()) continue;
    folders.push_back(root + unescape(words[4]) + "/");
    for (auto name = below; name != own.end(); ++name) {
      folders.push_back(folders.back() + *name + "/");
    }
  }
  return folders;
}

template <typename T>
void tighten(std::optional<T>& limit, T value) {
  limit = std::min(limit.value_or(value), value);
}

int affinity_cores() {
  std::array<cpu_set_t, 8> mask = {};  // 8,192 cores, the most that Linux can be built for
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof(mask), mask.data());
}

struct MemoryFiles {
  const char* limit;
  const char* usage;
  const char* stat_prefix;  // of the entries that include descendants
};

// Above memory.high a group is throttled to a crawl, so it counts as a limit too.
constexpr std::array<MemoryFiles, 3> kMemoryFiles = {{
    {"memory.max", "memory.current", ""},
    {"memory.high", "memory.current", ""},
    {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
}};

}  // namespace

std::optional<double> cpu_quota(const std::string& root) {
  std::optional<double> cores;
  for (const std::string& folder : group_folders(root, "cpu")) {
    std::optional<int64_t> quota = read_amount(folder + "cpu.max");
    std::optional<int64_t> period = read_amount(folder + "cpu.max", 1);
    if (!period) {
      quota = read_amount(folder + "cpu.cfs_quota_us");
      period = read_amount(folder + "cpu.cfs_period_us");
    }
    if (quota && period && *period > 0) {
      tighten(cores, static_cast<double>(*quota) / static_cast<double>(*period));
    }
  }
  return cores;
}

int usable_threads(const std::string& root) {
  // Rounded down: threads that overrun the quota all stall for the rest of its period, up to 100
  // ms.
  const double cores = affinity_cores();
  return std::max(1, static_cast<int>(std::min(cores, cpu_quota(root).value_or(cores))));
}

std::optional<int64_t> available_memory(const std::string& root) {
  std::optional<int64_t> bytes;
  if (const auto kib = read_entry(root + "/proc/meminfo", "MemAvailable:")) bytes = *kib * 1024;
  for (const std::string& folder : group_folders(root, "memory")) {
    for (const MemoryFiles& files : kMemoryFiles) {
      const std::optional<int64_t> limit = read_amount(folder + files.limit);
      if (!limit) continue;
      int64_t used = read_amount(folder + files.usage).value_or(0);
      for (const std::string entry : {"active_file", "inactive_file"}) {
        used -= read_entry(folder + "memory.stat", files.stat_prefix + entry).value_or(0);
      }
      tighten(bytes, *limit - std::clamp<int64_t>(used, 0, *limit));
    }
  }
  return bytes;
}

}  // namespace takt::cpu
