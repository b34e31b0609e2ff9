#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace takt::emulator {

// Sets one of the emulator's variables for the kernels that run while it lives.
// NOLINTBEGIN(concurrency-mt-unsafe): these tests have one thread
class Setting {
 public:
  Setting(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace takt::emulator
