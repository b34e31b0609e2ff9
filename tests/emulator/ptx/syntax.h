#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

// The syntax tree of a PTX module. Every view points into the module's text.
namespace takt::emulator::ptx {

struct Operand {
  enum class Kind : uint8_t {
    kName,     // name, !name or name+value
    kInteger,  // value
    kFloat32,  // value holds the bits
    kFloat64,
    kList,     // {elements} or (elements)
    kPair,     // elements[0]|elements[1]
    kAddress,  // [elements[0]], or [elements[0], elements[1]] for a tensor and its coordinates
  };
  Kind kind = Kind::kName;
  bool negated = false;
  std::string_view name;
  int64_t value = 0;
  std::vector<Operand> elements;
};

struct Variable {
  std::string_view space;  // without the dot: reg, shared, local, param, global or const
  std::string_view type;
  std::string_view name;
  uint32_t alignment = 0;  // 0: that of the type
  uint64_t elements = 1;   // 0: an array of unstated size
  bool numbered = false;   // name<N> declares name0 to name(N-1)
  std::string_view initializer;
};

struct Statement {
  enum class Kind : uint8_t { kInstruction, kLabel, kVariable, kBlock };
  Kind kind = Kind::kInstruction;
  int line = 0;
  std::string_view text;
  std::string_view name;  // the opcode with its modifiers, or the label
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  Variable variable;
  std::vector<Statement> body;
};

struct Function {
  std::string_view name;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::map<std::string_view, std::vector<uint32_t>> directives;  // ".maxntid" and the like
  std::vector<Statement> body;
};

struct Module {
  std::map<std::string_view, Variable> variables;
  std::map<std::string_view, Function> functions;  // those with a body
};

Module parse_module(std::string_view text);

// The values of a variable's initializer, with nested braces flattened.
std::vector<Operand> parse_initializer(std::string_view text);

}  // namespace takt::emulator::ptx
