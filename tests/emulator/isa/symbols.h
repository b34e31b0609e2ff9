#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string_view>
#include <unordered_map>

#include "isa/type.h"
#include "machine/address.h"
#include "ptx/syntax.h"

namespace takt::emulator {

// Gives the device address of a module's .global or .const variable.
using GlobalResolver = std::function<uint64_t(const ptx::Variable&)>;

uint64_t bytes_of(const ptx::Variable& variable);
uint32_t alignment_of(const ptx::Variable& variable);

// Where a variable lives.
struct Placement {
  Space space = Space::kGlobal;
  uint64_t address = 0;
  bool in_dynamic_shared = false;  // whose start is known only after all static variables
};

// The names of one kernel, scope by scope. Registers and memory are assigned on first use.
class Symbols {
 public:
  Symbols(const ptx::Module& module, GlobalResolver resolve_global, Program& program);

  void open_scope() { scopes_.emplace_back(); }
  void close_scope() { scopes_.pop_back(); }
  void declare(const ptx::Variable& variable);
  void declare_kernel_parameter(const ptx::Variable& variable);
  void bind(std::string_view name, Placement placement);
  void bind_label(std::string_view name, uint32_t label);

  // Registers include the special ones.
  std::optional<Register> find_register(std::string_view name);
  bool is_predicate(std::string_view name);
  Predicate predicate(std::string_view name);
  std::optional<Placement> find_variable(std::string_view name);
  [[nodiscard]] uint32_t label(std::string_view name) const;

  Register constant(uint64_t value, bool wide);
  Register address_constant(const Placement& placement, int64_t offset, bool wide);
  Register new_register(bool wide);
  Predicate new_predicate() { return {program_->predicates++}; }

  // Places dynamic shared memory.
  void finish();

 private:
  struct Scope {
    std::unordered_map<std::string_view, const ptx::Variable*> declared_registers;
    std::unordered_map<std::string_view, uint32_t> assigned;  // slot or predicate index
    std::unordered_map<std::string_view, Placement> variables;
    std::unordered_map<std::string_view, uint32_t> labels;
  };
  struct Assignment {
    Type type;
    uint32_t index = 0;
  };

  std::optional<Assignment> assign(std::string_view name);
  Placement place(const ptx::Variable& variable);

  const ptx::Module* module_;
  GlobalResolver resolve_global_;
  Program* program_;
  std::deque<Scope> scopes_;
  std::map<std::string_view, Register> special_registers_;
  std::map<const ptx::Variable*, Placement> shared_variables_;
  std::map<std::pair<uint64_t, bool>, Register> constants_;
  std::vector<size_t> dynamic_shared_constants_;
  uint32_t dynamic_shared_alignment_ = 1;
};

}  // namespace takt::emulator
