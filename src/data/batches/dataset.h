#pragma once

#include "data/batches/loader.h"
#include "data/held_out.h"

namespace octavo {

/// What an input gives to a data set, and what it does not.
struct InputReport {
  std::string name;
  bool has_examples = false;
  int64_t examples = 0;        ///< that are used
  int64_t answered = 0;        ///< of those, all but the `text` rows
  int64_t rendered_chats = 0;  ///< of those, the rows that were read as chats
  int64_t tokens = 0;          ///< that the model reads
  int64_t trained_tokens = 0;
  int64_t trained_bytes = 0;  ///< of examples, counted only where the loss is to be measured
  RowCounts left_out;
  NoiseCounts noise{};
  std::filesystem::path noise_list;  ///< as a TokenizedInput has it
  int64_t too_long = 0;
  int64_t dropped = 0;      ///< of those; the others are cut
  int64_t longest = 0;      ///< of those
  int64_t held_out = 0;     ///< examples or, of plain text, tokens
  int64_t overlapping = 0;  ///< that show a held-out source
  int64_t held_out_files = 0;
  std::vector<LanguagePair> directions;  ///< canonical
  std::vector<MarkedIds> samples;        ///< its first few examples, or the start of its text
};

struct DatasetOptions {
  enum class Use : uint8_t { training, measuring };

  Use use = Use::training;
  int64_t length = 0;             ///< of a row
  int64_t positions = INT64_MAX;  ///< the longest row that the model could take
  LongExamples long_examples = LongExamples::drop;
  uint64_t seed = 0;                        ///< of the packing
  const HeldOut* held_out = nullptr;        ///< which training leaves out, and to which measuring keeps
  const ValidSources* validated = nullptr;  ///< which training leaves out too
  bool is_trial = false;                    ///< of a length, so that the inputs are not checked and nothing is printed
};

/// Plain text and examples, as rows of one length.
struct Dataset {
  RowLoader loader;
  std::vector<InputReport> inputs;
  std::string fingerprint;  ///< of the tokens and the weights, whatever the files' names and formats or `validated`

  /// Warns of examples that are too long, and refuses data of which nothing is left.
  static Dataset select(std::span<const TokenizedInput> inputs, const Tokenizer& tokenizer,
                        const DatasetOptions& options);

  int64_t total(int64_t InputReport::*count) const;
  bool has_examples() const { return !loader.sizes().dense; }
};

}  // namespace octavo
