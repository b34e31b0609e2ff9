#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <utility>

#include "fault.h"
#include "ptx/lexer.h"
#include "ptx/syntax.h"

namespace takt::emulator::ptx {
namespace {

using Kind = Operand::Kind;

bool is_one_of(std::string_view token, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, token) != words.end();
}

bool is_space(std::string_view token) {
  token = token.substr(0, token.find('.', 1));  // inline assembly may write .reg.b32
  return is_one_of(token, {".reg", ".shared", ".local", ".param", ".global", ".const"});
}

bool is_number(std::string_view token) {
  return !token.empty() && std::isdigit(static_cast<unsigned char>(token[0])) != 0;
}

template <class T, class... Base>
T read_digits(std::string_view digits, Base... base) {
  T value{};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base...);
  if (error != std::errc{} || end != digits.end()) unsupported("bad PTX number '", digits, "'");
  return value;
}

Operand parse_number(std::string_view token) {
  const auto number = [](Kind kind, std::string_view digits, int base) {
    return Operand{.kind = kind,
                   .value = static_cast<int64_t>(read_digits<uint64_t>(digits, base))};
  };
  if (token.ends_with('U')) token.remove_suffix(1);
  const std::string_view prefix = token.substr(0, 2);
  if (is_one_of(prefix, {"0f", "0F"})) return number(Kind::kFloat32, token.substr(2), 16);
  if (is_one_of(prefix, {"0d", "0D"})) return number(Kind::kFloat64, token.substr(2), 16);
  if (is_one_of(prefix, {"0x", "0X"})) return number(Kind::kInteger, token.substr(2), 16);
  if (is_one_of(prefix, {"0b", "0B"})) return number(Kind::kInteger, token.substr(2), 2);
  if (token.find('.') != std::string_view::npos) {
    return {.kind = Kind::kFloat64, .value = std::bit_cast<int64_t>(read_digits<double>(token))};
  }
  return number(Kind::kInteger, token, token.starts_with('0') ? 8 : 10);
}

Operand parse_signed_number(Lexer& lexer) {
  const bool negative = lexer.accept("-");
  Operand number = parse_number(lexer.next());
  if (!negative) return number;
  if (number.kind == Kind::kInteger) number.value = -number.value;
  if (number.kind == Kind::kFloat32) number.value ^= int64_t{1} << 31;
  if (number.kind == Kind::kFloat64) number.value ^= INT64_MIN;
  return number;
}

uint32_t parse_count(Lexer& lexer) {
  return static_cast<uint32_t>(parse_number(lexer.next()).value);
}

Operand parse_scalar(Lexer& lexer) {
  Operand operand;
  if (lexer.peek() == "-" || is_number(lexer.peek())) {
    operand = parse_signed_number(lexer);
  } else {
    operand.negated = lexer.accept("!");
    operand.name = lexer.next();
  }
  while (lexer.accept("+") || lexer.peek() == "-")
    operand.value += parse_signed_number(lexer).value;
  return operand;
}

Operand parse_operand(Lexer& lexer);

std::vector<Operand> parse_operands(Lexer& lexer, std::string_view closer) {
  std::vector<Operand> operands;
  if (lexer.peek() == closer) return operands;
  operands.push_back(parse_operand(lexer));
  while (lexer.accept(",")) operands.push_back(parse_operand(lexer));
  return operands;
}

Operand parse_group(Lexer& lexer, Kind kind, std::string_view closer) {
  Operand group{.kind = kind, .elements = parse_operands(lexer, closer)};
  lexer.expect(closer);
  return group;
}

Operand parse_operand(Lexer& lexer) {
  if (lexer.accept("{")) return parse_group(lexer, Kind::kList, "}");
  if (lexer.accept("(")) return parse_group(lexer, Kind::kList, ")");
  if (lexer.accept("[")) return parse_group(lexer, Kind::kAddress, "]");
  Operand first = parse_scalar(lexer);
  if (!lexer.accept("|")) return first;
  return {.kind = Kind::kPair, .elements = {std::move(first), parse_scalar(lexer)}};
}

// The part of a declaration before the name, such as ".shared .align 16 .b8".
Variable parse_qualifiers(Lexer& lexer) {
  Variable variable;
  bool pointer = false;  // what follows .ptr describes the target, not the variable
  while (lexer.peek().starts_with('.')) {
    for (std::string_view rest = lexer.next(); !rest.empty();) {
      const std::string_view word = rest.substr(1, rest.find('.', 1) - 1);
      rest.remove_prefix(word.size() + 1);
      pointer = pointer || word == "ptr";
      if (word == "align") {
        const uint32_t alignment = parse_count(lexer);
        if (!pointer) variable.alignment = alignment;
      } else if (word == "v2" || word == "v4") {
        variable.elements = word == "v2" ? 2 : 4;
      } else if (!pointer) {
        (variable.space.empty() ? variable.space : variable.type) = word;
      }
    }
  }
  return variable;
}

