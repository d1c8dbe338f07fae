#include "text/chat/assistant.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "io/json.h"
#include "text/characters.h"
#include "text/grammar/schema.h"
#include "text/jinja/strings.h"

namespace octavo {
namespace {

using Choice = TurnOptions::Choice;
using Ending = TurnOptions::Ending;
using Start = AnswerSyntax::Start;

std::vector<int32_t> special_tokens_in(const Tokenizer& tokenizer, const std::string& markup) {
  std::vector<int32_t> ids = tokenizer.encode(markup, {.add_begin = false});
  std::erase_if(ids, [&](int32_t id) { return !tokenizer.is_special(id); });
  return ids;
}

std::vector<std::string> tool_names(std::string_view tools) {
  if (tools.empty()) return {};
  const nlohmann::json list = parse_json(tools, "the tools");
  if (!list.is_array()) reject("the tools must be a list");
  const nlohmann::json::json_pointer place("/function/name");
  std::set<std::string> names;
  for (const nlohmann::json& tool : list) {
    const std::string name = tool.contains(place) && tool.at(place).is_string() ? tool.at(place) : "";
    if (!is_tool_name(name)) {
      reject("tools[{}] needs a function with a name of 1 to {} letters, digits, '_', '-' or '.'", names.size(),
             kLongestToolName);
    }
    if (!names.insert(name).second) reject("two tools are named {}; give each its own name", name);
  }
  return {names.begin(), names.end()};
}

/// `tools` has been checked. The schemas are taken as written, so that arguments come in the order of their keys.
std::map<std::string, std::string> strict_schemas(std::string_view tools, std::span<const std::string> allowed) {
  constexpr size_t kMostBytes = 4 * kMostSchemaBytes;
  std::map<std::string, std::string> schemas;
  size_t bytes = 0;
  StateBudget budget;
  for (const std::string_view tool : json_slices(tools)) {
    const std::string_view function = json_member(tool, "function");
    const std::string name = nlohmann::json::parse(json_member(function, "name"));
    if (json_member(function, "strict") != "true" || std::ranges::count(allowed, name) == 0) continue;
    std::string_view parameters = json_member(function, "parameters");
    if (parameters.empty() || parameters == "null") parameters = R"({"type":"object","properties":{}})";
    const std::string& schema = schemas[name] = enforceable_schema(parameters, "the parameters of " + name, budget);
    if (!schema.starts_with('{') || json_member(schema, "type") != R"("object")")
      reject(R"(the parameters of {} are strict, and so need the "type" "object")", name);
    bytes += schema.size();
    if (bytes > kMostBytes) reject("the strict tools' parameters are over {}; offer fewer", format_bytes(kMostBytes));
  }
  return schemas;
}

std::map<std::string, TaggedParameters> tagged_parameters(std::string_view tools, std::span<const std::string> allowed,
                                                          const CallRules& rules) {
  std::map<std::string, TaggedParameters> all;
  for (const std::string_view tool : json_slices(tools)) {
    const std::string_view function = json_member(tool, "function");
    const std::string name = nlohmann::json::parse(json_member(function, "name"));
    if (std::ranges::count(allowed, name) == 0) continue;
    const bool is_strict = rules.strict_schemas.contains(name);
    all.try_emplace(name, is_strict ? rules.strict_schemas.at(name) : json_member(function, "parameters"), is_strict,
                    name);
  }
  return all;
}

/// Both are JSON. What is wrong with the variables is found when they are read.
std::string with_tools(std::string_view variables, std::string_view tools) {
  const size_t end = variables.rfind('}');
  if (variables.empty()) return fmt::format(R"({{"tools":{}}})", tools);
  if (end == std::string_view::npos) return std::string(variables);
  const bool has_keys = variables.find('"') != std::string_view::npos;
  return fmt::format(R"({}{}"tools":{}{})", variables.substr(0, end), has_keys ? "," : "", tools,
                     variables.substr(end));
}

void move_calls_to_content(Chat& chat, const TemplateCalls& calls) {
  for (Message& message : chat.messages) {
    if (message.extras.empty() || !parse_json(message.extras, "a message").is_object()) continue;
    const std::string_view list = json_member(message.extras, "tool_calls");
    if (!list.starts_with('[')) continue;
    const std::string written = calls.written(list);
    message.content += (message.content.empty() || written.empty() ? "" : "\n") + written;
    // Python's None is among the extras, where it would take the content's place.
    nlohmann::json extras = nlohmann::json::parse(message.extras);
    extras.erase("tool_calls");
    if (!extras["content"].is_null()) reject("a message with tool calls has content that is no string; make it one");
    extras.erase("content");
    message.extras = extras.dump();
  }
}

/// Most templates pass over a role that they do not know.
void refuse_lost_roles(const Chat& chat, std::string_view prompt) {
  for (const Message& message : chat.messages) {
    if (is_usual_role(message.role) || prompt.find(trim(message.content)) != std::string_view::npos) continue;
    reject(R"(the chat template leaves out a message of the role '{}'; make it "user", "assistant" or "system")",
           jinja::abridge(message.role));
  }
}

/// A tag that a user typed does not count.
bool ends_in_tag(const TracedText& prompt, std::string_view tag) {
  const std::string_view text = jinja::strip(prompt.bytes(), jinja::Ends::right);
  return !tag.empty() && text.ends_with(tag) && !prompt.is_inserted(text.size() - tag.size(), text.size());
}

Start start_after(std::string_view content, const ReasoningTags& tags) {
  const bool reasons = trim_start(content).starts_with(tags.opening) && content.find(tags.closing) == std::string::npos;
  return reasons ? Start::reasoning : Start::content;
}

}  // namespace

Assistant::Assistant(ChatRenderer renderer, std::span<const int32_t> end_tokens)
    : renderer_(std::move(renderer)), reasoning_(find_reasoning_tags(renderer_)) {
  const Tokenizer& tokenizer = renderer_.tokenizer();
  reasoning_tokens_ = special_tokens_in(tokenizer, reasoning_.opening + reasoning_.closing);
  try {
    calls_ = find_template_calls(renderer_, reasoning_, end_tokens);
    const CallSyntax& own = calls_->syntax;
    call_tokens_ =
        special_tokens_in(tokenizer, own.opening + own.after_name + own.after_id + own.separator + own.closing);
  } catch (const InputError& error) {  // chats without tools still work
    why_no_calls_ = error.what();
  }
}

const TemplateCalls& Assistant::require_calls() const {
  if (!calls_) throw InputError(why_no_calls_);
  return *calls_;
}

TracedText Assistant::render(const Chat& chat, Ending ending) const {
  const ChatValues values = renderer_.values(chat.variables);
  if (ending != Ending::open_message) return renderer_.render(chat.messages, values, ending == Ending::new_turn).text;
  // Its last space shows whether the template trims a message, and then the prompt is trimmed too.
  constexpr std::string_view kMark = "qzmessageend ";
  std::vector<Message> messages = chat.messages;
  messages.back().content += kMark;
  const TracedText text = renderer_.render(messages, values, false).text;
  const std::string_view bytes = text.bytes();
  const size_t end = bytes.rfind(trim(kMark));
  if (end == std::string_view::npos) reject("the chat template leaves out the last message, so it cannot be continued");
  const std::string_view kept = bytes.substr(0, end);
  return text.part(bytes.substr(end).starts_with(kMark) ? kept : jinja::strip(kept, jinja::Ends::right));
}

CallRules Assistant::offer_tools(Chat& chat, const TurnOptions& options, AnswerSyntax& syntax) const {
  const std::vector<std::string> names = tool_names(options.tools);
  for (const std::string& name : options.allowed) {
    if (!std::ranges::binary_search(names, name)) reject("tool_choice names {}, which is not among the tools", name);
  }
  if (options.choice == Choice::required) {
    if (names.empty()) reject("tool_choice asks for a call, and there are no tools; give some");
    if (options.ending != Ending::new_turn) reject("tool_choice can ask for a call only in a new turn; make it auto");
  }
  if (names.empty() || options.choice == Choice::none) return {};
  const TemplateCalls& calls = require_calls();
  chat.variables = with_tools(chat.variables, options.tools);
  syntax.calls = calls.syntax;
  syntax.tools = names;
  std::erase_if(syntax.tools, [&](const std::string& name) {
    return !options.allowed.empty() && std::ranges::count(options.allowed, name) == 0;
  });
  syntax.ends_at_call = !options.parallel_calls || !calls.takes_several;
  syntax.markup_tokens.insert(syntax.markup_tokens.end(), call_tokens_.begin(), call_tokens_.end());
  const bool is_required = options.choice == Choice::required;
  if (is_required) syntax.begun = calls.start_of_call(syntax.tools.size() == 1 ? syntax.tools.front() : "");
  CallRules rules{&calls, strict_schemas(options.tools, syntax.tools), is_required, options.streams_calls};
  if (calls.syntax.after_tags.empty()) return rules;
  rules.streams = false;  // a value's JSON is known only at its end
  syntax.parameters = tagged_parameters(options.tools, syntax.tools, rules);
  return rules;
}

StartedTurn Assistant::start(Chat chat, const TurnOptions& options) const {
  if (chat.messages.empty()) reject("the chat has no messages; give it one to answer");
  AnswerSyntax syntax{.reasoning = reasoning_, .markup_tokens = reasoning_tokens_};
  const CallRules rules = offer_tools(chat, options, syntax);
  if (calls_ && !calls_->writes_calls) move_calls_to_content(chat, *calls_);
  TracedText prompt = render(chat, options.ending);
  refuse_lost_roles(chat, prompt.bytes());

  const bool continues = options.ending == Ending::open_message && !chat.messages.back().content.empty();
  if (continues && options.format) reject("a message that goes on cannot have a format; start a new one");
  if (continues) {
    syntax.start = start_after(chat.messages.back().content, reasoning_);
  } else if (ends_in_tag(prompt, reasoning_.opening)) {
    syntax.start = Start::reasoning;
  } else if (options.format && ends_in_tag(prompt, reasoning_.closing)) {
    syntax.start = Start::content;
  }
  if (options.choice == Choice::required) {
    if (syntax.start == Start::reasoning) {
      prompt.append("\n" + reasoning_.closing + "\n\n");
    } else if (!ends_in_tag(prompt, reasoning_.closing)) {
      prompt.append(calls_->empty_reasoning);
    }
    prompt.append(syntax.begun);
    syntax.start = Start::content;
  }
  // A grammar counts a leading space, so the text must keep it.
  const bool continues_text = continues || !syntax.begun.empty() || options.format;
  std::shared_ptr<const Grammar> grammar = answer_grammar(options.format, rules, syntax);
  return {renderer_.tokenizer().encode_traced(prompt), std::move(syntax), continues_text, std::move(grammar)};
}

}  // namespace octavo
