#include "isa/symbols.h"

#include <algorithm>

#include "fault.h"
#include "isa/special_registers.h"

namespace takt::emulator {
namespace {

Type type_of(const ptx::Variable& variable) {
  const std::optional<Type> type = Type::parse(variable.type);
  if (!type) unsupported("variables of type .", variable.type);
  return *type;
}

// Appends a variable to a region that is `used` bytes long, and returns its offset.
uint32_t append_to(uint32_t& used, const ptx::Variable& variable) {
  const auto offset = static_cast<uint32_t>(round_up(used, alignment_of(variable)));
  used = offset + static_cast<uint32_t>(bytes_of(variable));
  return offset;
}

}  // namespace

uint64_t bytes_of(const ptx::Variable& variable) {
  return variable.elements * type_of(variable).bytes();
}

uint32_t alignment_of(const ptx::Variable& variable) {
  return std::max(variable.alignment, type_of(variable).bytes());
}

Symbols::Symbols(const ptx::Module& module, GlobalResolver resolve_global, Program& program)
    : module_(&module), resolve_global_(std::move(resolve_global)), program_(&program) {
  open_scope();
}

Placement Symbols::place(const ptx::Variable& variable) {
  if (variable.space == "global" || variable.space == "const") {
    return {Space::kGlobal, resolve_global_(variable)};
  }
  // The .param variables of a call are private to the thread, like .local ones.
  if (variable.space != "shared")
    return {Space::kLocal, append_to(program_->local_bytes, variable)};
  if (variable.elements == 0) {
    dynamic_shared_alignment_ = std::max(dynamic_shared_alignment_, alignment_of(variable));
    return {Space::kShared, kReservedSharedBytes, true};
  }
  const auto [found, is_new] = shared_variables_.try_emplace(&variable);
  if (is_new) {
    found->second = {Space::kShared,
                     kReservedSharedBytes + append_to(program_->static_shared_bytes, variable)};
  }
  return found->second;
}

void Symbols::declare(const ptx::Variable& variable) {
  if (variable.space == "reg") {
    scopes_.back().declared_registers[variable.name] = &variable;
  } else {
    bind(variable.name, place(variable));
  }
}

void Symbols::declare_kernel_parameter(const ptx::Variable& variable) {
  const uint32_t offset = append_to(program_->parameter_bytes, variable);
  program_->parameters.push_back({offset, program_->parameter_bytes - offset});
  bind(variable.name, {Space::kParameter, offset});
}

void Symbols::bind(std::string_view name, Placement placement) {
  scopes_.back().variables[name] = placement;
}

void Symbols::bind_label(std::string_view name, uint32_t label) {
  scopes_.back().labels[name] = label;
}

std::optional<Symbols::Assignment> Symbols::assign(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  for (size_t depth = scopes_.size(); depth-- > 0;) {
    Scope& scope = scopes_[depth];
    auto declared = scope.declared_registers.find(name);
    if (declared == scope.declared_registers.end()) {
      declared = scope.declared_registers.find(stem);
      if (declared == scope.declared_registers.end() || !declared->second->numbered) continue;
    }
    const Type type = type_of(*declared->second);
    const auto [found, is_new] = scope.assigned.try_emplace(name);
    if (is_new) {
      found->second =
          type.is_predicate() ? new_predicate().index : new_register(type.bits > 32).slot;
    }
    return Assignment{type, found->second};
  }
  return std::nullopt;
}

std::optional<Register> Symbols::find_register(std::string_view name) {
  if (const std::optional<Assignment> found = assign(name)) {
    if (found->type.is_predicate()) unsupported("predicate ", name, " used as a value");
    return Register{found->index, found->type.bits > 32};
  }
  if (const auto known = special_registers_.find(name); known != special_registers_.end()) {
    return known->second;
  }
  std::optional<SpecialRegister> special = find_special_register(name);
  if (!special) return std::nullopt;
  special->where = special_registers_[name] = new_register(false);
  program_->special_registers.push_back(*special);
  return special->where;
}

bool Symbols::is_predicate(std::string_view name) {
  const std::optional<Assignment> found = assign(name);
  return found && found->type.is_predicate();
}

Predicate Symbols::predicate(std::string_view name) {
  const std::optional<Assignment> found = assign(name);
  if (!found || !found->type.is_predicate()) unsupported(name, " is not a predicate");
  return {found->index};
}

std::optional<Placement> Symbols::find_variable(std::string_view name) {
  for (size_t depth = scopes_.size(); depth-- > 0;) {
    const auto found = scopes_[depth].variables.find(name);
    if (found != scopes_[depth].variables.end()) return found->second;
  }
  const auto found = module_->variables.find(name);
  if (found == module_->variables.end()) return std::nullopt;
  return place(found->second);
}

uint32_t Symbols::label(std::string_view name) const {
  for (size_t depth = scopes_.size(); depth-- > 0;) {
    const auto found = scopes_[depth].labels.find(name);
    if (found != scopes_[depth].labels.end()) return found->second;
  }
  unsupported("unknown label ", name);
}

Register Symbols::new_register(bool wide) {
  const Register fresh{program_->slots, wide};
  program_->slots += wide ? 2 : 1;
  return fresh;
}

Register Symbols::constant(uint64_t value, bool wide) {
  const auto [found, is_new] = constants_.try_emplace({value, wide});
  if (is_new) {
    found->second = new_register(wide);
    program_->constants.push_back({found->second, value});
  }
  return found->second;
}

Register Symbols::address_constant(const Placement& placement, int64_t offset, bool wide) {
  const uint64_t address = placement.address + static_cast<uint64_t>(offset);
  if (!placement.in_dynamic_shared) return constant(address, wide);
  dynamic_shared_constants_.push_back(program_->constants.size());
  return program_->constants.emplace_back(Constant{new_register(wide), address}).where;
}

void Symbols::finish() {
  uint32_t& start = program_->static_shared_bytes;
  start = static_cast<uint32_t>(round_up(start, dynamic_shared_alignment_));
  for (const size_t index : dynamic_shared_constants_) program_->constants[index].value += start;
}

}  // namespace takt::emulator
