#include "interpreter.h"

#include <forward_list>
#include <string>

#include "builtins.h"
#include "operators.h"
#include "print.h"
#include "takt/core/check.h"
#include "takt/core/quote.h"

namespace takt::jinja {

// A macro, a block and each round of a loop have their own, so what they set is gone afterwards.
// The chain of parents follows the source, and is as short as its nesting.
struct Scope {
  std::shared_ptr<Scope> parent;
  Dict variables;
};

struct Closure {
  const Node* macro;
  std::shared_ptr<Scope> scope;
};

namespace {

using ScopePtr = std::shared_ptr<Scope>;

enum class Flow : uint8_t { kNext, kBreak, kContinue };

ScopePtr inner_scope(const ScopePtr& parent) { return share(Scope{parent, {}}); }

Value look_up(const Value& name, const Scope* scope) {
  for (; scope != nullptr; scope = scope->parent.get()) {
    if (const Value* found = scope->variables.find(name)) return *found;
  }
  const Builtin* function = find_function(name.view());
  return function != nullptr ? Value::function(*function) : Value::missing(name);
}

void assign(const Node& target, const Value& value, Scope& scope) {
  if (target.op == Op::kName) return scope.variables.set(target.value, value);
  if (target.op == Op::kAttribute) {
    return look_up(target[0].value, &scope).attributes().set(target.value, value);
  }
  const Value list = value.iterate();
  if (list.items().size() != target.children.size()) {
    fail("expected " + std::to_string(target.children.size()) + " values to unpack, got " +
         std::to_string(list.items().size()));
  }
  for (size_t i = 0; i < target.children.size(); ++i) assign(target[i], list.items()[i], scope);
}

// Binds the arguments of a macro that no parameter has taken.
void bind_extras(const Node& macro, const Arguments& arguments, Dict& variables) {
  const auto refuse = [&](const std::string& what) {
    fail(what + " for the macro " + quote(macro.value.view()));
  };
  const size_t count = macro.children.size() - 1;
  Values varargs;
  for (size_t i = count; i < arguments.positional.size(); ++i) {
    if (!macro.takes_varargs) refuse("too many arguments");
    varargs.push_back(arguments.positional[i]);
  }
  Dict kwargs;
  for (const auto& [name, value] : arguments.named) {
    if (variables.find(name) != nullptr) continue;
    if (macro.takes_caller && name.view() == "caller") {
      variables.set(name, value);
    } else if (macro.takes_kwargs) {
      kwargs.set(name, value);
    } else {
      refuse("unexpected argument " + quote(name.view()));
    }
  }
  if (macro.takes_varargs) variables.set("varargs", Value(std::move(varargs), Kind::kTuple));
  if (macro.takes_kwargs) variables.set("kwargs", std::move(kwargs));
}

class Interpreter {
 public:
  int line() const { return line_; }

  Flow execute(const Node& node, const ScopePtr& scope, Text& out) {
    const Nested nested;
    const int outer = std::exchange(line_, node.line);
    const Flow flow = run_statement(node, scope, out);
    line_ = outer;  // an error skips this, and so keeps the innermost line
    return flow;
  }

 private:
  Value evaluate(const Node& node, const ScopePtr& scope) {
    const Nested nested;
    const int outer = std::exchange(line_, node.line);
    Value value = run_expression(node, scope);
    line_ = outer;
    return value;
  }

  Flow run_statement(const Node& node, const ScopePtr& scope, Text& out) {
    switch (node.op) {
      case Op::kBody:
        for (const Node& child : node.children) {
          if (const Flow flow = execute(child, scope, out); flow != Flow::kNext) return flow;
        }
        return Flow::kNext;
      case Op::kPrint:
        append_str(evaluate(node[0], scope), out);
        check_output_size(out.size());
        return Flow::kNext;
      case Op::kSet:
        assign(node[0], evaluate(node[1], scope), *scope);
        return Flow::kNext;
      case Op::kIf:
        return run_if(node, scope, out);
      case Op::kFor:
        return run_for(node, scope, out);
      case Op::kWith:
        return run_with(node, scope, out);
      case Op::kBreak:
        return Flow::kBreak;
      default:
        TAKT_CHECK(node.op == Op::kContinue);
        return Flow::kContinue;
    }
  }

