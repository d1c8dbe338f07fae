#pragma once

// What Model::translate takes and gives.

#include <cstdint>
#include <map>
#include <memory>

#include "octavo/base.h"

namespace octavo::v1 {

struct LanguagePair {
  std::string from;
  std::string to;

  bool operator==(const LanguagePair&) const = default;
};

/// What the model translates at a time. The white space between such pieces is kept.
enum class Splitting {
  sentences,   ///< each sentence of each line
  paragraphs,  ///< each sentence, which may run over a line break but not over an empty line
  lines,
  none,  ///< the whole text
};

enum class TagHandling { none, html, xml };
enum class Formality { usual, more, less };

struct TranslateOptions {
  std::string from{};  ///< a code such as "en". With `to` alone it is detected; a model of one pair needs neither
  std::string to{};
  Splitting splitting = Splitting::sentences;
  int64_t beams = 1;          ///< up to 16; 1 is greedy
  double length_penalty = 1;  ///< higher values favour longer beams
  /// Is called before each step of the engine, on the caller's thread. Throwing from it gives up the translation.
  std::function<void()> on_step{};

  // As in DeepL's API:
  TagHandling tag_handling = TagHandling::none;
  std::vector<std::string> ignore_tags{};
  std::vector<std::string> splitting_tags{};
  std::vector<std::string> non_splitting_tags{};
  bool outline_detection = true;
  bool preserve_formatting = false;
  Formality formality = Formality::usual;  ///< a model that has not learned this or the next refuses it
  std::string context{};

  std::map<std::string, std::string> glossary{};  ///< from each term to its translation
  int64_t alternatives = 0;                       ///< up to 8
  std::string adapter{};                          ///< one of the model's, by name; empty for none
};

struct TranslatedSentence {
  std::string source;
  std::string text;
  double confidence = 1;  ///< the geometric mean of its tokens' probabilities
  bool from_memory = false;
  std::vector<std::string> alternatives{};
};

struct Translation {
  std::string text;
  int64_t divided = 0;  ///< pieces that were too long for the model, and were translated in parts
  int64_t unended = 0;  ///< pieces whose translation reached its length limit
  int64_t omitted = 0;  ///< pieces for which the model wrote nothing
  std::string from{};   ///< given or detected
  std::vector<std::string> alternatives{};
  std::vector<TranslatedSentence> sentences{};
};

/// Some translation has `unended` or `omitted` pieces. The model stays usable.
class TranslationError : public Error {
 public:
  TranslationError(const std::string& message, std::vector<Translation> translations)
      : Error(message), translations_(std::make_shared<std::vector<Translation>>(std::move(translations))) {}

  /// Of all the call's texts, in order. A failed piece stands as the model wrote it.
  const std::vector<Translation>& translations() const { return *translations_; }

 private:
  std::shared_ptr<const std::vector<Translation>> translations_;  ///< so that copying the error cannot throw
};

}  // namespace octavo::v1
