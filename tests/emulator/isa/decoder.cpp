#include "isa/decoder.h"

#include <algorithm>

namespace takt::emulator {
namespace {

using Kind = ptx::Operand::Kind;

uint64_t literal_bits(const ptx::Operand& literal, Type type) {
  const auto bits = static_cast<uint64_t>(literal.value);
  if (!type.is_float() || type.is_half()) return bits;
  if (literal.kind == (type.bits == 32 ? Kind::kFloat32 : Kind::kFloat64)) return bits;
  auto value = static_cast<double>(literal.value);
  if (literal.kind == Kind::kFloat32) value = std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (literal.kind == Kind::kFloat64) value = std::bit_cast<double>(bits);
  if (type.bits == 64) return std::bit_cast<uint64_t>(value);
  return std::bit_cast<uint32_t>(static_cast<float>(value));
}

Register checked(Register found, std::string_view name, Type type) {
  const bool wide = type.bits == 64;
  if (found.wide != wide && (wide || !type.any_width)) unsupported("the width of ", name);
  return found;
}

}  // namespace

Decoder::Decoder(const ptx::Statement& statement, Symbols& symbols, Program& program)
    : statement_(&statement),
      symbols_(&symbols),
      program_(&program),
      opcode_(statement.name.substr(0, statement.name.find('.', 1))),
      origin_{.line = statement.line, .text = statement.text, .opcode = statement.name} {
  for (std::string_view rest = statement.name.substr(opcode_.size()); !rest.empty();) {
    modifiers_.push_back(rest.substr(1, rest.find('.', 1) - 1));
    rest.remove_prefix(modifiers_.back().size() + 1);
  }
  if (statement.guard) guard_ = predicate(*statement.guard);
}

bool Decoder::has(std::string_view modifier) const {
  return std::ranges::find(modifiers_, modifier) != modifiers_.end();
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

void Decoder::require(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers) {
    if (!take(modifier)) unsupported("the form without .", modifier);
  }
}

std::string_view Decoder::take_one_of(std::initializer_list<std::string_view> modifiers) {
  const auto found = std::ranges::find_first_of(modifiers_, modifiers);
  if (found == modifiers_.end()) return {};
  const std::string_view modifier = *found;
  modifiers_.erase(found);
  return modifier;
}

std::string_view Decoder::take_with_prefix(std::string_view prefix) {
  const auto found = std::ranges::find_if(
      modifiers_, [&](std::string_view modifier) { return modifier.starts_with(prefix); });
  return found == modifiers_.end() ? std::string_view() : take_one_of({*found});
}

Semantics Decoder::take_ordering(Semantics unless_named) {
  Semantics semantics = unless_named;
  const std::string_view order =
      take_one_of({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"});
  if (!order.empty()) {
    const bool is_both = order == "acq_rel" || order == "sc";
    semantics = {order != "weak", is_both || order == "acquire", is_both || order == "release"};
  }
  const std::string_view scope = take_one_of({"cta", "cluster", "gpu", "sys"});
  if (scope == "cta" || scope == "cluster") semantics.scope = Scope::kCluster;
  return semantics;
}

bool Decoder::has_float_type() const {
  return std::ranges::any_of(modifiers_, [](std::string_view modifier) {
    return Type::parse(modifier).value_or(kU32).is_float();
  });
}

Type Decoder::type() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Type> found = Type::parse(modifier)) {
      take(modifier);
      return *found;
    }
  }
  unsupported("this type");
}

Space Decoder::space() {
  const std::string_view name = take_one_of({"global", "const", "local", "param", "param::entry",
                                             "shared", "shared::cta", "shared::cluster"});
  if (name.empty()) return Space::kGeneric;
  if (name == "local") return Space::kLocal;
  if (name == "shared::cluster") return Space::kSharedCluster;
  if (name.starts_with("shared")) return Space::kShared;
  return name.starts_with("param") ? Space::kParameter : Space::kGlobal;
}

const ptx::Operand& Decoder::peek_operand(size_t ahead) const {
  if (next_ + ahead >= statement_->operands.size()) unsupported("the form with so few operands");
  return statement_->operands[next_ + ahead];
}

const ptx::Operand& Decoder::operand() {
  const ptx::Operand& found = peek_operand();
  ++next_;
  return found;
}