  Flow run_if(const Node& node, const ScopePtr& scope, Text& out) {
    size_t i = 0;
    for (; i + 1 < node.children.size(); i += 2) {
      if (truthy(evaluate(node[i], scope))) return execute(node[i + 1], scope, out);
    }
    return i < node.children.size() ? execute(node[i], scope, out) : Flow::kNext;
  }

  Value loop_items(const Node& node, const ScopePtr& scope) {
    Value list = evaluate(node[1], scope).iterate();
    if (node[2].absent()) return list;
    const ScopePtr inner = inner_scope(scope);
    Values kept;
    for (const Value& item : list.items()) {
      assign(node[0], item, *inner);
      if (truthy(evaluate(node[2], inner))) kept.push_back(item);
    }
    return kept;
  }

  Flow run_for(const Node& node, const ScopePtr& scope, Text& out) {
    const Value list = loop_items(node, scope);
    bool finished_a_round = false;  // in Jinja, only that rules out the else
    for (size_t i = 0; i < list.items().size(); ++i) {
      const ScopePtr inner = inner_scope(scope);
      inner->variables.set(loop_name_, Value::loop(list, i));
      assign(node[0], list.items()[i], *inner);
      const Flow flow = execute(node[3], inner, out);
      if (flow == Flow::kBreak) break;
      finished_a_round |= flow == Flow::kNext;
    }
    if (finished_a_round || node[4].absent()) return Flow::kNext;
    return execute(node[4], inner_scope(scope), out);
  }

  Flow run_with(const Node& node, const ScopePtr& scope, Text& out) {
    const ScopePtr inner = inner_scope(scope);
    for (size_t i = 1; i < node.children.size(); i += 2) {
      assign(node[i], evaluate(node[i + 1], scope), *inner);
    }
    return execute(node[0], inner, out);
  }

  Value run_expression(const Node& node, const ScopePtr& scope) {
    switch (node.op) {
      case Op::kLiteral:
        return node.value;
      case Op::kName:
        return look_up(node.value, scope.get());
      case Op::kList:
      case Op::kTuple:
        return {operands(node, scope), node.op == Op::kList ? Kind::kList : Kind::kTuple};
      case Op::kDict:
        return make_dict(operands(node, scope));
      case Op::kAttribute:
        return get_attribute(evaluate(node[0], scope), node.value);
      case Op::kItem:
      case Op::kBinary:
        return combine(node, scope);
      case Op::kSlice: {
        const Values parts = operands(node, scope);
        return get_slice(parts[0], parts[1], parts[2], parts[3]);
      }
      case Op::kCall:
      case Op::kFilter:
      case Op::kTest:
        return call(node, scope);
      case Op::kNot:
        return !truthy(evaluate(node[0], scope));
      case Op::kUnary:
        return apply_sign(node.value.view(), evaluate(node[0], scope));
      case Op::kAnd:
      case Op::kOr: {
        const Value left = evaluate(node[0], scope);
        return truthy(left) == (node.op == Op::kOr) ? left : evaluate(node[1], scope);
      }
      case Op::kCompare:
        return compare_chain(node, scope);
      case Op::kConditional:
        if (truthy(evaluate(node[1], scope))) return evaluate(node[0], scope);
        return node[2].absent() ? Value() : evaluate(node[2], scope);
      case Op::kCapture:
        return capture(node[0], inner_scope(scope));
      default:
        TAKT_CHECK(node.op == Op::kMacro);
        return Value::macro(closures_.emplace_front(Closure{&node, scope}));
    }
  }

  Values operands(const Node& node, const ScopePtr& scope) {
    Values values;
    values.reserve(node.children.size());
    for (const Node& child : node.children) {
      values.push_back(child.absent() ? Value::none() : evaluate(child, scope));
    }
    return values;
  }

