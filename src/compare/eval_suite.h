#pragma once

// What every model of a comparison is asked.

#include "train/evaluation/evaluation_job.h"

namespace octavo {

struct ChoiceQuestion {
  std::string prompt;
  std::vector<std::string> choices;
  size_t answer = 0;
  std::string place;  ///< "questions.jsonl, line 12"
};

/// JSON Lines or a JSON list, of `prompt`, `choices` and `answer`. docs/compare.md has their other names.
std::vector<ChoiceQuestion> read_choices(const std::filesystem::path& file, std::string_view encoding = {});

struct EvalSuiteSettings {
  DataSettings data;  ///< its validation data, or else its training data, which is not scored
  std::vector<ChoiceQuestion> choices;
  int64_t most_examples = 2000;
};

struct Question {
  std::vector<int32_t> prompt;
  std::vector<int32_t> answer;          ///< may be empty
  std::vector<std::string> references;  ///< right answers; none for plain text and preferences
};

/// A text with each of its endings.
struct ScoredChoices {
  std::vector<Question> endings;
  size_t answer = 0;
};

struct EvalSuite {
  EvalSuite(const ModelFolder& folder, const EvalSuiteSettings& settings);

  Tokenizer tokenizer;
  std::vector<int32_t> end_tokens;
  bool is_held_out = false;
  std::optional<EvaluationJob> job;  ///< unless the rows are preferences or prompts
  std::vector<Question> questions;
  std::vector<TranslationRow> translations;
  std::vector<ScoredChoices> choices;

  /// Up to any end token.
  std::string text_of(std::span<const int32_t> ids) const;
};

}  // namespace octavo
