#pragma once

#include <initializer_list>
#include <utility>

#include "fault.h"
#include "isa/symbols.h"
#include "watch/watch.h"

namespace takt::emulator {

// The view that an opcode has of one PTX instruction. The opcode takes the modifiers and operands
// it understands and emits operations; anything it leaves makes the instruction unsupported.
class Decoder {
 public:
  Decoder(const ptx::Statement& statement, Symbols& symbols, Program& program);

  [[nodiscard]] std::string_view opcode() const { return opcode_; }
  [[nodiscard]] Symbols& symbols() const { return *symbols_; }

  [[nodiscard]] bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  void require(std::initializer_list<std::string_view> modifiers);
  // The one that was present, or "".
  std::string_view take_one_of(std::initializer_list<std::string_view> modifiers);
  std::string_view take_with_prefix(std::string_view prefix);
  // Memory order and scope. Execution is sequentially consistent, so they decide only what is a
  // race.
  Semantics take_ordering(Semantics unless_named);
  // The first type that is left.
  Type type();
  [[nodiscard]] bool has_float_type() const;
  Space space();

  [[nodiscard]] size_t operands_left() const { return statement_->operands.size() - next_; }
  [[nodiscard]] bool has_operand() const { return operands_left() != 0; }
  [[nodiscard]] const ptx::Operand& peek_operand(size_t ahead = 0) const;
  const ptx::Operand& operand();

  Register source(const ptx::Operand& operand, Type type);
  Register source(Type type) { return source(operand(), type); }
  Register destination(const ptx::Operand& operand, Type type);
  Register destination(Type type) { return destination(operand(), type); }
  // A braced list, or a single operand.
  std::vector<Register> sources(const ptx::Operand& operand, Type type);
  std::vector<Register> sources(Type type) { return sources(operand(), type); }
  std::vector<Register> destinations(Type type);
  Predicate predicate(const ptx::Operand& operand);
  Predicate predicate() { return predicate(operand()); }
  // The predicate in which a wait or a barrier's vote answers.
  Predicate verdict() { return origin_.verdict = predicate(); }
  // "d|p" or "d".
  std::pair<Register, Predicate> destination_and_predicate(Type type);
  int64_t immediate();
  Address address(const ptx::Operand& operand, Space space);
  Address address(Space space) { return address(operand(), space); }
  // Takes .L2::cache_hint with its policy operand, which comes last, and other cache advice.
  void take_cache_hints();

  // `execute` is Flow(Warp&, LaneMask), or returns nothing for Flow::kNext.
  template <class F>
  void emit(F execute) {
    append(std::unique_ptr<Operation>(new Closure<F>(std::move(execute))));
  }
  void emit_jump(uint32_t label, Predicate guard);
  [[nodiscard]] Predicate guard() const { return guard_; }
  void mark_as_copy() { origin_.is_copy = true; }
  // The operation keeps track of wgmma accumulators itself.
  void forget_registers();

  void check_all_taken() const;

 private:
  template <class F>
  class Closure final : public Operation {
   public:
    explicit Closure(F execute) : execute_(std::move(execute)) {}
    Flow execute(Warp& warp, LaneMask lanes) const override {
      if constexpr (std::is_void_v<decltype(execute_(warp, lanes))>) {
        execute_(warp, lanes);
        return Flow::kNext;
      } else {
        return execute_(warp, lanes);
      }
    }

   private:
    F execute_;
  };

  void append(std::unique_ptr<Operation> operation);

  const ptx::Statement* statement_;
  Symbols* symbols_;
  Program* program_;
  std::string_view opcode_;
  std::vector<std::string_view> modifiers_;
  size_t next_ = 0;
  Predicate guard_ = kTrue;
  Origin origin_;
};

// Binds a destination and sources by their C++ types and applies `function` in each lane. It runs
// in inactive lanes too, so that the loop vectorises: it must accept any value.
template <class Out, class... In, class F>
void emit_lanewise(Decoder& decoder, F function) {
  const Register out = decoder.destination(kTypeOf<Out>);
  const std::array<Register, sizeof...(In)> in = {decoder.source(kTypeOf<In>)...};
  [&]<size_t... I>(std::index_sequence<I...>) {
    decoder.emit([=](Warp& warp, LaneMask lanes) {
      Lanes<Stored<Out>> result;
      for (int lane = 0; lane < kWarpSize; ++lane) {
        result[lane] = static_cast<Stored<Out>>(
            function(static_cast<In>(warp.values<Stored<In>>(in[I])[lane])...));
      }
      warp.write(out, result, lanes);
    });
  }(std::index_sequence_for<In...>{});
}

// For rare instructions: one lane at a time, with each source extended to 64 bits by its type.
using Scalars = std::array<uint64_t, 4>;
void emit_scalar(Decoder& decoder, Type out, std::initializer_list<Type> in,
                 std::function<uint64_t(const Scalars&)> function);

// Calls `visit` with a value of the C++ type that matches an integer type of 16 bits or more.
template <class F>
void with_integer_type(Type type, F visit) {
  if (type.is_float() || type.bits < 16) unsupported("this type");
  if (type.bits == 16) return type.is_signed() ? visit(int16_t{}) : visit(uint16_t{});
  if (type.bits == 32) return type.is_signed() ? visit(int32_t{}) : visit(uint32_t{});
  return type.is_signed() ? visit(int64_t{}) : visit(uint64_t{});
}

// For results whose low bits depend on neither the sign nor the high bits of the sources.
template <class F>
void with_word_type(Type type, F visit) {
  return type.bits == 64 ? visit(uint64_t{}) : visit(uint32_t{});
}

// For .aligned instructions, which the whole warp executes together. False means "not yet".
inline bool is_aligned(const Warp& warp, LaneMask lanes) {
  if (lanes != warp.converged) undefined("only part of the warp executes an .aligned instruction");
  return warp.has_gathered();
}

// For matrix instructions, to which each of 32 lanes contributes.
inline bool is_whole_warp(const Warp& warp, LaneMask lanes) {
  if (warp.live != kAllLanes) undefined("a matrix instruction in a warp with exited lanes");
  return is_aligned(warp, lanes);
}

}  // namespace takt::emulator
