#pragma once

#include <dlfcn.h>

#include <string>
#include <utility>

#include "takt/core/status.h"

namespace takt::cuda {

// One of NVIDIA's libraries, loaded on demand so that the program runs without it. It stays loaded:
// it registers kernels and exit handlers with the runtime.
class Library {
 public:
  static Result<Library> load(std::string name, const std::string& file) {
    void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle != nullptr) return Library(std::move(name), handle);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps a message for each thread
    const std::string cause = dlerror();
    return unavailable("cannot load " + name + " (" + cause +
                       "): install it, or add its folder to LD_LIBRARY_PATH");
  }

  template <typename Function>
  Status bind(const char* symbol, Function& function) const {
    function = reinterpret_cast<Function>(dlsym(handle_, symbol));
    return function != nullptr ? Status() : unavailable(name_ + " has no " + symbol);
  }

 private:
  Library(std::string name, void* handle) : name_(std::move(name)), handle_(handle) {}

  std::string name_;
  void* handle_;
};

}  // namespace takt::cuda
