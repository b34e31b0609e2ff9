#include <algorithm>
#include <string>

#include "builtins.h"
#include "expression_parser.h"
#include "syntax.h"
#include "takt/core/quote.h"
#include "takt/text/utf8.h"

namespace takt::jinja {
namespace {

// Notes which of its special variables a macro reads, somewhere in `part`.
void note_special_variables(const Node& part, Node& macro) {
  if (part.op == Op::kName) {
    macro.takes_varargs |= part.value.view() == "varargs";
    macro.takes_kwargs |= part.value.view() == "kwargs";
    macro.takes_caller |= part.value.view() == "caller";
  }
  for (const Node& child : part.children) note_special_variables(child, macro);
}

// As in Jinja, an unknown filter or test under a condition is an error only once it is reached.
// Published templates rely on that for filters that some other server adds.
void check_builtins(const Node& node) {
  if (node.op == Op::kIf || node.op == Op::kConditional) return;
  try {
    if (node.op == Op::kFilter) filter_named(node.value.view());
    if (node.op == Op::kTest) test_named(node.value.view());
  } catch (const Error& error) {
    fail(error.message, node.line);
  }
  for (const Node& child : node.children) check_builtins(child);
}

class StatementParser : private ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  Node whole() { return statements({}); }

 private:
  // Reads up to one of the tags `ends`, and leaves the cursor on its name.
  Node statements(std::initializer_list<std::string_view> ends) {
    const Level level(*this);
    Node result = node(Op::kBody);
    while (peek().type != Token::Type::kEnd) {
      if (peek().type == Token::Type::kData) {
        adopt(result, tree(Op::kPrint, {}, node(Op::kLiteral, take().value)));
      } else if (accept("{{")) {
        adopt(result, tree(Op::kPrint, {}, tuple()));
        expect("}}");
      } else {
        expect("{%");
        if (at_any(ends)) return result;
        adopt(result, statement());
        expect("%}");
      }
    }
    if (ends.size() != 0) fail_expected(quote(*std::prev(ends.end())));
    return result;
  }

  // The same, from the end of the tag that opens it.
  Node body(std::initializer_list<std::string_view> ends) {
    accept(":");
    expect("%}");
    return statements(ends);
  }

  Node closed_body(std::string_view end) {
    Node result = body({end});
    take();
    return result;
  }

  // A body whose output becomes a value, which no loop control may leave.
  Node sealed_body(std::string_view end) {
    const bool outer = std::exchange(in_loop_, false);
    Node result = closed_body(end);
    in_loop_ = outer;
    return result;
  }

  Node statement() {
    const int line = peek().line;
    const Value name = expect_name();
    const std::string_view tag = name.view();
    if (tag == "if") return if_statement();
    if (tag == "for") return for_statement();
    if (tag == "set") return set_statement();
    if (tag == "with") return with_statement();
    if (tag == "macro") return macro_statement();
    if (tag == "call") return call_statement();
    if (tag == "filter") return tree(Op::kPrint, {}, filtered_block("endfilter", true));
    // transformers marks the assistant's text with this, for training.
    if (tag == "generation") return tree(Op::kWith, {}, sealed_body("endgeneration"));
    if (tag != "break" && tag != "continue") fail("unknown or misplaced tag " + quote(tag), line);
    if (!in_loop_) fail(quote(tag) + " outside a loop", line);
    return node(tag == "break" ? Op::kBreak : Op::kContinue);
  }

  Node if_statement() {
    Node result = node(Op::kIf);
    do {
      adopt(result, tuple(false));
      adopt(result, body({"elif", "else", "endif"}));
    } while (accept("elif"));
    if (accept("else")) adopt(result, body({"endif"}));
    expect("endif");
    return result;
  }

  Node for_statement() {
    Node result = tree(Op::kFor, {}, target());
    expect("in");
    adopt(result, tuple(false));
    adopt(result, accept("if") ? expression() : Node());
    const bool outer = std::exchange(in_loop_, true);
    adopt(result, body({"else", "endfor"}));
    in_loop_ = outer;
    adopt(result, accept("else") ? body({"endfor"}) : Node());
    expect("endfor");
    return result;
  }

  // A name, namespace.name, or a tuple of targets.
  Node target() {
    Node first = single_target();
    if (!at(",")) return first;
    Node result = tree(Op::kTuple, {}, std::move(first));
    while (accept(",") && !at_any({")", "in", "="})) adopt(result, single_target());
    return result;
  }

  Node single_target() {
    const Level level(*this);
    if (accept("(")) {
      Node inner = target();
      expect(")");
      return inner;
    }
    Node name = node(Op::kName, expect_name());
    if (accept(".")) return tree(Op::kAttribute, expect_name(), std::move(name));
    return name;
  }

  Node set_statement() {
    Node result = tree(Op::kSet, {}, target());
    adopt(result, accept("=") ? tuple() : filtered_block("endset", false));
    return result;
  }

  // Filters, then the body that is their input.
  Node filtered_block(std::string_view end, bool starts_with_name) {
    std::vector<Node> filters;
    while (std::exchange(starts_with_name, false) || accept("|")) filters.push_back(filter({}));
    Node result = tree(Op::kCapture, {}, sealed_body(end));
    for (Node& next : filters) {
      adopt(next, std::move(result));
      next.children.front() = std::move(next.children.back());
      next.children.pop_back();
      result = std::move(next);
    }
    return result;
  }

  Node with_statement() {
    std::vector<Node> bindings;
    while (!at("%}")) {
      if (!bindings.empty()) expect(",");
      bindings.push_back(single_target());
      expect("=");
      bindings.push_back(expression());
    }
    Node result = tree(Op::kWith, {}, closed_body("endwith"));
    for (Node& part : bindings) adopt(result, std::move(part));
    return result;
  }

  // After the opening bracket.
  std::vector<Node> parameters() {
    std::vector<Node> result;
    while (has_item(")", result.empty())) {
      result.push_back(node(Op::kKeyword, expect_name()));
      adopt(result.back(), accept("=") ? expression() : Node());
    }
    return result;
  }

  Node macro(const Value& name, std::vector<Node> signature, std::string_view end) {
    Node result = tree(Op::kMacro, name, sealed_body(end));
    note_special_variables(result[0], result);
    for (Node& parameter : signature) {
      if (parameter.value.view() == "varargs") result.takes_varargs = false;
      if (parameter.value.view() == "kwargs") result.takes_kwargs = false;
      if (parameter.value.view() == "caller") result.takes_caller = false;
      adopt(result, std::move(parameter));
    }
    return result;
  }

  Node macro_statement() {
    const Value name = expect_name();
    Node result = tree(Op::kSet, {}, node(Op::kName, name));
    expect("(");
    adopt(result, macro(name, parameters(), "endmacro"));
    return result;
  }

  // The body is a macro, passed as the argument `caller`.
  Node call_statement() {
    std::vector<Node> signature = accept("(") ? parameters() : std::vector<Node>();
    Node call = expression();
    if (call.op != Op::kCall) fail("expected a call", call.line);
    const Value name = Value::string("caller");
    adopt(call, tree(Op::kKeyword, name, macro(name, std::move(signature), "endcall")));
    return tree(Op::kPrint, {}, std::move(call));
  }

  bool in_loop_ = false;
};

}  // namespace

Node parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    fail("larger than " + std::to_string(kMaxSourceBytes >> 20) + " MiB");
  }
  if (!is_valid_utf8(source)) fail("not valid UTF-8");
  Node root = StatementParser(lex(source)).whole();
  check_builtins(root);
  return root;
}

}  // namespace takt::jinja
