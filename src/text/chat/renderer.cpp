#include "text/chat/renderer.h"

#include "core/error.h"
#include "text/jinja/builtins.h"
#include "text/tokenizer/tokenizer_config.h"

namespace octavo {
namespace {

constexpr std::string_view kSampleTools =
    R"({"tools": [{"type": "function", "function": {"name": "f", "description": "F.", "parameters": {"type": "object", )"
    R"("properties": {"key": {"type": "string", "description": "K."}}, "required": ["key"]}}}]})";
constexpr std::string_view kSampleCall =
    R"({"tool_calls": [{"id": "call00001", "type": "function", "function": {"name": "f", "arguments": {"key": "qz"}}}]})";

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

ChatRendering run(const jinja::Template& body, ChatValues values, bool add_generation_prompt) {
  put(values.variables, "add_generation_prompt", add_generation_prompt);
  return {body.render(values.variables), std::move(values.parts)};
}

}  // namespace

std::optional<ChatRenderer> ChatRenderer::of(const Tokenizer& tokenizer) {
  const std::map<std::string, TemplateSource> sources = tokenizer.config_->chat_templates();
  if (sources.empty()) return std::nullopt;
  ChatRenderer renderer(tokenizer);
  renderer.defaults_ = {{"tools", nullptr}, {"documents", nullptr}};
  for (const auto& [name, spelling] : tokenizer.special_tokens()) renderer.defaults_.emplace_back(name, spelling);
  if (!tokenizer.chat_day_.empty()) {
    renderer.defaults_.emplace_back("strftime_now", jinja::clock_stopped_on(tokenizer.chat_day_));
  }
  for (const auto& [name, source] : sources) {
    if (name != "default" && name != "tool_use") continue;
    const jinja::Template body(source.text, source.origin);
    renderer.choices_.emplace(name, Choice{body, renderer.arguments_form(body)});
    renderer.sources_ += source.text;
  }
  return renderer;
}

/// OpenAI's files hold a call's arguments as a JSON string, and transformers' as an object. Given the other form, a
/// template fails, quotes the string once more, or prints the object as Python does.
ArgumentsForm ChatRenderer::arguments_form(const jinja::Template& body) const {
  const auto sample = [&](ArgumentsForm form) {
    const Message messages[] = {{"user", "?"}, {"assistant", "", std::string(kSampleCall)}};
    ChatValues given = values(kSampleTools);
    given.set_messages(messages, form, {});
    try {
      return run(body, given, false).text.bytes();
    } catch (const InputError&) {
      return std::string();
    }
  };
  const std::string of_object = sample(ArgumentsForm::object);
  const std::string of_string = sample(ArgumentsForm::string);
  if (of_object == of_string) return ArgumentsForm::either;
  if (has(of_object, "qz") && !has(of_object, "{'key': 'qz'}")) return ArgumentsForm::object;
  if (has(of_string, R"({"key": "qz"})")) return ArgumentsForm::string;
  return has(of_object, "qz") ? ArgumentsForm::object : ArgumentsForm::either;
}

const ChatRenderer::Choice& ChatRenderer::choose(const ChatValues& values) const {
  if (find(values.variables, "tools")->is_set() && choices_.contains("tool_use")) return choices_.at("tool_use");
  if (!choices_.contains("default")) {
    reject("the tokenizer has several chat templates, and none is named `default`; give one that name");
  }
  return choices_.at("default");
}

ChatRendering ChatRenderer::render(std::span<const Message> messages, ChatValues values, bool add_generation_prompt,
                                   AnswerForm last) const {
  const Choice& choice = choose(values);
  values.set_messages(messages, choice.arguments, last);
  return run(choice.body, std::move(values), add_generation_prompt);
}

TracedText ChatRenderer::render_request(const TracedText& request, ChatValues values) const {
  put(values.variables, "messages", jinja::Items{jinja::Entries{{"role", "user"}, {"content", request}}});
  const Choice& choice = choose(values);
  return run(choice.body, std::move(values), true).text;
}

bool ChatRenderer::quotes(std::string_view text) const {
  return has(sources_, fmt::format("'{}'", text)) || has(sources_, fmt::format("\"{}\"", text));
}

bool ChatRenderer::has_think_tags() const {
  return has(sources_, "</think>") || tokenizer_.encode("</think>", {.add_begin = false}).size() == 1;
}

}  // namespace octavo
