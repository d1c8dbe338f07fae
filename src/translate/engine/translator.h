#pragma once

#include "infer/prompter.h"
#include "translate/translation.h"

namespace octavo {

enum class Splitting : uint8_t {
  none,        ///< the text is one piece, line breaks and all
  lines,       ///< a piece for each line
  sentences,   ///< a piece for each sentence of each line
  paragraphs,  ///< a piece for each sentence, which may run over a line break
};

struct TranslateOptions {
  LanguagePair pair;  ///< from Translation::resolve
  Splitting splitting = Splitting::sentences;
  int64_t beams = 1;
  double length_penalty = 1;
  bool retries = true;  ///< a piece that fails is searched once more, in a safer way
};

struct Translated {
  std::string text;     ///< where a piece failed, with what the model wrote for it
  int64_t divided = 0;  ///< pieces that were too long for the model, and were translated in parts
  int64_t unended = 0;  ///< pieces whose translation reached its length limit
  int64_t omitted = 0;  ///< pieces for which the model wrote nothing
  int64_t retried = 0;  ///< pieces that were searched again, whatever came of that

  bool failed() const { return unended + omitted > 0; }
  /// "the model wrote nothing for 2 sentences"
  std::string why_failed() const;
};

/// A sentence, or whatever else is translated at a time.
struct TranslationPiece {
  enum class Outcome : uint8_t { not_yet, whole, unended, omitted, not_finite };

  Request request;
  std::vector<int32_t> ids;  ///< of the output so far
  std::string text;
  Outcome outcome = Outcome::not_yet;
  bool is_retried = false;
};

/// One text on its way through an engine.
struct TranslationPlan {
  std::vector<TranslationPiece> pieces;  ///< none for a text of white space alone
  std::vector<std::string> gaps;         ///< what stands before, between and after their outputs
  int64_t divided = 0;
  bool keeps_line_breaks = false;  ///< of the outputs, since the sources have some too
  bool retries = true;
};

/// Turns texts into requests, and their outputs into translations. Safe to share between threads.
class Translator {
 public:
  /// Refuses a model that was not trained to translate.
  Translator(const ModelFolder& folder, const RequestLimits& limits);
  /// Asks in this way, whatever the model was trained on.
  Translator(const ModelFolder& folder, const RequestLimits& limits, Tokenizer tokenizer, Translation translation);

  const Translation& translation() const { return translation_; }

  TranslationPlan plan(std::string_view text, const TranslateOptions& options) const;
  /// Takes an update of one piece's request. Returns true if that failed, and the piece's new request must be run.
  bool absorb(TranslationPlan& plan, size_t index, const Update& update) const;
  /// Once every piece has its outcome.
  static Translated assemble(const TranslationPlan& plan);

 private:
  struct Planner;

  /// How many tokens of a prompt stand around its source.
  int64_t frame_of(const LanguagePair& pair) const;
  /// The text of a finished request, and what came of it.
  std::pair<std::string, TranslationPiece::Outcome> read_output(std::span<const int32_t> ids, Finish finish,
                                                                bool keeps_line_breaks) const;

  Tokenizer tokenizer_;
  Translation translation_;
  TranslationPrompts prompts_;
  RequestLimits limits_;
  int64_t trained_length_;
  bool runs_on_;  ///< the model was never taught to stop, so its translation is the first line that it writes
  std::vector<int32_t> end_tokens_;
  std::vector<int64_t> frames_;  ///< of the pairs that the model was trained on
};

/// "2, 5, 9": the lines or texts that failed, for a message. A long list is cut.
std::string list_numbers(std::span<const int64_t> numbers);

/// Refuses a model that was not trained to translate.
const Translation& trained_translation(const ModelFolder& folder);

}  // namespace octavo