Register Decoder::source(const ptx::Operand& operand, Type type) {
  const bool wide = type.bits == 64;
  if (!operand.elements.empty()) unsupported("a compound operand here");
  if (operand.kind != Kind::kName) return symbols_->constant(literal_bits(operand, type), wide);
  if (const std::optional<Register> found = symbols_->find_register(operand.name)) {
    if (operand.value != 0) unsupported("an offset on register ", operand.name);
    origin_.reads.push_back(found->slot);
    return checked(*found, operand.name, type);
  }
  const std::optional<Placement> variable = symbols_->find_variable(operand.name);
  if (!variable) unsupported("the name ", operand.name);
  return symbols_->address_constant(*variable, operand.value, wide);
}

Register Decoder::destination(const ptx::Operand& operand, Type type) {
  if (operand.name == "_") return {0, type.bits == 64};
  const std::optional<Register> found = symbols_->find_register(operand.name);
  if (!found) unsupported("the destination ", operand.name);
  origin_.writes.push_back(found->slot);
  return checked(*found, operand.name, type);
}

std::vector<Register> Decoder::sources(const ptx::Operand& operand, Type type) {
  if (operand.kind != Kind::kList) return {source(operand, type)};
  std::vector<Register> registers;
  for (const ptx::Operand& element : operand.elements) registers.push_back(source(element, type));
  return registers;
}

std::vector<Register> Decoder::destinations(Type type) {
  const ptx::Operand& list = operand();
  if (list.kind != Kind::kList) return {destination(list, type)};
  std::vector<Register> registers;
  for (const ptx::Operand& element : list.elements) registers.push_back(destination(element, type));
  return registers;
}

Predicate Decoder::predicate(const ptx::Operand& operand) {
  if (operand.kind == Kind::kInteger) return operand.value != 0 ? kTrue : kFalse;
  if (operand.name == "_") return kDiscard;
  return {symbols_->predicate(operand.name).index, operand.negated ? kAllLanes : 0};
}

std::pair<Register, Predicate> Decoder::destination_and_predicate(Type type) {
  const ptx::Operand& pair = operand();
  if (pair.kind != Kind::kPair) return {destination(pair, type), kDiscard};
  return {destination(pair.elements[0], type), predicate(pair.elements[1])};
}

int64_t Decoder::immediate() {
  const ptx::Operand& literal = operand();
  if (literal.kind != Kind::kInteger) unsupported("a register in place of an immediate");
  return literal.value;
}

Address Decoder::address(const ptx::Operand& operand, Space space) {
  if (operand.kind != Kind::kAddress || operand.elements.empty()) unsupported("this address");
  const ptx::Operand& base = operand.elements[0];
  if (base.kind == Kind::kInteger) return {symbols_->constant(0, true), base.value, space};
  if (const std::optional<Register> found = symbols_->find_register(base.name)) {
    return {*found, base.value, space};
  }
  const std::optional<Placement> variable = symbols_->find_variable(base.name);
  if (!variable) unsupported("the name ", base.name);
  return {symbols_->address_constant(*variable, 0, true), base.value, variable->space};
}

void Decoder::take_cache_hints() {
  if (take("L2::cache_hint")) source(kU64);
  take_one_of({"ca", "cg", "cs", "lu", "wb", "wt", "nc"});
  take("nc");
  while (!take_with_prefix("L1::").empty() || !take_with_prefix("L2::").empty()) {
  }
}

void Decoder::append(std::unique_ptr<Operation> operation) {
  program_->instructions.push_back({std::move(operation), guard_});
  program_->origins.push_back(origin_);
}

void Decoder::emit_jump(uint32_t label, Predicate guard) {
  emit([](Warp&, LaneMask) { return Flow::kJump; });
  program_->instructions.back().guard = guard;
  program_->instructions.back().target = label;
}

void Decoder::forget_registers() {
  origin_.reads.clear();
  origin_.writes.clear();
}

void Decoder::check_all_taken() const {
  if (!modifiers_.empty()) unsupported("the modifier .", modifiers_.front());
  if (has_operand()) unsupported("the form with so many operands");
}

void emit_scalar(Decoder& decoder, Type out, std::initializer_list<Type> in,
                 std::function<uint64_t(const Scalars&)> function) {
  const Register target = decoder.destination(out);
  std::vector<std::pair<Register, Type>> sources;
  for (const Type type : in) sources.emplace_back(decoder.source(type), type);
  decoder.emit([=, apply = std::move(function)](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      Scalars values{};
      for (size_t i = 0; i < sources.size(); ++i) {
        values[i] = sources[i].second.extend(warp.value(sources[i].first, lane));
      }
      warp.set(target, lane, out.extend(apply(values)));
    });
  });
}

}  // namespace takt::emulator
