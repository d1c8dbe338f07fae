#include <algorithm>
#include <initializer_list>

#include "core/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/expression_parser.h"
#include "text/jinja/strings.h"
#include "text/jinja/syntax.h"

namespace octavo::jinja {
namespace {

using Type = Statement::Type;

class Parser {
 public:
  Parser(std::string_view source, int& line) : cursor_(split_source(source, line), line), expressions_(cursor_) {}

  /// Stops at the name of a tag among `ends`, or else at the end of the template.
  Block parse_block(std::initializer_list<std::string_view> ends) {
    const Level level(depth_, kMaxNesting);
    Block block;
    while (cursor_.peek().type != Lexeme::Type::end) {
      if (cursor_.peek().type == Lexeme::Type::text) {
        block.emplace_back().expressions.push_back(expressions_.make(Expression::Type::literal, cursor_.next().value));
      } else if (cursor_.takes("{{")) {
        block.emplace_back().expressions.push_back(expressions_.parse_tuple());
        cursor_.expect("}}");
      } else {
        cursor_.expect("{%");
        if (std::ranges::any_of(ends, [&](std::string_view end) { return cursor_.sees(end); })) return block;
        block.push_back(parse_tag());
        cursor_.expect("%}");
      }
    }
    if (!std::empty(ends)) cursor_.refuse(fmt::format("`{}`", *std::rbegin(ends)));
    return block;
  }

 private:
  /// Starts before the end of the opening tag.
  Block parse_body(std::initializer_list<std::string_view> ends) {
    cursor_.takes(":");
    cursor_.expect("%}");
    return parse_block(ends);
  }

  /// A body that no loop around it can be left from.
  Block parse_closed_body(std::string_view end) {
    const int loops = std::exchange(loops_, 0);
    Block body = parse_body({end});
    cursor_.next();
    loops_ = loops;
    return body;
  }

  Statement parse_tag() {
    if (cursor_.takes("if")) return parse_branch();
    if (cursor_.takes("for")) return parse_loop();
    if (cursor_.takes("set")) return parse_assignment();
    if (cursor_.takes("macro")) return parse_macro();
    if (cursor_.takes("filter")) return parse_filter();
    if (cursor_.takes("generation")) {
      Statement statement{Type::generation};
      statement.blocks.push_back(parse_closed_body("endgeneration"));
      return statement;
    }
    const std::string name = cursor_.expect_name().text();
    if (name == "break" && loops_ > 0) return {Type::break_loop};
    if (name == "continue" && loops_ > 0) return {Type::continue_loop};
    const bool is_known = name.starts_with("end") || name.starts_with("el") || name == "break" || name == "continue";
    reject("the tag `{}` is {}", abridge(name), is_known ? "out of place" : "not supported");
  }

  void parse_else(Statement& statement, std::string_view end) {
    if (cursor_.takes("else")) statement.blocks.push_back(parse_body({end}));
    cursor_.next();
  }

  Statement parse_branch() {
    Statement statement{Type::branch};
    do {
      statement.expressions.push_back(expressions_.parse_tuple(false));
      statement.blocks.push_back(parse_body({"elif", "else", "endif"}));
    } while (cursor_.takes("elif"));
    parse_else(statement, "endif");
    return statement;
  }

  Statement parse_loop() {
    Statement statement{Type::loop};
    statement.expressions.push_back(expressions_.parse_target());
    cursor_.expect("in");
    statement.expressions.push_back(expressions_.parse_tuple(false));
    statement.expressions.push_back(cursor_.takes("if") ? expressions_.parse() : Expression());
    if (cursor_.sees("recursive")) reject("a `recursive` loop is not supported");
    ++loops_;
    statement.blocks.push_back(parse_body({"else", "endfor"}));
    --loops_;
    parse_else(statement, "endfor");
    return statement;
  }

  Expression parse_more_filters(Expression value) {
    while (cursor_.takes("|")) value = expressions_.parse_filter(std::move(value));
    return value;
  }

  Expression body() const { return expressions_.make(Expression::Type::body, {}); }

  Statement parse_assignment() {
    Statement statement{Type::assign};
    statement.expressions.push_back(expressions_.parse_target());
    const bool is_inline = cursor_.takes("=");
    statement.expressions.push_back(is_inline ? expressions_.parse_tuple() : parse_more_filters(body()));
    if (!is_inline) statement.blocks.push_back(parse_closed_body("endset"));
    return statement;
  }

  Statement parse_filter() {
    Statement statement{Type::filter};
    statement.expressions.push_back(parse_more_filters(expressions_.parse_filter(body())));
    statement.blocks.push_back(parse_closed_body("endfilter"));
    return statement;
  }

  Statement parse_macro() {
    Statement statement{Type::macro};
    statement.expressions.push_back(expressions_.make(Expression::Type::variable, cursor_.expect_name()));
    cursor_.expect("(");
    while (!cursor_.takes(")")) {
      const Value name = cursor_.expect_name();
      Expression fallback = cursor_.takes("=") ? expressions_.parse() : Expression{.value = Value::undefined(name)};
      statement.expressions.push_back(expressions_.make(Expression::Type::named, name, std::move(fallback)));
      if (!cursor_.sees(")")) cursor_.expect(",");
    }
    statement.blocks.push_back(parse_closed_body("endmacro"));
    return statement;
  }

  Cursor cursor_;
  ExpressionParser expressions_;
  int depth_ = 0;
  int loops_ = 0;
};

}  // namespace

Block parse(std::string_view source, int& line) { return Parser(source, line).parse_block({}); }

}  // namespace octavo::jinja
