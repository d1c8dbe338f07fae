#include "text/chat/call_syntax.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/error.h"
#include "text/characters.h"

namespace octavo {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
/// The search for its calls takes quadratic time, and a template comes with a downloaded model.
constexpr size_t kLongestSampleTurn = 4096;

// No template has these words of its own.
constexpr std::string_view kQuestion = "qzquestion";
constexpr std::string_view kName = "qzname";
constexpr std::string_view kId = "qzid00000";
constexpr std::string_view kTools =
    R"({"tools": [{"type": "function", "function": {"name": "qzname", "description": "F.", "parameters": )"
    R"({"type": "object", "properties": {"key": {"type": "string", "description": "K."}}, "required": ["key"]}}}]})";
constexpr std::string_view kCall =
    R"({"id": "qzid00000", "type": "function", "function": {"name": "qzname", "arguments": {"key": "qzvalue"}}})";

[[noreturn]] void refuse_syntax() {
  reject(
      "the model's chat template writes no tool calls with their arguments as JSON or as <parameter> tags, and no "
      "others can be read; "
      "leave the tools out, or give the model another chat_template.jinja");
}

std::string_view after_last(std::string_view text, std::string_view part) {
  const size_t at = part.empty() ? kNowhere : text.rfind(part);
  return at == kNowhere ? text : text.substr(at + part.size());
}

/// A prompt, or with `calls` a whole chat.
std::string render_sample(const ChatRenderer& renderer, int calls) {
  std::vector<Message> messages{{"user", std::string(kQuestion)}};
  const std::string list = calls == 1 ? std::string(kCall) : fmt::format("{0}, {0}", kCall);
  if (calls > 0) messages.push_back({"assistant", "", fmt::format(R"({{"tool_calls": [{}]}})", list)});
  return renderer.render(messages, renderer.values(kTools), calls == 0).text.bytes();
}

/// The first JSON object that has the sample's name or is its arguments. Empty if there is none.
std::string_view find_sample_object(std::string_view text) {
  for (size_t begin = text.find('{'); begin != kNowhere; begin = text.find('{', begin + 1)) {
    JsonNesting nesting;
    size_t end = begin;
    do nesting.take(text[end++]);
    while (end < text.size() && nesting.depth() > 0);
    const std::string_view slice = text.substr(begin, end - begin);
    if (!nlohmann::json::accept(slice)) continue;
    if (json_member(slice, "name") == R"("qzname")" || json_member(slice, "key") == R"("qzvalue")") return slice;
  }
  return {};
}

constexpr std::string_view kSampleTags = "<parameter=key>\nqzvalue\n</parameter>\n";

/// As `take_sample_call`.
std::string take_sample_tags(std::string_view& text, CallSyntax& syntax) {
  const std::string_view before = text.substr(0, text.find(kSampleTags));
  text.remove_prefix(before.size() + kSampleTags.size());
  const size_t name = before.find(kName);
  if (name == kNowhere || text.find('>') == kNowhere) refuse_syntax();
  syntax.after_name = before.substr(name + kName.size());
  syntax.after_tags = text.substr(0, text.find('>') + 1);
  return std::string(before.substr(0, name));
}

/// Removes a call from the text, notes its inner markup, and returns what came before it.
std::string take_sample_call(std::string_view& text, CallSyntax& syntax) {
  if (text.find(kSampleTags) != kNowhere) return take_sample_tags(text, syntax);
  const std::string_view object = find_sample_object(text);
  if (object.empty()) refuse_syntax();
  std::string_view before = text.substr(0, object.data() - text.data());
  text.remove_prefix(before.size() + object.size());
  const size_t name = before.find(kName);
  if (json_member(object, "name").empty()) {
    if (name == kNowhere) refuse_syntax();
    const std::string_view between = before.substr(name + kName.size());
    syntax.after_name = between.substr(0, between.find(kId));
    if (between.find(kId) != kNowhere) syntax.after_id = after_last(between, kId);
    return std::string(before.substr(0, name));
  }
  const std::vector<std::string_view> slices = json_slices(object);
  for (size_t index = 0; index + 1 < slices.size(); index += 2) {
    if (slices[index + 1].find("qzvalue") != kNowhere) syntax.arguments_key = nlohmann::json::parse(slices[index]);
  }
  if (syntax.arguments_key.empty() || name != kNowhere) refuse_syntax();
  return std::string(before);
}

}  // namespace

