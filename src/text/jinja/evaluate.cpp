#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/evaluator.h"

namespace octavo::jinja {

using Type = Expression::Type;

Value Evaluator::evaluate(const Expression& expression, const ScopePointer& scope) {
  if (expression.line > 0) line_ = expression.line;
  const Level level(depth_, kMaxRecursion);
  Budget::spend(kStep);
  const std::vector<Expression>& operands = expression.operands;
  switch (expression.type) {
    case Type::literal: return expression.value;
    case Type::variable: return look_up(expression.value, scope.get());
    case Type::body: return scope->body;
    case Type::named: return evaluate(operands[0], scope);
    case Type::negation: return !evaluate(operands[0], scope).is_true();
    case Type::choice: return evaluate(operands[evaluate(operands[0], scope).is_true() ? 1 : 2], scope);
    case Type::list:
    case Type::tuple:
    case Type::dict: return evaluate_collection(expression, scope);
    case Type::attribute:
    case Type::item:
    case Type::slice: return evaluate_access(expression, scope);
    case Type::call:
    case Type::filter:
    case Type::test: return evaluate_call(expression, scope);
    default: return evaluate_operators(expression, scope);
  }
}

Value Evaluator::look_up(const Value& name, const Scope* scope) {
  for (; scope != nullptr; scope = scope->outer.get()) {
    Budget::spend(kStep / 16);
    if (const Value* value = find(scope->variables, name)) return *value;
  }
  if (!has_function(name.text())) return Value::undefined(name);
  return {Kind::function, std::make_shared<Function>(Function{name.text()})};
}

Value Evaluator::evaluate_collection(const Expression& expression, const ScopePointer& scope) {
  Items items;
  for (const Expression& operand : expression.operands) items.push_back(evaluate(operand, scope));
  if (expression.type != Type::dict)
    return {std::move(items), expression.type == Type::list ? Kind::list : Kind::tuple};
  Entries entries;
  for (size_t i = 0; i < items.size(); i += 2) put(entries, items[i], items[i + 1]);
  return entries;
}

Value Evaluator::evaluate_operators(const Expression& expression, const ScopePointer& scope) {
  Value left = evaluate(expression.operands[0], scope);
  if (expression.type == Type::sign) {
    if (!left.is_number()) left.refuse("a number");
    return apply(Operator::multiply, left, expression.value);
  }
  if (expression.type == Type::conjunction || expression.type == Type::disjunction) {
    return left.is_true() == (expression.type == Type::conjunction) ? evaluate(expression.operands[1], scope) : left;
  }
  const bool compares = expression.type == Type::comparison;
  for (size_t i = 0; i < expression.operators.size(); ++i) {
    const Value right = evaluate(expression.operands[i + 1], scope);
    line_ = expression.operands[i + 1].line;
    const Value result = apply(expression.operators[i], left, right);
    if (compares && !result.is_true()) return false;
    left = compares ? right : result;
  }
  return compares ? Value(true) : left;
}

Value Evaluator::evaluate_access(const Expression& expression, const ScopePointer& scope) {
  const Value object = evaluate(expression.operands[0], scope);
  if (expression.type == Type::attribute) return attribute_of(object, expression.value);
  const Value key = evaluate(expression.operands[1], scope);
  if (expression.type == Type::item) return item_of(object, key);
  const Value stop = evaluate(expression.operands[2], scope);
  return slice_of(object, key, stop, evaluate(expression.operands[3], scope));
}

Value Evaluator::evaluate_call(const Expression& expression, const ScopePointer& scope) {
  const Value first = evaluate(expression.operands[0], scope);
  Arguments arguments;
  for (const Expression& operand : std::span(expression.operands).subspan(1)) {
    if (operand.type == Type::named) {
      put(arguments.named, operand.value, evaluate(operand, scope));
    } else {
      arguments.positional.push_back(evaluate(operand, scope));
    }
  }
  line_ = expression.line;
  if (expression.type == Type::filter) return call_filter(expression.value.text(), first, arguments);
  if (expression.type == Type::test) return call_test(expression.value.text(), first, arguments);
  if (first.is(Kind::macro)) {
    Value text = call_macro(first.as<Macro>(), arguments);
    line_ = expression.line;
    return text;
  }
  if (!first.is(Kind::function)) first.refuse("something to call");
  const auto& [name, self] = first.as<Function>();
  if (self.is_given() && !has_function(name)) return call_method(name, self, arguments);
  Value result = call_function(name, self, arguments);
  if (result.is(Kind::name_space)) changing_.push_back(result);
  return result;
}

}  // namespace octavo::jinja
