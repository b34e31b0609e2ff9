#include "isa/kernel.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>

#include "isa/opcodes.h"
#include "isa/system_calls.h"

namespace takt::emulator {
namespace {

using Statements = std::vector<ptx::Statement>;

constexpr std::array kGroups = {decode_data_movement, decode_integer,       decode_bitwise,
                                decode_floating,      decode_comparison,    decode_conversion,
                                decode_atomic,        decode_warp_exchange, decode_synchronisation,
                                decode_mbarrier,      decode_async_copy,    decode_mma,
                                decode_wgmma};

std::string readable_name(std::string_view mangled) {
  constexpr size_t kLongest = 200;
  std::string name(mangled);
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), &std::free);
  if (demangled) name = demangled.get();
  return name.size() > kLongest ? name.substr(0, kLongest) + "..." : name;
}

// Walks the statements and decodes control flow; the groups decode the rest.
class KernelDecoder {
 public:
  KernelDecoder(const ptx::Module& module, const GlobalResolver& resolve_global, Program& program)
      : module_(&module), program_(&program), symbols_(module, resolve_global, program) {}

  void decode(const ptx::Function& kernel) {
    for (const ptx::Variable& parameter : kernel.parameters) {
      symbols_.declare_kernel_parameter(parameter);
    }
    decode_block(kernel.body);
    decode_instruction({.text = "ret", .name = "ret"});
    symbols_.finish();
    for (Instruction& instruction : program_->instructions) {
      instruction.target = label_pcs_[instruction.target];
    }
    std::string report;
    for (const auto& [form, reason] : failures_) report += text("\n  ", form, reason);
    if (!report.empty()) {
      unsupported("kernel ", program_->name, " uses PTX that is not emulated:", report);
    }
  }

 private:
  struct Call {
    const ptx::Function* callee;
    uint32_t return_label;
  };

  uint32_t new_label() {
    label_pcs_.push_back(0);
    return static_cast<uint32_t>(label_pcs_.size() - 1);
  }

  void place_label(uint32_t label) {
    label_pcs_[label] = static_cast<uint32_t>(program_->instructions.size());
  }

  void declare_labels(const Statements& body) {
    for (size_t i = 0; i < body.size(); ++i) {
      if (body[i].kind != ptx::Statement::Kind::kLabel) continue;
      symbols_.bind_label(body[i].name, new_label());
      if (i + 1 < body.size() && body[i + 1].name == ".branchtargets") {
        jump_tables_[body[i].name] = &body[i + 1];
      }
    }
  }

  void decode_block(const Statements& body) {
    symbols_.open_scope();
    declare_labels(body);
    for (const ptx::Statement& statement : body) {
      switch (statement.kind) {
        case ptx::Statement::Kind::kInstruction:
          decode_instruction(statement);
          break;
        case ptx::Statement::Kind::kLabel:
          place_label(symbols_.label(statement.name));
          break;
        case ptx::Statement::Kind::kVariable:
          symbols_.declare(statement.variable);
          break;
        case ptx::Statement::Kind::kBlock:
          decode_block(statement.body);
          break;
      }
    }
    symbols_.close_scope();
  }

  void decode_instruction(const ptx::Statement& statement) {
    if (statement.name == ".branchtargets") return;
    try {
      Decoder decoder(statement, symbols_, *program_);
      const auto decodes = [&](auto group) { return group(decoder); };
      if (!decode_control(decoder) && !std::ranges::any_of(kGroups, decodes)) {
        unsupported("the opcode");
      }
      decoder.check_all_taken();
    } catch (const Fault& fault) {
      failures_.try_emplace(statement.name,
                            text(" (PTX line ", statement.line, "): ", fault.what()));
    }
  }

