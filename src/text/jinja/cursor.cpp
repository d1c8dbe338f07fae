#include "text/jinja/cursor.h"

#include <algorithm>

#include "core/error.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace octavo::jinja {

const Lexeme& Cursor::peek(size_t ahead) const { return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)]; }

const Lexeme& Cursor::next() {
  const Lexeme& lexeme = peek();
  ++at_;
  line_ = peek().line;
  return lexeme;
}

bool Cursor::sees(std::string_view word, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.type == Lexeme::Type::name || lexeme.type == Lexeme::Type::symbol) && lexeme.value.text() == word;
}

bool Cursor::takes(std::string_view word) {
  if (!sees(word)) return false;
  next();
  return true;
}

void Cursor::expect(std::string_view word) {
  if (!takes(word)) refuse(fmt::format("`{}`", word));
}

Value Cursor::expect_name() {
  if (peek().type != Lexeme::Type::name) refuse("a name");
  return next().value;
}

void Cursor::refuse(std::string_view wanted) const {
  if (peek().type == Lexeme::Type::end) reject("the template ends where {} should follow", wanted);
  reject("`{}` stands where {} should", abridge(to_text(peek().value).bytes()), wanted);
}

}  // namespace octavo::jinja
