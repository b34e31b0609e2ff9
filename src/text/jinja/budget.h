#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace takt::jinja {

// Nearly every operation of a dynamic language can fail, allocation included, so this folder throws
// where the rest of takt returns a Status. Whoever makes a Budget or a Template catches.
struct Error {
  std::string message;
  int line = 0;         // of the template, or 0
  bool raised = false;  // by the template's own raise_exception()
};

[[noreturn]] void fail(std::string message, int line = 0);

struct Limits {
  int64_t steps = 50'000'000;
  // Statements, expressions and calls in progress. A macro that walks a schema takes about ten for
  // each of its levels.
  int depth = 2000;
  int64_t memory_bytes = int64_t{512} << 20;
  size_t output_bytes = size_t{64} << 20;
};

// While one lives, the work and the memory of its thread's values count against it. It is found
// through the thread, so that no operation on a value can forget to pay.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();
};

// These throw once a limit is passed, and do nothing without a Budget.
void spend_steps(size_t steps);
void spend_bytes(size_t bytes);  // one step, and more for a pass over that many bytes
void take_memory(size_t bytes);
void return_memory(size_t bytes) noexcept;
void check_output_size(size_t bytes);

// One level of recursion, and one step.
class Nested {
 public:
  Nested();
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested();
};

template <typename T>
struct Metered {
  using value_type = T;

  Metered() = default;
  template <typename U>
  Metered(const Metered<U>& /*other*/) {}

  T* allocate(size_t count) {
    take_memory(count * sizeof(T));
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* pointer, size_t count) noexcept {
    return_memory(count * sizeof(T));
    std::allocator<T>().deallocate(pointer, count);
  }
  bool operator==(const Metered&) const = default;
};

template <typename T>
using Vector = std::vector<T, Metered<T>>;

template <typename T>
std::shared_ptr<T> share(T object) {
  return std::allocate_shared<T>(Metered<T>(), std::move(object));
}

}  // namespace takt::jinja
