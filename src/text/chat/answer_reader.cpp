#include "text/chat/answer_reader.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <optional>
#include <random>
#include <utility>

#include "core/error.h"
#include "io/json.h"
#include "text/characters.h"
#include "text/grammar/grammar.h"

namespace octavo {
namespace {

using Kind = AnswerPart::Kind;

constexpr std::string_view kBlank = " \t\r\n";
constexpr std::string_view kNameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
constexpr std::string_view kLetters = kNameCharacters.substr(0, 52);
constexpr std::string_view kIdCharacters = kNameCharacters.substr(0, 62);
/// Within markup. It bounds what is read again with each token.
constexpr size_t kLongestBlank = 256;

/// Reads markup and names in turn, for as long as the text fits them.
class Cursor {
 public:
  Cursor(std::string_view text, size_t at) : text_(text), at_(at) {}

  Cursor& markup(std::string_view markup) {
    for (const char byte : markup) {
      if (kBlank.find(byte) != std::string_view::npos) continue;
      run(kBlank, kLongestBlank);
      if (fits() && text_[at_] != byte) state_ = State::differs;
      if (!fits()) break;
      ++at_;
    }
    return *this;
  }

  std::string_view name() {
    run(kBlank, kLongestBlank);
    return run(kNameCharacters, kLongestToolName);
  }

  bool fits() const { return state_ == State::fits; }
  /// More text could still fit.
  bool ran_out() const { return state_ == State::ran_out; }
  size_t at() const { return at_; }

 private:
  enum class State : uint8_t { fits, ran_out, differs };

  std::string_view run(std::string_view characters, size_t longest) {
    if (!fits()) return {};
    const std::string_view rest = text_.substr(at_, longest + 1);
    const size_t length = std::min(rest.find_first_not_of(characters), rest.size());
    if (length == rest.size()) state_ = length > longest ? State::differs : State::ran_out;
    at_ += length;
    return rest.substr(0, length);
  }

