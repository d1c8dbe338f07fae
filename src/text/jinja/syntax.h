#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace octavo::jinja {

struct Expression {
  /// The comments give `value`, and then the operands.
  enum class Type : uint8_t {
    literal,      ///< the value; by default, a part that was left out
    variable,     ///< the name
    list,         ///< -; the items
    tuple,        ///< -; the items
    dict,         ///< -; keys and values in turn
    attribute,    ///< the name; the object
    item,         ///< -; the object, the key
    slice,        ///< -; the object, start, stop, step
    call,         ///< -; the function, the arguments
    filter,       ///< the name; the value, the arguments
    test,         ///< the name; the value, the arguments
    named,        ///< an argument's name; its value
    sign,         ///< 1 or -1; the number
    negation,     ///< -; the value
    conjunction,  ///< -; both sides
    disjunction,  ///< -; both sides
    arithmetic,   ///< -; one more than `operators`, which apply from the left
    comparison,   ///< -; one more than `operators`, which each compare two neighbours
    choice,       ///< -; the condition, the value if it holds, the value if not
    body,         ///< stands for the text of the block that a filter applies to
  };

  Type type = Type::literal;
  Value value;
  std::vector<Expression> operands;
  std::vector<Operator> operators;
  int line = 0;
  int height = 0;

  bool is_left_out() const { return type == Type::literal && !value.is_given(); }
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  /// The comments give the expressions, and then the blocks.
  enum class Type : uint8_t {
    print,          ///< the value
    branch,         ///< each condition; a block for each, and perhaps one for `else`
    loop,           ///< the target, the items, the condition; the body, and perhaps a block for `else`
    assign,         ///< the target, the value; the body, if the value is made from one
    filter,         ///< the filters; the body
    macro,          ///< the name, then each parameter as a named argument; the body
    generation,     ///< -; the body
    break_loop,     ///< -
    continue_loop,  ///< -
  };

  Type type = Type::print;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
};

/// `source` must be valid UTF-8. `line` follows the work, so that it tells where an error arose.
Block parse(std::string_view source, int& line);

}  // namespace octavo::jinja
