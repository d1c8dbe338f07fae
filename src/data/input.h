#pragma once

#include <functional>
#include <map>
#include <span>

#include "data/corpus.h"
#include "data/settings.h"
#include "translate/translation.h"

namespace octavo {

/// One thing that the user named as data. Its files are all of one kind.
struct Input {
  enum class Kind : uint8_t { text, rows, parallel };

  /// In which its translations are taken. Reversed, it has no other rows.
  enum class Directions : uint8_t { given, both, reversed };

  std::string name;
  Kind kind = Kind::text;
  std::vector<CorpusFile> files;  ///< of parallel text, the source and any target
  std::optional<double> weight;   ///< in the mix
  RowOptions options;
  Directions directions = Directions::given;
  std::map<size_t, LanguagePair> assumed;  ///< by file, the languages that a translator's training gives it
  int64_t held_out_files = 0;              ///< that were found in it, and are left out
  /// For one that is cleaned of noisy translations, the cache as the user named it.
  std::optional<std::filesystem::path> cleaning_cache;
  /// If any, it stands for the examples that `augment` makes of its rows to teach these.
  Cues augmented = 0;
  std::optional<Translation> measured;  ///< the model whose cues alone its translations keep

  /// All but its kind and the files' contents that decides which rows they have.
  std::string reading_key() const;
  bool has_examples() const { return kind != Kind::text; }
  Corpus corpus() const { return Corpus(files, options.encoding); }
  bool has_tables() const;
  /// Refuses, in the name of `flag`, to have one of its files overwritten.
  void refuse_as_output(const std::filesystem::path& path, std::string_view flag) const;
};

/// Refuses weights and languages that do not suit the files' number and names. It opens none.
void check_naming(const DataPaths& named, const RowOptions& options, std::span<const double> weights);

/// Finds the files to train on, which are not those of a folder's validation and test splits. Unless there are
/// weights, all plain text is one input.
std::vector<Input> find_inputs(const DataPaths& named, const DataSettings& settings, std::span<const double> weights);

/// Finds the files to measure a model on: those of a folder's held-out split, or with `valid_split` those that training
/// took its held-out examples from.
std::vector<Input> find_measured_inputs(const DataPaths& named, const DataSettings& settings);

/// Refuses --from and --to for data in which they would choose nothing.
void require_translations(const RowOptions& options, bool has_translations);

/// The code in which a file's name ends, if it is well known or one of the translator's. Else empty.
std::string language_named_by(const std::filesystem::path& file, const Translation& translation);

/// For data that a translator is trained further or measured on: where neither the flags nor the files give the
/// languages, or the files give no direction, takes those that it was trained on.
void assume_trained_languages(Input& input, const Translation& translation);

/// False too if its first row cannot be read.
bool starts_with_translation(const Input& input);

/// Streams the rows of an input with examples, each translation in the input's directions unless cleaning drops it. The
/// reader can name the row's place. Returns what the readers left out.
RowCounts read_rows(const Input& input, const std::function<void(DataRow row, const RowReader& reader)>& take);

/// About `max_bytes` at most of the inputs' text as a model will read it, spread evenly over all of them. The same
/// files always give the same sample.
std::vector<std::string> sample_text(std::span<const Input> inputs, const Translation& translation, int64_t max_bytes);

}  // namespace octavo