  std::string_view text_;
  size_t at_;
  State state_ = State::fits;
};

/// Nine letters and digits, since Mistral's templates take no other id back.
std::string fresh_call_id() {
  thread_local std::mt19937_64 random(uint64_t{std::random_device()()} << 32 | std::random_device()());
  std::string id(9, ' ');
  for (char& character : id) character = kIdCharacters[random() % kIdCharacters.size()];
  return id;
}

std::optional<nlohmann::json> valid_object(std::string_view text) {
  // The parser passes over a byte-order mark, and takes a null byte for the end.
  const size_t first = text.find_first_not_of(kBlank);
  if (first == std::string_view::npos || text[first] != '{' || text.find('\0') != std::string_view::npos) return {};
  try {
    return parse_json(text, "a tool call");
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// Models mix up the usual keys of the arguments, and some write those as a string.
std::optional<AnswerPart> call_in_object(std::string_view text, const std::string& arguments_key) {
  const std::optional<nlohmann::json> object = valid_object(text);
  if (!object || !object->contains("name") || !object->at("name").is_string()) return std::nullopt;
  AnswerPart call{Kind::call, "{}", object->at("name").get<std::string>()};
  for (const auto& [key, value] : object->items()) {
    if (key == "name" || key == "type" || key == "id") continue;
    if (key != arguments_key && key != "arguments" && key != "parameters") return std::nullopt;
    call.text = value.is_string() ? value.get<std::string>() : std::string(json_member(text, key));
  }
  return call;
}

}  // namespace

bool is_tool_name(std::string_view name) {
  return !name.empty() && name.size() <= kLongestToolName &&
         name.find_first_not_of(kNameCharacters) == std::string_view::npos;
}

AnswerReader::AnswerReader(AnswerSyntax syntax) : syntax_(std::move(syntax)), held_(syntax_.begun) {
  if (syntax_.reasoning.opening.empty() || syntax_.start == AnswerSyntax::Start::content) {
    phase_ = Phase::content;
  } else if (syntax_.start == AnswerSyntax::Start::reasoning) {
    phase_ = Phase::reasoning;
    skips_blank_ = true;
  }
}

std::vector<AnswerPart> AnswerReader::add(std::string_view text, bool is_last) {
  held_ += text;
  is_last_ = is_last;
  for (bool goes_on = true; goes_on;) {
    switch (phase_) {
      case Phase::start: goes_on = read_start(); break;
      case Phase::reasoning: goes_on = read_reasoning(); break;
      case Phase::content: goes_on = read_content(); break;
      case Phase::call_head: goes_on = read_call_head(); break;
      case Phase::call_body: goes_on = read_call_body(); break;
      case Phase::call_tags: goes_on = read_call_tags(); break;
      case Phase::after_call: goes_on = read_after_call(); break;
      case Phase::done: goes_on = false; break;
    }
  }
  held_.erase(0, std::exchange(read_, 0));
  const bool awaits_markup = !is_last && !syntax_.tools.empty();
  if (phase_ == Phase::content && !skips_blank_ && !awaits_markup) append(Kind::content, std::exchange(blank_, {}));
  return std::exchange(parts_, {});
}

void AnswerReader::append(Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (parts_.empty() || parts_.back().kind != kind) parts_.push_back({kind});
  parts_.back().text += text;
}

void AnswerReader::release(Kind kind, size_t length) {
  std::string_view text = unread().substr(0, length);
  read_ += text.size();
  if (skips_blank_) text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  const size_t end = text.find_last_not_of(kBlank) + 1;
  if (end > 0) {
    append(kind, std::exchange(blank_, {}));
    append(kind, text.substr(0, end));
    skips_blank_ = false;
    has_content_ |= kind == Kind::content;
  }
  blank_ += text.substr(end);
}

bool AnswerReader::read_start() {
  const Cursor tag = Cursor(unread(), 0).markup(syntax_.reasoning.opening);
  if (tag.ran_out() && !is_last_) return false;
  phase_ = tag.fits() ? Phase::reasoning : Phase::content;
  skips_blank_ = tag.fits();
  if (tag.fits()) read_ += tag.at();
  return true;
}

bool AnswerReader::read_reasoning() {
  const std::string_view text = unread();
  const std::string& closing = syntax_.reasoning.closing;
  size_t at = text.find(closing.front());
  for (; at != std::string_view::npos; at = text.find(closing.front(), at + 1)) {
    if (text.substr(at).starts_with(closing) || (!is_last_ && closing.starts_with(text.substr(at)))) break;
  }
  release(Kind::reasoning, at);
  if (!unread().starts_with(closing)) return false;
  read_ += closing.size();
  blank_.clear();
  skips_blank_ = true;
  phase_ = Phase::content;
  return true;
}

bool AnswerReader::read_content() {
  const std::string& opening = syntax_.calls.opening;
  const size_t first = opening.find_first_not_of(kBlank);
  const char sign = first == std::string::npos ? '{' : opening[first];
  const bool only_starts = opening.find_first_of(kLetters) == std::string::npos;
  while (!syntax_.tools.empty() && !unread().empty()) {
    release(Kind::content, unread().find(sign));
    if (unread().empty() || (only_starts && has_content_)) break;
    const Cursor markup = Cursor(unread(), 0).markup(opening);
    if (markup.fits()) return begin_call(markup.at(), 0);
    if (markup.ran_out() && !is_last_) return false;
    release(Kind::content, 1);
  }
  release(Kind::content, std::string_view::npos);
  return false;
}

bool AnswerReader::begin_call(size_t markup, size_t earlier_closing) {
  call_ = {.earlier_closing = earlier_closing, .begin = markup, .id = fresh_call_id()};
  phase_ = Phase::call_head;
  return true;
}

bool AnswerReader::give_up_call(size_t length) {
  read_ += call_.earlier_closing;
  release(Kind::content, std::max(length, call_.earlier_closing) - call_.earlier_closing);
  phase_ = Phase::content;
  return true;
}

bool AnswerReader::read_call_head() {
  const CallSyntax& calls = syntax_.calls;
  Cursor head(unread(), call_.begin);
  if (calls.arguments_key.empty()) {
    call_.name = head.name();
    head.markup(calls.after_name);
    if (!calls.after_id.empty()) head.name();
    head.markup(calls.after_id);
  }
  if (calls.after_tags.empty()) head.markup("{");
  if (head.ran_out() && !is_last_) return false;
  if (!head.fits()) return give_up_call(call_.begin);
  call_.end = head.at();
  if (!calls.after_tags.empty()) {
    call_.begin = call_.end;
    phase_ = Phase::call_tags;
    return syntax_.parameters.contains(call_.name) || give_up_call(call_.end);
  }
  call_.begin = head.at() - 1;
  call_.nesting.take('{');
  if (calls.arguments_key.empty()) look_for_trigger();
  phase_ = Phase::call_body;
  return true;
}

void AnswerReader::look_for_trigger() {
  call_.has_looked = true;
  const bool is_bare = syntax_.calls.arguments_key.empty();
  const std::string_view before = unread().substr(0, call_.end - 1);
  const auto found = std::ranges::find_if(syntax_.triggers, [&](const CallTrigger& trigger) {
    if (is_bare) return trigger.name == call_.name && before.find(trigger.text) != std::string_view::npos;
    const std::string_view head = trim(before.substr(call_.begin));
    return std::string_view(before.begin(), head.end()).ends_with(trigger.text) && trigger.text.ends_with(head);
  });
  if (found == syntax_.triggers.end()) return;
  call_.name = found->name;
  call_.arguments = before.size();
  if (syntax_.streams_calls) call_.streamed = call_.arguments;
}

void AnswerReader::scan_call_body() {
  const std::string_view text = unread();
  const int64_t depth_of_arguments = syntax_.calls.arguments_key.empty() ? 1 : 2;
  while (call_.end < text.size() && call_.nesting.depth() > 0) {
    call_.nesting.take(text[call_.end++]);
    if (!call_.has_looked && call_.nesting.depth() == depth_of_arguments) look_for_trigger();
    if (call_.arguments > 0 && call_.arguments_end == 0 && call_.nesting.depth() < depth_of_arguments)
      call_.arguments_end = call_.end;
  }
  const size_t end = call_.arguments_end > 0 ? call_.arguments_end : call_.end;
  if (call_.streamed == 0 || call_.streamed == end) return;
  const size_t sent = std::exchange(call_.streamed, end);
  parts_.push_back({Kind::arguments, std::string(text.substr(sent, end - sent)), call_.name, call_.id});
}

std::optional<AnswerPart> AnswerReader::unvouched_call() const {
  const std::string_view json = unread().substr(call_.begin, call_.end - call_.begin);
  std::optional<AnswerPart> call = syntax_.calls.arguments_key.empty()
                                       ? AnswerPart{Kind::call, std::string(json), call_.name}
                                       : call_in_object(json, syntax_.calls.arguments_key);
  if (!call || std::ranges::count(syntax_.tools, call->name) == 0 || !valid_object(call->text)) return {};
  const auto strict = syntax_.strict_schemas.find(call->name);
  const bool fits = strict == syntax_.strict_schemas.end() ||
                    fits_structure(structure::json(strict->second), std::string(trim(call->text)));
  return fits ? call : std::nullopt;
}

bool AnswerReader::read_call_body() {
  scan_call_body();
  if (call_.nesting.depth() > 0) {
    if (!is_last_) return false;
    if (call_.streamed == 0) return give_up_call(call_.end);
    if (call_.arguments_end == 0) {  // what has been sent cannot become content
      read_ += call_.end;
      return false;
    }
  }
  const std::string_view vouched = unread().substr(call_.arguments, call_.arguments_end - call_.arguments);
  std::optional<AnswerPart> call =
      vouched.empty() ? unvouched_call() : AnswerPart{Kind::call, std::string(vouched), call_.name};
  if (!call) return give_up_call(call_.end);
  return end_call(*std::move(call));
}

bool AnswerReader::read_call_tags() {
  const std::string_view text = unread();
  for (;;) {
    const Cursor closing = Cursor(text, call_.end).markup(syntax_.calls.after_tags);
    const Cursor opening = Cursor(text, call_.end).markup(kParameterOpening);
    if (closing.fits()) break;
    if (!opening.fits()) return (is_last_ || (!closing.ran_out() && !opening.ran_out())) && give_up_call(call_.end);
    const size_t end = text.find(kParameterClosing, std::max(opening.at(), call_.searched));
    call_.searched =
        end == std::string_view::npos ? text.size() - std::min(text.size(), kParameterClosing.size()) : end;
    if (end == std::string_view::npos) return is_last_ && give_up_call(call_.end);
    const std::string_view inside = text.substr(opening.at(), end - opening.at());
    const size_t key_end = inside.find_first_of(">\n");
    if (key_end == std::string_view::npos || inside[key_end] != '>') return give_up_call(call_.end);
    const std::string key(inside.substr(0, key_end));
    const std::optional<std::string> value = syntax_.parameters.at(call_.name).json_of(key, inside.substr(key_end + 1));
    if (!value) return give_up_call(call_.end);
    // As in JSON, the last value of a key counts.
    const auto [place, is_new] = call_.places.try_emplace(key, call_.members.size());
    if (is_new) call_.members.emplace_back();
    call_.members[place->second] = fmt::format("{}: {}", nlohmann::json(key).dump(), *value);
    call_.end = end + kParameterClosing.size();
  }
  const bool is_vouched = std::ranges::any_of(syntax_.triggers, [&](const CallTrigger& trigger) {
    return trigger.name == call_.name && text.substr(0, call_.begin + 1).ends_with(trigger.text);
  });
  if (!is_vouched && syntax_.strict_schemas.contains(call_.name)) return give_up_call(call_.end);
  return end_call({Kind::call, fmt::format("{{{}}}", fmt::join(call_.members, ", ")), call_.name});
}

bool AnswerReader::end_call(AnswerPart call) {
  call.id = call_.id;
  parts_.push_back(std::move(call));
  read_ += call_.end;
  if (!has_content_) blank_.clear();
  skips_blank_ = true;
  phase_ = syntax_.ends_at_call ? Phase::done : Phase::after_call;
  return true;
}

bool AnswerReader::read_after_call() {
  const Cursor separator = Cursor(unread(), 0).markup(syntax_.calls.separator);
  const Cursor closing = Cursor(unread(), 0).markup(syntax_.calls.closing);
  if ((separator.ran_out() || closing.ran_out()) && !is_last_) return false;
  if (separator.fits()) return begin_call(separator.at(), closing.fits() ? closing.at() : 0);
  if (closing.fits() || closing.ran_out()) read_ += closing.at();
  phase_ = Phase::content;
  return true;
}

}  // namespace octavo
