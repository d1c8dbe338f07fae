#pragma once

#include <memory>
#include <set>

#include "data/cache/example_file.h"
#include "data/cleaning.h"
#include "data/example_encoder.h"
#include "data/input.h"

namespace octavo {

/// An input in the cache. It has either text or examples.
struct TokenizedInput {
  std::string name;
  std::optional<double> weight;
  std::shared_ptr<const TokenStream> text;
  std::shared_ptr<const ExampleFile> examples;
  int64_t held_out_files = 0;
  NoiseCounts noise{};
  std::filesystem::path dropped;  ///< the list of those rows, if there are any
  bool is_augmented = false;
};

/// Maps an input's examples from the cache, after tokenizing them on all threads if they are not there.
ExampleFile open_examples(const Input& input, const ExampleEncoder& encoder, const Tokenizer& tokenizer,
                          const std::filesystem::path& cache_folder);

void report_left_out(const std::string& name, const RowCounts& counts);

/// Warns of the rows that were left out, whether just now or when the cache was filled.
std::vector<TokenizedInput> tokenize_inputs(std::span<const Input> inputs, const Tokenizer& tokenizer,
                                            const Translation& translation, const std::filesystem::path& cache_folder);

/// The same for data that a model is measured on. Its languages default to those that the model was trained on, and
/// others bring a warning.
std::vector<TokenizedInput> tokenize_for_measuring(std::vector<Input> inputs, const Tokenizer& tokenizer,
                                                   const Translation& translation,
                                                   const std::filesystem::path& cache_folder);

/// Of all the inputs together, less the counts.
RowSummary summarize(std::span<const TokenizedInput> inputs);

/// The lengths of row that their examples need to stay whole. Those of plain `text` rows are not among them.
std::set<int64_t> example_lengths(std::span<const TokenizedInput> inputs);

/// The model's own way to translate, unless the user gives a template, or else the default for its tokenizer.
Translation choose_translation(const DataSettings& settings, const std::optional<Translation>& own, bool has_chat);

}  // namespace octavo