  bool decode_control(Decoder& decoder) {
    const std::string_view opcode = decoder.opcode();
    if (opcode == "bra") {
      decoder.emit_jump(symbols_.label(decoder.operand().name), decoder.guard());
    } else if (opcode == "brx") {
      decode_jump_table(decoder);
    } else if (opcode == "call") {
      decode_call(decoder);
    } else if (opcode == "ret" && !calls_.empty()) {
      decoder.emit_jump(calls_.back().return_label, decoder.guard());
    } else if (opcode == "ret" || opcode == "exit") {
      decoder.emit([](Warp&, LaneMask) { return Flow::kExit; });
    } else if (opcode == "trap") {
      decoder.emit([](Warp&, LaneMask) { fail(cudaErrorLaunchFailure, "trap"); });
    } else {
      return false;
    }
    decoder.take("uni");
    return true;
  }

  // Becomes a chain of comparisons and jumps.
  void decode_jump_table(Decoder& decoder) {
    decoder.require({"idx"});
    const Register index = decoder.source(kU32);
    const auto table = jump_tables_.find(decoder.operand().name);
    if (table == jump_tables_.end() || decoder.guard().index != kTrue.index)
      unsupported("this form");
    const Predicate chosen = symbols_.new_predicate();
    uint32_t entry = 0;
    for (const ptx::Operand& target : table->second->operands) {
      decoder.emit([=](Warp& warp, LaneMask lanes) {
        for_each_lane(lanes, [&](int lane) {
          warp.write(chosen, warp.value(index, lane) == entry ? kAllLanes : 0, kLaneBit[lane]);
        });
      });
      decoder.emit_jump(symbols_.label(target.name), chosen);
      ++entry;
    }
    decoder.emit([](Warp&, LaneMask) { undefined("the index is outside the jump table"); });
  }

  std::vector<Placement> call_variables(Decoder& decoder) {
    std::vector<Placement> placements;
    if (!decoder.has_operand() || decoder.peek_operand().kind != ptx::Operand::Kind::kList) {
      return placements;
    }
    for (const ptx::Operand& element : decoder.operand().elements) {
      const std::optional<Placement> placement = symbols_.find_variable(element.name);
      if (!placement) unsupported("arguments outside .param variables");
      placements.push_back(*placement);
    }
    return placements;
  }

  // The callee is inlined, and its parameters become other names for the caller's variables.
  void decode_call(Decoder& decoder) {
    const std::vector<Placement> results = call_variables(decoder);
    const std::string_view name = decoder.operand().name;
    const std::vector<Placement> arguments = call_variables(decoder);
    const auto found = module_->functions.find(name);
    if (found == module_->functions.end()) {
      decode_system_call(decoder, name, arguments);
      return;
    }
    const ptx::Function& callee = found->second;
    if (std::ranges::find(calls_, &callee, &Call::callee) != calls_.end()) unsupported("recursion");
    if (results.size() != callee.results.size() || arguments.size() != callee.parameters.size()) {
      unsupported("a call that does not match its callee");
    }
    const uint32_t end = new_label();
    decoder.emit_jump(end, {decoder.guard().index, ~decoder.guard().flip});
    calls_.push_back({&callee, end});
    symbols_.open_scope();
    for (size_t i = 0; i < results.size(); ++i) symbols_.bind(callee.results[i].name, results[i]);
    for (size_t i = 0; i < arguments.size(); ++i) {
      symbols_.bind(callee.parameters[i].name, arguments[i]);
    }
    decode_block(callee.body);
    symbols_.close_scope();
    calls_.pop_back();
    place_label(end);
  }

  const ptx::Module* module_;
  Program* program_;
  Symbols symbols_;
  std::vector<uint32_t> label_pcs_ = {0};  // label 0 is the target of what does not jump
  std::map<std::string_view, const ptx::Statement*> jump_tables_;
  std::vector<Call> calls_;
  std::map<std::string_view, std::string> failures_;  // by opcode with modifiers
};

}  // namespace

Program decode_kernel(const ptx::Module& module, const ptx::Function& kernel,
                      const GlobalResolver& resolve_global) {
  Program program{.name = readable_name(kernel.name), .symbol = std::string(kernel.name)};
  KernelDecoder(module, resolve_global, program).decode(kernel);
  return program;
}

}  // namespace takt::emulator
