#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// A kernel after decoding: what the scheduler runs.
namespace takt::emulator {

constexpr int kWarpSize = 32;

using LaneMask = uint32_t;
constexpr LaneMask kAllLanes = ~LaneMask{0};

template <class T>
using Lanes = std::array<T, kWarpSize>;

// Shifts by a variable do not vectorise on every processor; a table does.
constexpr Lanes<LaneMask> kLaneBit = [] {
  Lanes<LaneMask> bits{};
  for (int lane = 0; lane < kWarpSize; ++lane) bits[lane] = 1U << lane;
  return bits;
}();

using Extent = std::array<uint32_t, 3>;

inline uint64_t volume(const Extent& extent) { return uint64_t{extent[0]} * extent[1] * extent[2]; }

inline Extent unflatten(uint64_t index, const Extent& extent) {
  return {static_cast<uint32_t>(index % extent[0]),
          static_cast<uint32_t>(index / extent[0] % extent[1]),
          static_cast<uint32_t>(index / extent[0] / extent[1])};
}

constexpr uint64_t round_up(uint64_t value, uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

template <class F>
void for_each_lane(LaneMask lanes, F visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

// A warp's register file is an array of slots, each 32 lanes of 32 bits. A 64-bit register takes
// two slots. A narrower value has unspecified high bits. Constants are registers too.
struct Register {
  uint32_t slot = 0;
  bool wide = false;
};
using Slot = Lanes<uint32_t>;
constexpr uint32_t kDiscardSlots = 2;  // the first slots take writes to "_"

// A predicate is one lane mask.
struct Predicate {
  uint32_t index = 0;
  LaneMask flip = 0;
};
constexpr Predicate kTrue{0};
constexpr Predicate kFalse{0, kAllLanes};
constexpr Predicate kDiscard{1};
constexpr Predicate kCarry{2};
constexpr uint32_t kFixedPredicates = 3;

// What the lanes that executed an instruction do next.
enum class Flow : uint8_t {
  kNext,
  kYield,  // go on, after the other warps have had a turn
  kRetry,  // blocked: execute the instruction again on a later turn
  kJump,
  kExit,
};

struct Warp;

// An instruction's behaviour, with its operands and modifiers bound.
class Operation {
 public:
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;
  // `lanes` is never empty.
  virtual Flow execute(Warp& warp, LaneMask lanes) const = 0;
};

// Where an instruction came from and which registers it uses. Checks and reports need this;
// plain execution does not.
struct Origin {
  int line = 0;
  std::string_view text;
  std::string_view opcode;  // with its modifiers
  std::vector<uint32_t> reads;
  std::vector<uint32_t> writes;
  bool is_copy = false;          // a move between registers, which ptxas removes
  Predicate verdict = kDiscard;  // where a wait or a barrier's vote puts its answer
};

struct Instruction {
  std::unique_ptr<Operation> operation;
  Predicate guard;
  uint32_t target = 0;  // of kJump
};

struct Constant {
  Register where;
  uint64_t value = 0;
};

// A read-only register such as %tid.x, filled when a warp starts.
struct SpecialRegister {
  using Read = uint32_t (*)(const Warp& warp, int lane, int axis);
  Register where;
  Read read = nullptr;
  int axis = 0;
};

struct Parameter {
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

// The card keeps the first kilobyte of each block's shared memory for itself.
constexpr uint32_t kReservedSharedBytes = 1024;

struct Program {
  std::string name;
  std::string symbol;  // mangled
  std::vector<Instruction> instructions;
  std::vector<Origin> origins;  // by instruction
  std::vector<Constant> constants;
  std::vector<SpecialRegister> special_registers;
  std::vector<Parameter> parameters;
  uint32_t parameter_bytes = 0;
  uint32_t slots = kDiscardSlots;
  uint32_t predicates = kFixedPredicates;
  uint32_t local_bytes = 0;          // per thread
  uint32_t static_shared_bytes = 0;  // with the padding before the dynamic part
};

}  // namespace takt::emulator
