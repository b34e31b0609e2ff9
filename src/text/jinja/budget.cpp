#include "budget.h"

#include <utility>

#include "takt/core/check.h"

namespace takt::jinja {
namespace {

// A step takes some tens of nanoseconds, and a byte-by-byte pass about one for each byte.
constexpr size_t kBytesPerStep = 32;
// New memory is filled by copying, which is faster.
constexpr size_t kAllocatedBytesPerStep = 128;

struct Account {
  bool open = false;
  Limits limits;
  int64_t steps = 0;
  int64_t memory_bytes = 0;
  int depth = 0;
};

constinit thread_local Account account;

[[noreturn]] void fail_limit(int64_t limit, const char* unit) {
  fail("over the limit of " + std::to_string(limit) + " " + unit);
}

}  // namespace

void fail(std::string message, int line) { throw Error{std::move(message), line}; }

Budget::Budget(const Limits& limits) {
  TAKT_CHECK(!account.open);
  account = {.open = true, .limits = limits};
}

Budget::~Budget() {
  // What is left has leaked, or could point to the namespaces of a finished interpreter.
  TAKT_CHECK(account.memory_bytes == 0);
  account.open = false;
}

void spend_steps(size_t steps) {
  if (!account.open) return;
  if (std::cmp_greater(steps, account.limits.steps - account.steps)) {
    fail_limit(account.limits.steps, "steps");
  }
  account.steps += static_cast<int64_t>(steps);
}

void spend_bytes(size_t bytes) { spend_steps(1 + bytes / kBytesPerStep); }

void take_memory(size_t bytes) {
  if (!account.open) return;
  if (std::cmp_greater(bytes, account.limits.memory_bytes - account.memory_bytes)) {
    fail_limit(account.limits.memory_bytes, "bytes of memory");
  }
  spend_steps(1 + bytes / kAllocatedBytesPerStep);
  account.memory_bytes += static_cast<int64_t>(bytes);
}

void return_memory(size_t bytes) noexcept {
  if (account.open) account.memory_bytes -= static_cast<int64_t>(bytes);
}

void check_output_size(size_t bytes) {
  if (account.open && bytes > account.limits.output_bytes) {
    fail_limit(static_cast<int64_t>(account.limits.output_bytes), "bytes of output");
  }
}

Nested::Nested() {
  spend_steps(1);
  if (account.open && account.depth >= account.limits.depth) {
    fail_limit(account.limits.depth, "levels of recursion");
  }
  ++account.depth;
}

Nested::~Nested() { --account.depth; }

}  // namespace takt::jinja
