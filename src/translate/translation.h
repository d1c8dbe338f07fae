#pragma once

// How a model is asked to translate. docs/fine-tuning.md describes the template and the saved record.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/chat.h"
#include "translate/guidance.h"

namespace octavo {

struct LanguagePair {
  std::string from;
  std::string to;

  /// With each code as `canonical_language` spells it.
  LanguagePair canonical() const;
  LanguagePair reversed() const { return {to, from}; }
  auto operator<=>(const LanguagePair&) const = default;
};

/// What a model keeps of its training as a translator.
struct Translation {
  static constexpr int64_t kVersion = 2;

  std::string pattern;              ///< the template, with `{source}` and the like
  bool chat = false;                ///< it is a user's message, which the chat template then renders
  std::vector<LanguagePair> pairs;  ///< canonical, in the order in which they were first trained
  /// By code. They are part of the prompt, so they must outlast changes to the table of languages.
  std::map<std::string, std::string> names;
  /// A published model's prompt, which is never saved. It keeps a last space, and may spell a token with a code.
  bool is_verbatim = false;
  std::map<LanguagePair, Cues> cues;  ///< that the training of each pair had, if it had any

  /// With no pairs yet. An empty pattern stands for the default. Refuses a malformed one.
  static Translation with_pattern(std::string_view pattern, bool chat);

  bool knows(const LanguagePair& pair) const;
  /// The closest known pairs. A code may be empty, and `en` may stand for `en-gb`, but no script for another.
  std::vector<LanguagePair> covered_by(const LanguagePair& pair) const;
  /// The same, where `en-gb` may stand for `en` as well.
  std::vector<LanguagePair> meant_by(const LanguagePair& asked) const;
  /// The one known pair that a request means. Refuses any other, and lists those that are known.
  LanguagePair resolve(const LanguagePair& asked) const;
  void add(const LanguagePair& pair, Cues trained = 0);
  /// Those that it learned for a known pair or, if that names no source, for all the pairs with its target.
  Cues cues_for(const LanguagePair& pair) const;
  /// "en to de, de to en"
  std::string describe_pairs() const;
  std::string name_of(std::string_view code) const;

  /// The pattern filled in, with the source in NFC, up to where the translation starts. `lead` is the space that
  /// belongs to the answer. The fields are insertions.
  struct Filled {
    TracedText text;
    std::string lead;
  };
  Filled fill(const LanguagePair& pair, std::string_view source) const;
};

/// Turns sentences into a model's prompts. Special tokens that are typed in them stay text. Safe to share between
/// threads.
class TranslationPrompts {
 public:
  TranslationPrompts(Tokenizer tokenizer, Translation translation);

  /// The ids after which the translation is to follow.
  std::vector<int32_t> prompt(const LanguagePair& pair, std::string_view source, const Guidance& guidance = {}) const;
  /// Those that the model follows. An instruct model, as it was published, takes a formality and a context.
  Cues cues_for(const LanguagePair& pair) const;

  /// Those ids, and then the translation and its end token as the answer.
  MarkedIds example(const LanguagePair& pair, std::string_view source, std::string_view target,
                    const Guidance& guidance = {}) const;
  int32_t end_token() const { return end_token_; }

 private:
  /// What the model reads, which in a chat is the rendered message.
  Translation::Filled render(const LanguagePair& pair, std::string_view source, const Guidance& guidance) const;
  std::vector<int32_t> encode(const TracedText& rendered) const;

  Tokenizer tokenizer_;
  Translation translation_;
  std::optional<ChatTemplate> chat_;
  std::vector<int32_t> opening_;  ///< such as BOS, unless a chat template is there to write it
  std::string chat_lead_;         ///< what the chat template puts between its prompt and the answer
  bool takes_codes_ = false;      ///< the chat template writes the whole prompt, as TranslateGemma's does
  int32_t end_token_;
};

}  // namespace octavo
