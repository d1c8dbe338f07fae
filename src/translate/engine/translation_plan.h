#pragma once

#include <optional>

#include "infer/schedule/request.h"
#include "translate/content/content.h"
#include "translate/content/segment.h"
#include "translate/translation.h"

namespace octavo {

/// Without the tags that are not part of the text.
struct TranslatedSentence {
  std::string source;
  std::string text;
  double confidence = 1;  ///< the geometric mean of its tokens' probabilities
  bool is_from_memory = false;
  std::vector<std::string> alternatives;
};

struct Translated {
  std::string text;     ///< where a piece failed, with what the model wrote for it
  int64_t divided = 0;  ///< pieces that were too long for the model, and were translated in parts
  int64_t unended = 0;  ///< pieces whose translation reached its length limit
  int64_t omitted = 0;  ///< pieces for which the model wrote nothing
  int64_t retried = 0;  ///< pieces that were searched again, whatever came of that
  std::string from;     ///< given or detected
  std::vector<std::string> alternatives;
  std::vector<TranslatedSentence> sentences;  ///< if they were asked for
  std::vector<std::string> failed_sources;

  bool failed() const { return unended + omitted > 0; }
  /// "the model wrote nothing for 2 sentences"
  std::string why_failed() const;
  /// The first few of `failed_sources`, for a message.
  std::string list_failed() const;
};

/// One request: for a sentence, for a probe of it, or for an alternative.
struct TranslationPiece {
  enum class Outcome : uint8_t { not_yet, whole, unended, omitted, not_finite };

  Request request;
  std::optional<size_t> sentence;             ///< only the first piece of one has it, and is ever run again
  std::vector<int32_t> prompt_without_atoms;  ///< until that has been tried
  std::vector<int32_t> ids;                   ///< of the output so far
  double log_probability = 0;                 ///< likewise
  std::string text;
  double confidence = 0;
  Outcome outcome = Outcome::not_yet;
  bool is_retried = false;
};

/// One text or document on its way through an engine.
struct TranslationPlan {
  struct Sentence {
    size_t unit = 0;
    content::Passage before;  ///< is copied
    content::Segment segment;
    bool keeps_line_breaks = false;
    /// Its pieces: its own unless it is remembered, then its probes, then its samples. Equal sentences may share them.
    size_t first_piece = 0;
    size_t end_piece = 0;
    std::optional<std::string> remembered;     ///< with stand-ins, as a model would write it
    std::optional<content::Passage> verbatim;  ///< remembered with its codes
  };

  content::Content content;
  std::vector<Sentence> sentences;
  std::vector<content::Passage> ends;  ///< for each unit, what is copied after its last sentence
  std::vector<TranslationPiece> pieces;
  std::string from;
  int64_t divided = 0;
  int64_t alternatives = 0;
  bool retries = true;
  bool preserves_formatting = false;
  bool lists_sentences = false;

  /// Once every piece has its outcome.
  Translated assemble() const;
};

}  // namespace octavo
