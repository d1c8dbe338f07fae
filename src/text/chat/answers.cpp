#include "text/chat/answers.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "core/error.h"
#include "text/jinja/strings.h"
#include "text/tokenizer/token_counter.h"
#include "text/utf8.h"

namespace octavo {
namespace {

using jinja::Ends;
using jinja::Passage;

size_t common_length(std::string_view one, std::string_view other) {
  return character_start(one, std::ranges::mismatch(one, other).in1 - one.begin());
}

/// Where the end that `one` shares with `other` begins in it.
size_t common_end(std::string_view one, std::string_view other) {
  size_t start = one.rend() - std::ranges::mismatch(one | std::views::reverse, other | std::views::reverse).in1;
  while (start < one.size() && is_continuation_byte(one[start])) ++start;
  return start;
}

/// The start of a chat that shows how a template writes turns.
std::span<const Message> sample_chat(size_t count) {
  static const std::vector<Message> messages = {{"user", "?"}, {"assistant", "!"}, {"user", "?"}, {"assistant", "!"}};
  return std::span(messages).first(count);
}

/// The end of a passage, less white space.
size_t trimmed_end(const ChatRendering& rendering, const Passage& passage) {
  return passage.begin + jinja::strip(rendering.text_of(passage), Ends::right).size();
}

size_t skip_spaces(const ChatRendering& rendering, size_t at) {
  return rendering.text.size() - jinja::strip(rendering.text_of({at, rendering.text.size()}), Ends::left).size();
}

/// Marks each passage through its end token, or else through its end.
MarkedIds mark_passages(const Tokenizer& tokenizer, const ChatRendering& rendering, std::span<const Passage> passages) {
  MarkedIds result{tokenizer.encode_traced(rendering.text)};
  result.is_answer.resize(result.ids.size());
  TokenCounter counter(tokenizer, rendering.text, result.ids);
  for (const Passage& passage : passages) {
    const size_t first = counter.count_before(passage.begin);
    size_t end = counter.count_before(trimmed_end(rendering, passage));
    if (end <= first || !tokenizer.is_added(result.ids[end - 1])) end = counter.count_before(passage.end);
    for (size_t i = first; i < end; ++i) result.is_answer[i] = true;
  }
  return result;
}

/// What lies between two pieces of a message's own text, or between one and an end of its turn.
struct Gap {
  Passage before;  ///< the markup up to any text of another speaker's
  Passage after;   ///< and that after it