Variable parse_declarator(Lexer& lexer, Variable variable) {
  variable.name = lexer.next();
  if (lexer.accept("<")) {
    variable.numbered = true;
    lexer.next();
    lexer.expect(">");
  }
  while (lexer.accept("[")) {
    variable.elements *= lexer.peek() == "]" ? 0 : parse_count(lexer);
    lexer.expect("]");
  }
  if (lexer.accept("=")) {
    const char* begin = lexer.peek().begin();
    lexer.skip_to(";");
    variable.initializer = {begin, lexer.peek().begin()};
  }
  return variable;
}

std::vector<Variable> parse_declaration(Lexer& lexer) {
  const Variable qualifiers = parse_qualifiers(lexer);
  std::vector<Variable> variables = {parse_declarator(lexer, qualifiers)};
  while (lexer.accept(",")) variables.push_back(parse_declarator(lexer, qualifiers));
  lexer.expect(";");
  return variables;
}

std::vector<Variable> parse_parameters(Lexer& lexer) {
  std::vector<Variable> parameters;
  if (!lexer.accept("(")) return parameters;
  while (!lexer.accept(")")) {
    parameters.push_back(parse_declarator(lexer, parse_qualifiers(lexer)));
    lexer.accept(",");
  }
  return parameters;
}

Statement parse_label_or_instruction(Lexer& lexer) {
  Statement statement{.line = lexer.line()};
  const char* begin = lexer.peek().begin();
  if (lexer.accept("@")) statement.guard = parse_scalar(lexer);
  statement.name = lexer.next();
  if (lexer.accept(":")) {
    statement.kind = Statement::Kind::kLabel;
    return statement;
  }
  statement.operands = parse_operands(lexer, ";");
  statement.text = {begin, lexer.peek().begin()};
  lexer.expect(";");
  return statement;
}

// The opening brace has been read.
std::vector<Statement> parse_block(Lexer& lexer) {
  std::vector<Statement> body;
  while (!lexer.accept("}")) {
    if (lexer.accept(";")) continue;
    if (lexer.accept("{")) {
      body.push_back({.kind = Statement::Kind::kBlock, .body = parse_block(lexer)});
    } else if (lexer.peek() == ".loc") {
      lexer.skip_line();
    } else if (is_one_of(lexer.peek(), {".pragma", ".callprototype"})) {
      lexer.skip_to(";");
    } else if (is_space(lexer.peek())) {
      for (const Variable& variable : parse_declaration(lexer)) {
        body.push_back({.kind = Statement::Kind::kVariable, .variable = variable});
      }
    } else {
      body.push_back(parse_label_or_instruction(lexer));
    }
  }
  return body;
}

void parse_function(Lexer& lexer, Module& module) {
  Function function;
  function.results = parse_parameters(lexer);
  function.name = lexer.next();
  function.parameters = parse_parameters(lexer);
  while (lexer.peek().starts_with('.')) {
    std::vector<uint32_t>& values = function.directives[lexer.next()];
    while (is_number(lexer.peek())) {
      values.push_back(parse_count(lexer));
      lexer.accept(",");
    }
  }
  if (lexer.accept(";")) return;
  lexer.expect("{");
  function.body = parse_block(lexer);
  const std::string_view name = function.name;
  module.functions[name] = std::move(function);
}

void flatten(const Operand& operand, std::vector<Operand>& out) {
  if (operand.kind != Kind::kList) out.push_back(operand);
  for (const Operand& element : operand.elements) flatten(element, out);
}

}  // namespace

Module parse_module(std::string_view text) {
  Module module;
  Lexer lexer(text);
  while (!lexer.peek().empty()) {
    if (is_one_of(lexer.peek(), {".version", ".target", ".address_size", ".file"})) {
      lexer.skip_line();
    } else if (is_one_of(lexer.peek(), {".visible", ".extern", ".weak", ".common"})) {
      lexer.next();
    } else if (lexer.accept(".entry") || lexer.accept(".func")) {
      parse_function(lexer, module);
    } else if (lexer.accept(".section")) {
      lexer.skip_to("}");
      lexer.next();
    } else if (is_space(lexer.peek())) {
      for (const Variable& variable : parse_declaration(lexer)) {
        module.variables[variable.name] = variable;
      }
    } else {
      unsupported("PTX line ", lexer.line(), ": unknown directive '", lexer.peek(), "'");
    }
  }
  return module;
}

std::vector<Operand> parse_initializer(std::string_view text) {
  std::vector<Operand> values;
  Lexer lexer(text);
  if (!text.empty()) flatten(parse_operand(lexer), values);
  return values;
}

}  // namespace takt::emulator::ptx
