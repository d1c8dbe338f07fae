#include "text/chat.h"

#include <algorithm>

#include "core/error.h"
#include "text/chat_turns.h"
#include "text/chat_values.h"
#include "text/jinja/builtins.h"
#include "text/jinja/strings.h"
#include "text/token_counter.h"
#include "text/tokenizer_config.h"
#include "text/utf8.h"

namespace octavo {
namespace {

using jinja::Entries;
using jinja::Passage;

/// What stands at the start of the assistant's turn without being part of the answer.
struct Header {
  std::string prompted;  ///< all that the generation prompt supplies, such as an opening <think>
  std::string shared;    ///< the part of it that earlier turns have too

  size_t length_in(std::string_view turn) const;
};

size_t common_length(std::string_view one, std::string_view other) {
  return character_start(one, std::ranges::mismatch(one, other).in1 - one.begin());
}

size_t Header::length_in(std::string_view turn) const {
  return turn.starts_with(prompted) ? prompted.size() : common_length(turn, shared);
}

std::string_view text_of(const jinja::Rendering& rendering, const Passage& passage) {
  return std::string_view(rendering.text).substr(passage.begin, passage.end - passage.begin);
}

bool is_answer(const Message& message) { return message.role == "assistant"; }

/// The start of a chat that shows how a template writes turns.
std::span<const Message> sample_chat(size_t count) {
  static const std::vector<Message> messages = {{"user", "?"}, {"assistant", "!"}, {"user", "?"}, {"assistant", "!"}};
  return std::span(messages).first(count);
}

}  // namespace

struct ChatTemplate::State {
  Tokenizer tokenizer;
  std::optional<jinja::Template> usual;
  std::optional<jinja::Template> for_tools;
  Entries defaults;
  std::optional<Header> header;  ///< for a chat without variables
  std::optional<int32_t> end_of_turn;
  bool ends_last_turn = false;  ///< some templates write the end of a turn only when another follows

  const jinja::Template& choose(const Entries& variables) const {
    if (for_tools && find(variables, "tools")->is_set()) return *for_tools;
    if (!usual) reject("the tokenizer has several chat templates, and none is named `default`; give one that name");
    return *usual;
  }

  jinja::Rendering render(std::span<const Message> messages, Entries variables, bool add_generation_prompt) const {
    put(variables, "messages", message_values(messages));
    put(variables, "add_generation_prompt", add_generation_prompt);
    return choose(variables).render(variables);
  }

  Header find_header(const Entries& variables) const {
    const std::string& name = choose(variables).name();
    const std::string prompt = render(sample_chat(1), variables, true).text;
    const size_t start = find_assistant_turns(render(sample_chat(2), variables, false), 1, name)[0].begin;
    const std::string prompted = prompt.substr(character_start(prompt, start));
    const jinja::Rendering longer = render(sample_chat(4), variables, false);
    const std::string_view earlier = text_of(longer, find_assistant_turns(longer, 2, name)[0]);
    return {prompted, prompted.substr(0, common_length(prompted, earlier))};
  }

  /// The added token that `text` ends in, apart from white space.
  std::optional<int32_t> last_added(std::string_view text) const {
    const std::vector<int32_t> ids = tokenizer.encode(jinja::strip(text, jinja::Ends::right), {.add_begin = false});
    return !ids.empty() && tokenizer.is_added(ids.back()) ? std::optional(ids.back()) : std::nullopt;
  }

  /// The added token at the end of a turn, or else just after it.
  std::optional<int32_t> token_ending(const jinja::Rendering& rendering, const Passage& turn) const {
    if (const std::optional<int32_t> token = last_added(text_of(rendering, turn))) return token;
    const std::string_view rest = jinja::strip(std::string_view(rendering.text).substr(turn.end), jinja::Ends::left);
    const std::vector<int32_t> ids = tokenizer.encode(rest, {.add_begin = false});
    return !ids.empty() && tokenizer.is_added(ids.front()) ? std::optional(ids.front()) : std::nullopt;
  }

  /// Extends an answer through an end token just after it. False if it has none, there or at its own end.
  bool take_end_token(const jinja::Rendering& rendering, Passage& answer) const {
    const std::string_view own = jinja::strip(text_of(rendering, answer), jinja::Ends::right);
    const std::string_view rest = jinja::strip(std::string_view(rendering.text).substr(answer.end), jinja::Ends::left);
    size_t following = 0;
    for (const std::optional<int32_t> token : {tokenizer.end_token(), end_of_turn}) {
      if (!token) continue;
      const std::string spelling = tokenizer.token_text(*token);
      if (own.ends_with(spelling)) return true;
      if (rest.starts_with(spelling)) following = spelling.size();
    }
    if (following > 0) answer.end = rendering.text.size() - rest.size() + following;
    return following > 0;
  }

  /// The range of ids from the end of the header through the end token, or else through the end of the turn.
  std::pair<size_t, size_t> answer_in(std::string_view turn, size_t offset, TokenCounter& counter,
                                      std::span<const int32_t> ids) const {
    const size_t first = counter.count_before(offset);
    const size_t trimmed = counter.count_before(offset + jinja::strip(turn, jinja::Ends::right).size());
    if (trimmed > first && tokenizer.is_added(ids[trimmed - 1])) return {first, trimmed};
    return {first, counter.count_before(offset + turn.size())};
  }

