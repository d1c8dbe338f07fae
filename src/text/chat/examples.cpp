#include <utility>

#include "core/error.h"
#include "text/chat/answers.h"
#include "text/chat/losses.h"

namespace octavo {
namespace {

/// Each further example repeats the chat so far, so their tokens grow as the square of their number.
constexpr size_t kMostExamples = 256;

class ExampleMaker {
 public:
  ExampleMaker(const AnswerMarker& marker, const Chat& chat, size_t prompt_messages)
      : marker_(marker),
        messages_(chat.messages),
        values_(marker.renderer().values(chat.variables)),
        header_(marker.header(values_)) {
    for (size_t index = prompt_messages; index < messages_.size(); ++index) {
      if (messages_[index].role == "assistant" && weight_of(messages_[index]) != false) untrained_.push_back(index);
    }
  }

  std::vector<MarkedIds> run() {
    if (!untrained_.empty()) take_whole_answers(marker_.render(messages_, values_, header_));
    while (!untrained_.empty()) {
      if (examples_.size() == kMostExamples) {
        reject("the chat template rewrites earlier turns, so this chat makes over {} examples; split it",
               kMostExamples);
      }
      take_as_last(untrained_.back());
    }
    return std::move(examples_);
  }

 private:
  /// Makes an example of the answers that this rendering has in full, with all their context before them. If the last
  /// of the untrained answers is not among them, it only returns what that one lacks.
  std::optional<ChatPart> take_whole_answers(AnsweredChat chat) {
    const ChatLosses losses(marker_.renderer(), chat.messages, chat.rendering, chat.answers);
    const auto lack_of = [&](size_t message) {
      const ChatPart* context = losses.missing_context(message, chat.answers[message].end);
      return context != nullptr ? context : losses.missing_from_answer(message);
    };
    if (const ChatPart* lack = lack_of(untrained_.back())) return *lack;
    std::vector<size_t> whole;
    for (const size_t message : std::exchange(untrained_, {})) {
      (lack_of(message) == nullptr ? whole : untrained_).push_back(message);
    }
    examples_.push_back(marker_.mark(std::move(chat), values_, whole));
    return std::nullopt;
  }

  /// Ends the chat at this answer, as it stands when the model gives it.
  void take_as_last(size_t message) {
    const std::span<const Message> messages = messages_.first(message + 1);
    std::optional<ChatPart> first_lack;
    for (const AnswerForm form : answer_forms(messages.back())) {
      AnsweredChat chat = marker_.render(messages, values_, header_, form);
      if (form.hides_tags && writes_own_thought(chat)) continue;
      if (lacks_context(chat)) chat = after_prompt(std::move(chat));
      const std::optional<ChatPart> lack = take_whole_answers(std::move(chat));
      if (!lack) return;
      if (!first_lack) first_lack = lack;
    }
    reject_loss(first_lack.value(), messages);
  }

  /// The answer as it is, and then the other ways in which a template might keep its reasoning.
  std::vector<AnswerForm> answer_forms(const Message& answer) const {
    std::vector<AnswerForm> forms(1);
    if (!answer.extras.empty()) {
      for (const std::string_view field : kReasoningFields) forms.push_back({field});
    }
    const bool folds = marker_.renderer().has_think_tags() && answer.content.find("</think>") == std::string::npos;
    const std::string_view field = folds ? "content" : "";
    forms.push_back({field});
    if (answer.content.find(kHiddenBracket) == std::string::npos) forms.push_back({field, true});
    return forms;
  }

  /// Finding no reasoning, some templates write an empty one before the answer.
  static bool writes_own_thought(const AnsweredChat& chat) {
    size_t previous = 0;
    for (const Insertion& one : chat.rendering.text.insertions()) {
      if (chat.rendering.parts[one.source].message == chat.messages.size() - 1) {
        return chat.rendering.text_of({previous, one.begin}).find("</think>") != std::string_view::npos;
      }
      previous = one.end;
    }
    return false;
  }

  bool lacks_context(const AnsweredChat& chat) const {
    const ChatLosses losses(marker_.renderer(), chat.messages, chat.rendering);
    return losses.missing_context(chat.messages.size() - 1, chat.answers.back().end) != nullptr;
  }

  /// The last answer alone, after the prompt that asks for it. Mistral's templates write the system message only there.
  AnsweredChat after_prompt(AnsweredChat chat) const {
    TracedText text = marker_.renderer().render(chat.messages.first(chat.messages.size() - 1), values_, true).text;
    const jinja::Passage answer = chat.answers.back();
    // The answers in the prompt keep no place, so each lacks its context, and gets an example of its own.
    chat.answers.assign(chat.answers.size(), {});
    chat.answers.back() = {text.size(), text.size() + answer.end - answer.begin};
    chat.rendering.text = std::move(text.append(chat.rendering.text, answer.begin));
    return chat;
  }

  const AnswerMarker& marker_;
  std::span<const Message> messages_;
  ChatValues values_;
  TurnHeader header_;
  std::vector<size_t> untrained_;  ///< the answers that no example has yet, in order
  std::vector<MarkedIds> examples_;
};

}  // namespace

std::vector<MarkedIds> ChatTemplate::encode_examples(const Chat& chat, size_t prompt_messages) const {
  check_roles(marker_->renderer(), chat.messages);
  return ExampleMaker(*marker_, chat, prompt_messages).run();
}

}  // namespace octavo
