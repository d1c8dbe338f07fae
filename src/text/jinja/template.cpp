#include "text/jinja/template.h"

#include <algorithm>

#include "core/error.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/syntax.h"
#include "text/utf8.h"

namespace octavo::jinja {

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  int line = 1;
  try {
    if (source.size() > kMaxSourceBytes) reject("it is longer than the limit of {} bytes", kMaxSourceBytes);
    if (const std::optional<size_t> at = find_invalid_utf8(source)) {
      line += static_cast<int>(std::ranges::count(source.substr(0, *at), '\n'));
      reject("it is not valid UTF-8");
    }
    body_ = std::make_shared<const Block>(parse(source, line));
  } catch (const InputError& error) {
    reject("{}, line {}: {}; correct the template, or put another in chat_template.jinja", name_, line, error.what());
  }
}

Rendering Template::render(const Entries& variables, const Limits& limits) const {
  const Budget budget(limits);
  int line = 1;
  try {
    return Evaluator(line).run(*body_, variables);
  } catch (const InputError& error) {
    reject("{}, line {}: {}; correct the chat or the template", name_, line, error.what());
  }
}

}  // namespace octavo::jinja
