#pragma once

// What Model::translate takes and gives.

#include <cstdint>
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

struct TranslateOptions {
  std::string from{};  ///< a code such as "en"; either may be empty where only one of the model's pairs fits
  std::string to{};
  Splitting splitting = Splitting::sentences;
  int64_t beams = 1;          ///< up to 16; 1 is greedy
  double length_penalty = 1;  ///< higher values favour longer beams
  /// Is called before each step of the engine, on the caller's thread. Throwing from it gives up the translation.
  std::function<void()> on_step{};
};

struct Translation {
  std::string text;
  int64_t divided = 0;  ///< pieces that were too long for the model, and were translated in parts
  int64_t unended = 0;  ///< pieces whose translation reached its length limit
  int64_t omitted = 0;  ///< pieces for which the model wrote nothing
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
