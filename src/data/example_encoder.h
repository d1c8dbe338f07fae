#pragma once

#include <exception>

#include "data/example.h"
#include "data/rows.h"
#include "text/chat/rendered_chat.h"
#include "translate/translation.h"

namespace octavo {

/// As an Example has it of its source.
uint64_t text_hash(std::string_view text);

/// Turns rows into examples. Safe to share between threads.
class ExampleEncoder {
 public:
  /// Chats take the tokenizer's template, or else a plain one.
  ExampleEncoder(const Tokenizer& tokenizer, const Translation& translation);

  /// Refuses a kind of row that this tokenizer cannot serve at all, which is no fault of the row's.
  void require_support(const DataRow& row) const;

  /// A row that cannot be trained on is an InputError, which does not say where the row is. A chat gives several
  /// examples where its template rewrites earlier turns, and any other row gives one.
  std::vector<Example> encode_all(const DataRow& row) const;
  /// For one side of a preference, which must be a single example.
  Example encode(const DataRow& row) const;

  /// The ids that ask for an answer.
  std::vector<int32_t> encode_prompt(const PromptRow& row) const;
  std::vector<int32_t> encode_prompt(const TranslationRow& row) const;
  /// Whether the model has learned markers for this row's languages.
  bool shows_tags(const TranslationRow& row) const;

  /// Whether chats take the tokenizer's template, and not the plain one.
  bool has_own_template() const { return has_own_template_; }

  /// Covers all that decides the ids.
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  template <class Row>
  std::vector<Example> examples_of(const Row& row) const;
  std::vector<Example> examples_of(const TextRow& row) const;
  std::vector<Example> examples_of(const IdsRow& row) const;
  std::vector<Example> examples_of(const CompletionRow& row) const;
  std::vector<Example> examples_of(const ChatRow& row) const;
  std::vector<Example> examples_of(const TranslationRow& row) const;

  Tokenizer tokenizer_;
  int32_t end_token_;
  bool has_own_template_;
  // A chat template that cannot be used must not stop rows that have no need of it.
  std::optional<ChatTemplate> chat_;
  std::optional<RenderedChats> rendered_chats_;
  std::optional<TranslationPrompts> translations_;
  std::exception_ptr chat_error_;
  std::exception_ptr translation_error_;
  std::string fingerprint_;
};

}  // namespace octavo