std::string TemplateCalls::head_of_call(std::string_view name) const {
  if (syntax.arguments_key.empty()) return std::string(name) + syntax.after_name;
  return fmt::format(R"({{"name": "{}", "{}":)", name, syntax.arguments_key);
}

std::string TemplateCalls::start_of_call(std::string_view name) const {
  const std::string before_name = syntax.arguments_key.empty() ? "" : R"({"name": ")";
  const std::string text = syntax.opening + (name.empty() ? before_name : head_of_call(name));
  return text.substr(0, text.find_last_not_of(' ') + 1);  // a space belongs to the token after it
}

std::string TemplateCalls::written(std::string_view calls) const {
  std::string text;
  for (const std::string_view call : json_slices(calls)) {
    const auto member = [](std::string_view object, std::string_view key) {
      return object.starts_with('{') ? json_member(object, key) : std::string_view();
    };
    const std::string_view function = member(call, "function").empty() ? call : member(call, "function");
    std::string arguments(member(function, "arguments"));
    if (arguments.starts_with('"')) arguments = nlohmann::json::parse(arguments);
    if (member(function, "name").empty()) reject("a tool call in the chat has no name; give it one");
    text += fmt::format(R"({}{{"name": {}, "{}": {}}})", text.empty() ? syntax.opening : syntax.separator,
                        member(function, "name"), syntax.arguments_key, arguments.empty() ? "{}" : arguments);
  }
  return text.empty() ? text : text + syntax.closing;
}

ReasoningTags find_reasoning_tags(const ChatRenderer& renderer) {
  if (renderer.has_think_tags()) return {"<think>", "</think>"};
  if (renderer.tokenizer().encode("[/THINK]", {.add_begin = false}).size() == 1) return {"[THINK]", "[/THINK]"};
  return {};
}

TemplateCalls find_template_calls(const ChatRenderer& renderer, const ReasoningTags& reasoning,
                                  std::span<const int32_t> end_tokens) {
  const std::string prompt = render_sample(renderer, 0);
  if (prompt.find(kName) == kNowhere) {
    reject(
        "the model's chat template has no place for tools; leave them out, or give the model another "
        "chat_template.jinja");
  }
  TemplateCalls calls;
  std::string chat;
  try {
    chat = render_sample(renderer, 2);
  } catch (const InputError&) {  // as Llama 3's does
    chat = render_sample(renderer, 1);
  }
  std::string_view turn = after_last(chat, kQuestion);
  if (turn.find("qzvalue") == kNowhere && prompt.find("<tool_call>") != kNowhere) {
    // SmolLM3's only asks for the syntax of Hermes.
    return {.syntax = {"<tool_call>\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>", "arguments"},
            .writes_calls = false};
  }

  if (turn.size() > kLongestSampleTurn) refuse_syntax();
  std::string_view header = after_last(prompt, kQuestion);
  if (!reasoning.opening.empty()) header = header.substr(0, header.find(reasoning.opening));
  turn.remove_prefix(std::ranges::mismatch(turn, header).in1 - turn.begin());
  if (const std::string_view rest = after_last(turn, reasoning.closing); rest.size() < turn.size()) {
    calls.empty_reasoning = turn.substr(0, turn.size() - trim_start(rest).size());
    turn = trim_start(rest);
  }
  CallSyntax& syntax = calls.syntax;
  syntax.opening = take_sample_call(turn, syntax);
  calls.takes_several = turn.find(kSampleTags) != kNowhere || !find_sample_object(turn).empty();
  if (calls.takes_several) syntax.separator = take_sample_call(turn, syntax);
  for (const int32_t id : end_tokens) {
    const std::string end = renderer.tokenizer().token_text(id);
    if (!end.empty()) turn = turn.substr(0, turn.find(end));
  }
  syntax.closing = turn;
  const bool has_no_sign = syntax.arguments_key.empty() && trim(syntax.opening).empty();
  if (has_no_sign || (syntax.opening + syntax.separator + syntax.after_name + syntax.closing).find("qz") != kNowhere) {
    refuse_syntax();
  }
  return calls;
}

}  // namespace octavo