  MarkedIds mark(const jinja::Rendering& rendering, std::span<const Passage> answers) const {
    MarkedIds result{tokenizer.encode(rendering.text, {.add_begin = false})};
    result.is_answer.resize(result.ids.size());
    TokenCounter counter(tokenizer, rendering.text, result.ids);
    for (const Passage& answer : answers) {
      const auto [first, end] = answer_in(text_of(rendering, answer), answer.begin, counter, result.ids);
      for (size_t i = first; i < end; ++i) result.is_answer[i] = true;
    }
    return result;
  }

  MarkedIds encode(std::span<const Message> messages, const Entries& variables, const Header& start,
                   size_t prompt_messages) const {
    jinja::Rendering rendering = render(messages, variables, false);
    const std::vector<Passage> turns =
        find_assistant_turns(rendering, std::ranges::count_if(messages, is_answer), choose(variables).name());
    std::vector<Passage> answers;
    bool is_ended = true;
    for (size_t index = 0, turn = 0; index < messages.size(); ++index) {
      if (!is_answer(messages[index])) continue;
      Passage answer = turns[turn++];
      if (index < prompt_messages || !has_weight(messages[index])) continue;
      answer.begin += start.length_in(text_of(rendering, answer));
      // The answer before may have taken its end token from this turn.
      if (!answers.empty()) answer.begin = std::max(answer.begin, answers.back().end);
      answer.end = std::max(answer.begin, answer.end);
      is_ended = take_end_token(rendering, answer);
      answers.push_back(std::move(answer));
    }
    const std::optional<int32_t> end = end_of_turn ? end_of_turn : tokenizer.end_token();
    // A tool call may have an end token of its own.
    if (is_ended || !end || (ends_last_turn && last_added(text_of(rendering, answers.back())))) {
      return mark(rendering, answers);
    }
    Passage& last = answers.back();
    // White space after an added token is not marked, and would part the answer from its end.
    if (const std::string_view text = text_of(rendering, last); last_added(text)) {
      last.end = last.begin + jinja::strip(text, jinja::Ends::right).size();
    }
    rendering.text.resize(last.end);
    MarkedIds result = mark(rendering, answers);
    result.ids.push_back(*end);
    result.is_answer.push_back(true);
    return result;
  }

  void study_sample() {
    try {
      header = find_header(defaults);
      const jinja::Rendering sample = render(sample_chat(4), defaults, false);
      const std::vector<Passage> turns = find_assistant_turns(sample, 2, choose(defaults).name());
      const std::optional<int32_t> first = token_ending(sample, turns[0]);
      const std::optional<int32_t> last = token_ending(sample, turns[1]);
      end_of_turn = first ? first : last;
      ends_last_turn = last.has_value();
    } catch (const InputError&) {
      header.reset();  // the template may still write prompts, and encode_answers() meets the error again
    }
  }
};

std::optional<ChatTemplate> ChatTemplate::of(const Tokenizer& tokenizer) {
  const std::map<std::string, TemplateSource> sources = tokenizer.config_->chat_templates();
  if (sources.empty()) return std::nullopt;
  State state{.tokenizer = tokenizer, .defaults = {{"tools", nullptr}, {"documents", nullptr}}};
  for (const auto& [name, source] : sources) {
    if (name == "default") state.usual.emplace(source.text, source.origin);
    if (name == "tool_use") state.for_tools.emplace(source.text, source.origin);
  }
  for (const auto& [name, spelling] : tokenizer.special_tokens()) state.defaults.emplace_back(name, spelling);
  if (!tokenizer.chat_day_.empty()) {
    state.defaults.emplace_back("strftime_now", jinja::clock_stopped_on(tokenizer.chat_day_));
  }
  state.study_sample();
  return ChatTemplate(std::make_shared<const State>(std::move(state)));
}

std::string ChatTemplate::render(const Chat& chat, bool add_generation_prompt) const {
  return state_->render(chat.messages, with_variables(state_->defaults, chat.variables), add_generation_prompt).text;
}

std::vector<int32_t> ChatTemplate::encode_prompt(const Chat& chat) const {
  const Entries own = with_variables({}, chat.variables);
  for (const char* name : {"messages", "add_generation_prompt"}) {
    if (find(own, name) != nullptr) reject("the chat template's variable {} cannot be set; leave it out", name);
  }
  return state_->tokenizer.encode(render(chat, true), {.add_begin = false});
}

MarkedIds ChatTemplate::encode_answers(const Chat& chat, size_t prompt_messages) const {
  const Entries variables = with_variables(state_->defaults, chat.variables);
  const Header header = state_->header && chat.variables.empty() ? *state_->header : state_->find_header(variables);
  return state_->encode(chat.messages, variables, header, prompt_messages);
}

std::optional<int32_t> ChatTemplate::end_of_turn() const { return state_->end_of_turn; }

}  // namespace octavo
