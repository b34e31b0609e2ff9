#include "expression_parser.h"

#include <algorithm>
#include <string>

#include "takt/core/quote.h"

namespace takt::jinja {
namespace {

constexpr int kTightest = 3;

// Jinja's order: ~ binds tighter than +, and ** groups from the left.
int precedence_of(const Token& token) {
  const std::string& sign = token.spelling;
  if (sign == "+" || sign == "-") return 0;
  if (sign == "~") return 1;
  if (sign == "*" || sign == "/" || sign == "//" || sign == "%") return 2;
  return sign == "**" ? kTightest : -1;
}

}  // namespace

ExpressionParser::Level::Level(ExpressionParser& parser) : parser_(parser) {
  if (parser.nesting_ == kMaxSourceNesting) {
    fail("nested more than " + std::to_string(kMaxSourceNesting) + " deep", parser.peek().line);
  }
  ++parser.nesting_;
}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() {
  const Token& token = peek();
  ++next_;
  return token;
}

bool ExpressionParser::at(std::string_view spelling, size_t ahead) const {
  return peek(ahead).spelling == spelling;
}

bool ExpressionParser::at_any(std::initializer_list<std::string_view> spellings) const {
  return std::find(spellings.begin(), spellings.end(), peek().spelling) != spellings.end();
}

bool ExpressionParser::accept(std::string_view spelling) {
  if (!at(spelling)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view spelling) {
  if (!accept(spelling)) fail_expected(quote(spelling));
}

Value ExpressionParser::expect_name() {
  if (peek().type != Token::Type::kWord) fail_expected("a name");
  return Value::string(take().spelling);
}

void ExpressionParser::fail_expected(std::string_view expected) const {
  const Token& token = peek();
  const std::string found = token.type == Token::Type::kEnd ? "the end of the template"
                            : token.spelling.empty()        ? "a literal"
                                                            : quote(token.spelling);
  fail("expected " + std::string(expected) + ", got " + found, token.line);
}

bool ExpressionParser::has_item(std::string_view closing, bool first) {
  if (!first && !at(closing)) expect(",");
  return !accept(closing);
}

Node ExpressionParser::node(Op op, Value value) const {
  const Token& last_read = tokens_[std::clamp<size_t>(next_, 1, tokens_.size()) - 1];
  return {.op = op, .line = last_read.line, .value = std::move(value)};
}

void ExpressionParser::adopt(Node& parent, Node child) {
  if (child.height == kMaxTreeHeight) {
    fail("more than " + std::to_string(kMaxTreeHeight) + " operations deep", parent.line);
  }
  parent.height = std::max(parent.height, child.height + 1);
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::expression() {
  const Level level(*this);
  Node result = disjunction();
  while (accept("if")) {
    result = tree(Op::kConditional, {}, std::move(result));
    adopt(result, disjunction());
    adopt(result, accept("else") ? expression() : Node());
  }
  return result;
}

Node ExpressionParser::tuple(bool conditional) {
  Node first = conditional ? expression() : disjunction();
  if (!at(",")) return first;
  Node result = tree(Op::kTuple, {}, std::move(first));
  while (accept(",") && !at_any({")", "}}", "%}"})) {
    adopt(result, conditional ? expression() : disjunction());
  }
  return result;
}

Node ExpressionParser::disjunction() {
  Node result = conjunction();
  while (accept("or")) {
    result = tree(Op::kOr, {}, std::move(result));
    adopt(result, conjunction());
  }
  return result;
}

Node ExpressionParser::conjunction() {
  Node result = negation();
  while (accept("and")) {
    result = tree(Op::kAnd, {}, std::move(result));
    adopt(result, negation());
  }
  return result;
}

Node ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Level level(*this);
  return tree(Op::kNot, {}, negation());
}

Node ExpressionParser::comparison() {
  const auto at_operator = [&] {
    return at_any({"==", "!=", "<", "<=", ">", ">=", "in"}) || (at("not") && at("in", 1));
  };
  Node first = arithmetic(0);
  if (!at_operator()) return first;
  Node result = tree(Op::kCompare, {}, std::move(first));
  while (at_operator()) {
    std::string sign = take().spelling;
    if (sign == "not") sign += " " + take().spelling;
    adopt(result, tree(Op::kOperand, Value::string(sign), arithmetic(0)));
  }
  return result;
}

Node ExpressionParser::arithmetic(int precedence) {
  if (precedence > kTightest) return filters_and_tests(signed_operand());
  Node result = arithmetic(precedence + 1);
  while (precedence_of(peek()) == precedence) {
    const Value sign = Value::string(take().spelling);
    result = tree(Op::kBinary, sign, std::move(result));
    adopt(result, arithmetic(precedence + 1));
  }
  return result;
}

Node ExpressionParser::signed_operand() {
  if (!at_any({"-", "+"})) return postfix(primary());
  const Level level(*this);
  const Value sign = Value::string(take().spelling);
  return tree(Op::kUnary, sign, signed_operand());
}

Node ExpressionParser::filters_and_tests(Node input) {
  while (at_any({"|", "is"})) {
    input = take().spelling == "|" ? filter(std::move(input)) : test(std::move(input));
  }
  return input;
}

Node ExpressionParser::filter(Node input) {
  Node result = tree(Op::kFilter, expect_name(), std::move(input));
  if (accept("(")) arguments(result);
  return result;
}

Node ExpressionParser::test(Node input) {
  const bool negated = accept("not");
  Node result = tree(Op::kTest, expect_name(), std::move(input));
  const Token::Type next = peek().type;
  if (accept("(")) {
    arguments(result);
  } else if (next == Token::Type::kLiteral || at_any({"[", "{"}) ||
             (next == Token::Type::kWord && !at_any({"else", "or", "and"}))) {
    adopt(result, postfix(primary()));
  }
  if (negated) return tree(Op::kNot, {}, std::move(result));
  return result;
}

Node ExpressionParser::postfix(Node object) {
  while (true) {
    if (accept("[")) {
      object = subscript(std::move(object));
    } else if (accept("(")) {
      object = tree(Op::kCall, {}, std::move(object));
      arguments(object);
    } else if (!accept(".")) {
      return object;
    } else if (peek().value.is(Kind::kInt)) {
      object = tree(Op::kItem, {}, std::move(object), literal());
    } else {
      object = tree(Op::kAttribute, expect_name(), std::move(object));
    }
  }
}

Node ExpressionParser::subscript(Node object) {
  const auto bound = [&] { return at_any({":", "]"}) ? Node() : expression(); };
  Node result = tree(Op::kItem, {}, std::move(object));
  adopt(result, at(":") ? Node() : expression());
  if (accept(":")) {
    result.op = Op::kSlice;
    adopt(result, bound());
    adopt(result, accept(":") ? bound() : Node());
  }
  expect("]");
  return result;
}

Node ExpressionParser::primary() {
  if (accept("true") || accept("True")) return node(Op::kLiteral, true);
  if (accept("false") || accept("False")) return node(Op::kLiteral, false);
  if (accept("none") || accept("None")) return node(Op::kLiteral, Value::none());
  if (peek().type == Token::Type::kWord) return node(Op::kName, expect_name());
  if (peek().type == Token::Type::kLiteral) return literal();
  if (accept("(")) {
    Node inner = at(")") ? node(Op::kTuple) : tuple();
    expect(")");
    return inner;
  }
  if (!at_any({"[", "{"})) fail_expected("an expression");
  const bool list = take().spelling == "[";
  Node result = node(list ? Op::kList : Op::kDict);
  while (has_item(list ? "]" : "}", result.children.empty())) {
    adopt(result, expression());
    if (list) continue;
    expect(":");
    adopt(result, expression());
  }
  return result;
}

Node ExpressionParser::literal() {
  if (!peek().value.is(Kind::kString)) return node(Op::kLiteral, take().value);
  Text joined;  // strings side by side are one
  while (peek().value.is(Kind::kString)) joined.append(take().value.text());
  return node(Op::kLiteral, std::move(joined));
}

void ExpressionParser::arguments(Node& call) {
  for (bool first = true; has_item(")", first); first = false) {
    const bool keyword = peek().type == Token::Type::kWord && at("=", 1);
    if (!keyword && !at_any({"*", "**"})) {
      adopt(call, expression());
      continue;
    }
    const Value name = Value::string(take().spelling);
    if (keyword) take();
    adopt(call, tree(keyword ? Op::kKeyword : Op::kStar, name, expression()));
  }
}

}  // namespace takt::jinja
