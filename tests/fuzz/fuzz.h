#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

#include "takt/core/check.h"

namespace takt {

// Each target defines this, and states with TAKT_CHECK what must hold for any input.
void fuzz(std::string_view input);

// Removes and returns what comes before the next `separator`, or else all that is left.
inline std::string_view take_until(std::string_view& input, char separator) {
  const std::string_view part = input.substr(0, input.find(separator));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

// For a parser that reads files.
class ScratchFolder {
 public:
  ScratchFolder() { std::filesystem::create_directory(path_); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

  void write(const std::string& name, std::string_view bytes) const {
    std::ofstream file(path_ / name, std::ios::binary);
    file << bytes << std::flush;
    TAKT_CHECK(file.good());
  }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("takt-fuzz-" + std::to_string(getpid()));
};

}  // namespace takt

// Only one source of a target includes this header, and libFuzzer fixes the name.
// NOLINTNEXTLINE(misc-definitions-in-headers, readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  takt::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
