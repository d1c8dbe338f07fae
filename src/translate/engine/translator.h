#pragma once

#include "infer/prompter.h"
#include "translate/engine/translation_memory.h"
#include "translate/engine/translation_plan.h"
#include "translate/formats/formats.h"

namespace octavo {

constexpr int64_t kMostTranslationAlternatives = 8;

struct TranslateOptions {
  LanguagePair pair;  ///< from `resolve_languages`
  Splitting splitting = Splitting::sentences;
  int64_t beams = 1;
  double length_penalty = 1;
  bool retries = true;  ///< a piece that fails is searched once more, in a safer way
  content::TagOptions tags;
  std::shared_ptr<const content::Glossary> glossary;
  Formality formality = Formality::usual;
  std::string context;  ///< is read, and not translated
  bool preserves_formatting = false;
  int64_t alternatives = 0;
  bool lists_sentences = false;
};

/// Turns texts into requests, and their outputs into translations. Safe to share between threads.
class Translator {
 public:
  /// Refuses a model that was not trained to translate.
  Translator(const ModelFolder& folder, const RequestLimits& limits);
  /// Asks in this way, whatever the model was trained on.
  Translator(const ModelFolder& folder, const RequestLimits& limits, Tokenizer tokenizer, Translation translation,
             TranslationMemory memory = {});

  const Translation& translation() const { return translation_; }
  /// The pair may lack its source.
  bool follows(Cues cue, const LanguagePair& pair) const { return (prompts_.cues_for(pair) & cue) != 0; }
  /// Refuses options that the model cannot follow.
  void check(const TranslateOptions& options) const;

  /// With `options.tags`.
  TranslationPlan plan(std::string_view text, const TranslateOptions& options) const;
  TranslationPlan plan(content::Content content, const TranslateOptions& options) const;
  /// Takes an update of one piece's request. Returns true if that failed, and the piece's new request must be run.
  bool absorb(TranslationPlan& plan, size_t index, const Update& update) const;

 private:
  class Planner;

  /// How many tokens of a prompt stand around its source.
  int64_t frame_of(const LanguagePair& pair, const Guidance& guidance) const;
  /// The text of a finished request, and what came of it.
  std::pair<std::string, TranslationPiece::Outcome> read_output(std::span<const int32_t> ids, Finish finish,
                                                                bool keeps_line_breaks) const;

  Tokenizer tokenizer_;
  Translation translation_;
  TranslationPrompts prompts_;
  TranslationMemory memory_;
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
