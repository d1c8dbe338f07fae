#pragma once

#include <string_view>

#include "text/jinja/cursor.h"
#include "text/jinja/syntax.h"

namespace octavo::jinja {

class ExpressionParser {
 public:
  explicit ExpressionParser(Cursor& cursor) : cursor_(cursor) {}

  Expression parse();
  /// Also a tuple without brackets. Without `may_choose`, it stops at an `if`.
  Expression parse_tuple(bool may_choose = true);
  /// What `set` or `for` assigns to: a variable, a tuple of targets, or a namespace's attribute.
  Expression parse_target();
  /// A filter's name and arguments.
  Expression parse_filter(Expression operand);

  template <class... Operands>
  Expression make(Expression::Type type, Value value, Operands... operands) const {
    Expression expression{.type = type, .value = std::move(value), .line = cursor_.peek().line};
    (add_operand(expression, std::move(operands)), ...);
    return expression;
  }

 private:
  static void add_operand(Expression& expression, Expression operand);

  Expression parse_or();
  Expression parse_and();
  Expression parse_not();
  Expression parse_operators(int precedence);
  Expression parse_unary();
  Expression parse_signed();
  Expression parse_test(Expression operand);
  Expression parse_postfix(Expression operand);
  Expression parse_subscript(Expression object);
  Expression parse_primary();
  Expression parse_items(Expression::Type type, std::string_view closing);
  Expression parse_arguments(Expression call);

  Cursor& cursor_;
  int depth_ = 0;
};

}  // namespace octavo::jinja