  bool is_interrupted() const { return before.end != after.end; }
};

std::vector<Gap> find_gaps(const AnsweredChat& chat, size_t message) {
  const Passage& turn = chat.answers[message];
  std::vector<Gap> gaps{{turn, turn}};
  std::set<size_t> written;
  size_t previous = SIZE_MAX;
  for (const Insertion& one : overlapping(chat.rendering.text.insertions(), turn.begin, turn.end)) {
    const ChatPart& part = chat.rendering.parts[one.source];
    const bool is_foreign = part.kind == ChatPart::Kind::result ||
                            (part.kind == ChatPart::Kind::content && chat.messages[part.message].role != "assistant");
    if (!is_foreign && (part.message != message || part.kind == ChatPart::Kind::other)) continue;
    // The markup of a result may repeat the name of its call.
    if (part.kind == ChatPart::Kind::call && one.source != previous && !written.insert(one.source).second) continue;
    previous = one.source;
    const size_t begin = std::max(one.begin, turn.begin);
    const Passage rest{std::min(one.end, turn.end), turn.end};
    Gap& gap = gaps.back();
    gap.before.end = std::min(gap.before.end, begin);
    if (is_foreign) {
      gap.after = rest;
    } else {
      gap.after.end = begin;
      gaps.push_back({rest, rest});
    }
  }
  return gaps;
}

}  // namespace

size_t TurnHeader::length_in(std::string_view turn) const {
  return turn.starts_with(prompted) ? prompted.size() : common_length(turn, shared);
}

AnswerMarker::AnswerMarker(ChatRenderer renderer) : renderer_(std::move(renderer)) {
  const ChatValues values = renderer_.values("");
  try {
    header_ = find_header(values);
    const ChatRendering sample = renderer_.render(sample_chat(4), values, false);
    const std::vector<Passage> turns = find_assistant_turns(sample, 2, renderer_.name(values));
    const std::optional<int32_t> first = token_ending(sample, turns[0]);
    const std::optional<int32_t> last = token_ending(sample, turns[1]);
    end_of_turn_ = first ? first : last;
    ends_last_turn_ = last.has_value();
  } catch (const InputError&) {
    header_.reset();  // the template may still write prompts, and header() meets the error again
  }
}

TurnHeader AnswerMarker::find_header(const ChatValues& values) const {
  const std::string& name = renderer_.name(values);
  const std::string prompt = renderer_.render(sample_chat(1), values, true).text.bytes();
  const size_t start = find_assistant_turns(renderer_.render(sample_chat(2), values, false), 1, name)[0].begin;
  const std::string prompted = prompt.substr(character_start(prompt, start));
  const ChatRendering longer = renderer_.render(sample_chat(4), values, false);
  const std::string_view earlier = longer.text_of(find_assistant_turns(longer, 2, name)[0]);
  return {prompted, prompted.substr(0, common_length(prompted, earlier))};
}

TurnHeader AnswerMarker::header(const ChatValues& values) const {
  return header_ && values.parts.empty() ? *header_ : find_header(values);
}

AnsweredChat AnswerMarker::render(std::span<const Message> messages, const ChatValues& values, const TurnHeader& header,
                                  AnswerForm last) const {
  AnsweredChat chat{messages, renderer_.render(messages, values, false, last), std::vector<Passage>(messages.size())};
  const auto count = static_cast<size_t>(std::ranges::count(messages, "assistant", &Message::role));
  const std::vector<Passage> turns = find_assistant_turns(chat.rendering, count, renderer_.name(values));
  if (last.hides_tags) {
    TracedText& text = chat.rendering.text;
    text = text.rewritten([&](std::string_view& rest, std::string& out) {
      out += rest.front() == kHiddenBracket && out.size() >= turns.back().begin ? '<' : rest.front();
      rest.remove_prefix(1);
    });
  }
  auto turn = turns.begin();
  for (size_t index = 0; index < messages.size(); ++index) {
    if (messages[index].role != "assistant") continue;
    chat.answers[index] = {turn->begin + header.length_in(chat.rendering.text_of(*turn)), turn->end};
    ++turn;
  }
  return chat;
}

/// The added token that a passage ends in, apart from white space.
std::optional<int32_t> AnswerMarker::last_added(const ChatRendering& rendering, const Passage& passage) const {
  const Tokenizer& tokenizer = renderer_.tokenizer();
  const auto ids = tokenizer.encode_traced(rendering.text.part(passage.begin, trimmed_end(rendering, passage)));
  return !ids.empty() && tokenizer.is_added(ids.back()) ? std::optional(ids.back()) : std::nullopt;
}

/// The added token at the end of a turn, or else just after it.
std::optional<int32_t> AnswerMarker::token_ending(const ChatRendering& rendering, const Passage& turn) const {
  if (const std::optional<int32_t> token = last_added(rendering, turn)) return token;
  const Tokenizer& tokenizer = renderer_.tokenizer();
  const auto ids = tokenizer.encode_traced(rendering.text.part(skip_spaces(rendering, turn.end), SIZE_MAX));
  return !ids.empty() && tokenizer.is_added(ids.front()) ? std::optional(ids.front()) : std::nullopt;
}

/// Extends an answer through an end token just after it. False if it has none, there or at its own end.
bool AnswerMarker::take_end_token(const ChatRendering& rendering, Passage& answer) const {
  const size_t own_end = trimmed_end(rendering, answer);
  const size_t next = skip_spaces(rendering, answer.end);
  size_t following = 0;
  for (const std::optional<int32_t> token : {renderer_.tokenizer().end_token(), end_of_turn_}) {
    if (!token) continue;
    const std::string spelling = renderer_.tokenizer().token_text(*token);
    const auto stands_at = [&](size_t at) {
      return rendering.text_of({at, at + spelling.size()}) == spelling &&
             !rendering.text.is_inserted(at, at + spelling.size());
    };
    if (own_end >= answer.begin + spelling.size() && stands_at(own_end - spelling.size())) return true;
    if (stands_at(next)) following = spelling.size();
  }
  if (following > 0) answer.end = next + following;
  return following > 0;
}

/// Some templates write a tool's result inside the turn that called it. The markup around the assistant's own text is
/// then its to write only as far as the same answer has it without any result.
std::vector<Passage> AnswerMarker::without_results(const AnsweredChat& chat, const ChatValues& values,
                                                   size_t message) const {
  const Passage& turn = chat.answers[message];
  const std::vector<Gap> gaps = find_gaps(chat, message);
  if (std::ranges::none_of(gaps, &Gap::is_interrupted)) return {turn};
  const Message alone[] = {sample_chat(1)[0], chat.messages[message]};
  const AnsweredChat plain = render(alone, values, header(values));
  const std::vector<Gap> usual = find_gaps(plain, 1);
  std::vector<Passage> passages{turn};
  for (size_t index = 0; index < gaps.size(); ++index) {
    const Gap& gap = gaps[index];
    if (!gap.is_interrupted()) continue;
    const bool is_last = index + 1 == gaps.size();
    const Gap& same = is_last ? usual.back() : usual[std::min(index, usual.size() - 1)];
    const std::string_view closing =
        plain.rendering.text_of({same.before.begin, trimmed_end(plain.rendering, same.before)});
    size_t shared = common_length(chat.rendering.text_of(gap.before), closing);
    // The end token may begin as the result's markup does, and half of it is not to be learnt.
    if (const std::optional<int32_t> end = last_added(plain.rendering, same.before); end && shared < closing.size()) {
      const size_t end_size = renderer_.tokenizer().token_text(*end).size();
      shared = std::min(shared, closing.size() - std::min(closing.size(), end_size));
    }
    passages.back().end = gap.before.begin + shared;
    if (is_last) break;
    const size_t used = same.is_interrupted() ? 0 : shared;
    const std::string_view opening = plain.rendering.text_of(same.after).substr(used);
    passages.push_back({gap.after.begin + common_end(chat.rendering.text_of(gap.after), opening), turn.end});
  }
  return passages;
}

MarkedIds AnswerMarker::mark(AnsweredChat chat, const ChatValues& values, std::span<const size_t> trained) const {
  const Tokenizer& tokenizer = renderer_.tokenizer();
  ChatRendering& rendering = chat.rendering;
  std::vector<Passage> passages;
  bool is_ended = true;
  for (const size_t message : trained) {
    Passage& answer = chat.answers[message];
    // The answer before may have taken its end token from this turn.
    if (!passages.empty()) answer.begin = std::max(answer.begin, passages.back().end);
    answer.end = std::max(answer.begin, answer.end);
    is_ended = take_end_token(rendering, answer);
    std::ranges::move(without_results(chat, values, message), std::back_inserter(passages));
  }
  const std::optional<int32_t> end = end_of_turn_ ? end_of_turn_ : tokenizer.end_token();
  if (is_ended || !end || passages.empty()) return mark_passages(tokenizer, rendering, passages);
  Passage& last = passages.back();
  if (last_added(rendering, last)) {
    if (ends_last_turn_) return mark_passages(tokenizer, rendering, passages);  // a tool call's own end token
    last.end = trimmed_end(rendering, last);  // white space after it is not marked, and would part the two
  }
  rendering.text = rendering.text.part(0, last.end);
  MarkedIds result = mark_passages(tokenizer, rendering, passages);
  result.ids.push_back(*end);
  result.is_answer.push_back(true);
  return result;
}

}  // namespace octavo
