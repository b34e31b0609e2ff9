#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "value.h"

namespace takt::jinja {

// Beside each: its value in quotes, then its children.
enum class Op : uint8_t {
  kAbsent,  // stands for an optional child

  kLiteral,      // "value"
  kName,         // "name"
  kList,         // items...
  kTuple,        // items...
  kDict,         // key, value, key, value...
  kAttribute,    // "name" object
  kItem,         // object, key
  kSlice,        // object, start?, stop?, step?
  kCall,         // callee, arguments...
  kFilter,       // "name" input, arguments...
  kTest,         // "name" input, arguments...
  kNot,          // operand
  kUnary,        // "sign" operand
  kBinary,       // "sign" left, right
  kAnd,          // left, right
  kOr,           // left, right
  kCompare,      // first, kOperand...
  kOperand,      // "sign" right
  kConditional,  // then, condition, otherwise?
  kCapture,      // body: what it prints, as a string

  kKeyword,  // "name" value?: an argument or a parameter
  kStar,     // "* or **" value: an argument

  kBody,      // statements...
  kPrint,     // value
  kIf,        // condition, body, condition, body... and the body of an else
  kFor,       // target, items, condition?, body, else?
  kSet,       // target, value
  kWith,      // body, target, value, target, value...
  kMacro,     // "name" body, kKeyword...: an expression, which a kSet binds
  kBreak,     //
  kContinue,  //
};

struct Node {
  Op op = Op::kAbsent;
  // Of a macro: whether its body reads these variables, and so takes the arguments behind them.
  bool takes_varargs = false;
  bool takes_kwargs = false;
  bool takes_caller = false;
  int line = 0;
  int height = 1;
  Value value;
  std::vector<Node> children;

  const Node& operator[](size_t index) const { return children[index]; }
  bool absent() const { return op == Op::kAbsent; }
};

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
// Bounds the recursion of the parser, which takes about twelve frames for each level.
constexpr int kMaxSourceNesting = 100;
// Bounds the recursion over the tree. Each link of a + b + c... adds one.
constexpr int kMaxTreeHeight = 500;

// Gives a kBody, which any number of threads may render at once.
Node parse(std::string_view source);

}  // namespace takt::jinja
