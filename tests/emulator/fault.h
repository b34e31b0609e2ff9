#pragma once

#include <driver_types.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace takt::emulator {

// Anything the card, its driver or this emulator refuses. The runtime API turns it into its code.
class Fault : public std::runtime_error {
 public:
  Fault(cudaError_t code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] cudaError_t code() const { return code_; }

 private:
  cudaError_t code_;
};

struct Hex {
  uint64_t value = 0;
};

void append(std::string& out, std::string_view part);
void append(std::string& out, int64_t part);
void append(std::string& out, Hex part);

template <class... Parts>
[[gnu::cold, gnu::noinline]] std::string text(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(cudaError_t code, const Parts&... parts) {
  throw Fault(code, text(parts...));
}

// PTX that may be valid but that the emulator does not implement.
template <class... Parts>
[[noreturn]] void unsupported(const Parts&... parts) {
  fail(cudaErrorInvalidPtx, parts...);
}

// Behaviour that the ISA leaves undefined: a card may trap, hang or compute nonsense.
template <class... Parts>
[[noreturn]] void undefined(const Parts&... parts) {
  fail(cudaErrorIllegalInstruction, parts...);
}

}  // namespace takt::emulator