  static Value make_dict(const Values& parts) {
    Dict dict;
    for (size_t i = 0; i < parts.size(); i += 2) dict.set(parts[i], parts[i + 1]);
    return dict;
  }

  static Value apply_sign(std::string_view sign, const Value& number) {
    if (number.is_integer()) return binary(sign, 0, number);
    return sign == "-" ? -number.real() : number.real();
  }

  Value combine(const Node& node, const ScopePtr& scope) {
    const Value left = evaluate(node[0], scope);
    const Value right = evaluate(node[1], scope);
    return node.op == Op::kItem ? get_item(left, right) : binary(node.value.view(), left, right);
  }

  bool compare_chain(const Node& node, const ScopePtr& scope) {
    Value left = evaluate(node[0], scope);
    for (size_t i = 1; i < node.children.size(); ++i) {
      Value right = evaluate(node[i][0], scope);
      if (!holds(node[i].value.view(), left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value capture(const Node& body, const ScopePtr& scope) {
    Text out;
    execute(body, scope, out);
    return out;
  }

  Arguments evaluate_arguments(const Node& node, const ScopePtr& scope) {
    Arguments arguments;
    for (size_t i = 1; i < node.children.size(); ++i) {
      const Node& argument = node[i];
      if (argument.op == Op::kKeyword) {
        arguments.named.set(argument.value, evaluate(argument[0], scope));
      } else if (argument.op == Op::kStar) {
        spread(argument.value.view(), evaluate(argument[0], scope), arguments);
      } else {
        arguments.positional.push_back(evaluate(argument, scope));
      }
    }
    return arguments;
  }

  static void spread(std::string_view stars, const Value& source, Arguments& arguments) {
    if (stars == "*") {
      const Value list = source.iterate();
      for (const Value& item : list.items()) arguments.positional.push_back(item);
    } else {
      for (const auto& [name, value] : source.dict()) arguments.named.set(name.text(), value);
    }
  }

  Value call(const Node& node, const ScopePtr& scope) {
    const Value first = evaluate(node[0], scope);
    const Arguments arguments = evaluate_arguments(node, scope);
    if (node.op == Op::kFilter) return invoke(filter_named(node.value.view()), first, arguments);
    if (node.op == Op::kTest) return invoke(test_named(node.value.view()), first, arguments);
    if (first.is(Kind::kMacro)) return call_macro(first.closure(), arguments);
    if (first.is(Kind::kMethod)) return invoke(first.builtin(), first.receiver(), arguments);
    if (!first.is(Kind::kFunction)) first.fail_expected("something to call");
    Value result = invoke(first.builtin(), {}, arguments);
    if (first.builtin().name != "namespace") return result;
    return Value::name_space(namespaces_.emplace_front(result.dict()));
  }

  Value call_macro(const Closure& closure, const Arguments& arguments) {
    const Node& macro = *closure.macro;
    const ScopePtr scope = inner_scope(closure.scope);
    for (size_t i = 1; i < macro.children.size(); ++i) {
      const Node& parameter = macro[i];
      const Value* given = arguments.named.find(parameter.value);
      if (i <= arguments.positional.size()) {
        if (given != nullptr) fail("two values for " + quote(parameter.value.view()));
        given = &arguments.positional[i - 1];
      }
      scope->variables.set(parameter.value, given != nullptr ? *given
                                            : parameter[0].absent()
                                                ? Value::missing(parameter.value)
                                                : evaluate(parameter[0], scope));
    }
    bind_extras(macro, arguments, scope->variables);
    return capture(macro[0], scope);
  }

  const Value loop_name_ = Value::string("loop");
  // These live until the end, so the values that point to them own nothing and form no cycles.
  std::forward_list<Dict, Metered<Dict>> namespaces_;
  std::forward_list<Closure, Metered<Closure>> closures_;
  int line_ = 0;
};

}  // namespace

Text render(const Node& root, const Dict& variables) {
  Interpreter interpreter;
  Text out;
  try {
    interpreter.execute(root, share(Scope{nullptr, variables}), out);
  } catch (Error& error) {
    error.line = interpreter.line();
    throw;
  }
  return out;
}

}  // namespace takt::jinja
