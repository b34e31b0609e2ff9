#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "lexer.h"
#include "syntax.h"

namespace takt::jinja {

// A cursor over tokens that reads Jinja's expressions, by recursive descent.
class ExpressionParser {
 public:
  // One level of nesting in the source.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --parser_.nesting_; }

   private:
    ExpressionParser& parser_;
  };

  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const;
  const Token& take();
  // These match a word or a sign.
  bool at(std::string_view spelling, size_t ahead = 0) const;
  bool at_any(std::initializer_list<std::string_view> spellings) const;
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  Value expect_name();
  [[noreturn]] void fail_expected(std::string_view expected) const;
  // For a list that ends with `closing`: reads the comma before an item, or the end.
  bool has_item(std::string_view closing, bool first);

  Node node(Op op, Value value = {}) const;
  static void adopt(Node& parent, Node child);

  template <typename... Children>
  Node tree(Op op, Value value, Children... children) const {
    Node parent = node(op, std::move(value));
    (adopt(parent, std::move(children)), ...);
    return parent;
  }

  Node expression();
  // One expression, or several with commas. Without `conditional`, it stops before an `if`.
  Node tuple(bool conditional = true);
  // The part after the bar.
  Node filter(Node input);

 private:
  Node disjunction();
  Node conjunction();
  Node negation();
  Node comparison();
  Node arithmetic(int precedence);
  Node signed_operand();
  Node filters_and_tests(Node input);
  Node test(Node input);
  Node postfix(Node object);
  Node subscript(Node object);
  Node primary();
  Node literal();
  void arguments(Node& call);

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int nesting_ = 0;
};

}  // namespace takt::jinja
