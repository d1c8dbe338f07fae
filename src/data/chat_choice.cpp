#include "data/chat_choice.h"

#include <fmt/chrono.h>

#include "core/error.h"
#include "data/files/text_reader.h"
#include "text/chat/chat.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPlainTemplate =
    R"({% for message in messages %}{{ message['role'] + ':\n' + message['content'] }})"
    R"({% if message['role'] == 'assistant' %}{{ eos_token }}{% endif %}{{ '\n' }}{% endfor %})"
    R"({% if add_generation_prompt %}{{ 'assistant:\n' }}{% endif %})";

Tokenizer with_plain_template(const Tokenizer& tokenizer) {
  std::string text;
  for (const int32_t id : tokenizer.encode("")) text += tokenizer.token_text(id);
  return tokenizer.with_chat_template(text.append(kPlainTemplate));
}

}  // namespace

bool has_chat_template(const Tokenizer& tokenizer) {
  try {
    return ChatTemplate::of(tokenizer).has_value();
  } catch (const InputError&) {
    return true;
  }
}

bool has_own_chat_template(const Tokenizer& tokenizer) {
  return has_chat_template(tokenizer) &&
         tokenizer.chat_fingerprint() != with_plain_template(tokenizer).chat_fingerprint();
}

std::string today() { return fmt::format("{:%F}", fmt::localtime(std::time(nullptr))); }

Tokenizer with_chat_template(const Tokenizer& tokenizer, const fs::path& file) {
  if (file.empty()) return tokenizer;
  std::string text;
  for (TextReader reader(file); reader.read(text);) {
  }
  Tokenizer changed = tokenizer.with_chat_template(text);
  try {
    if (text.empty() || !ChatTemplate::of(changed)) reject("it is empty; write a Jinja template in it");
  } catch (const InputError& error) {
    reject("--chat-template {}: {}", file.string(), error.what());
  }
  return changed;
}

Tokenizer with_some_chat_template(const Tokenizer& tokenizer) {
  return ChatTemplate::of(tokenizer) ? tokenizer : with_plain_template(tokenizer);
}

}  // namespace octavo
