#include "data/input.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "data/cleaning.h"
#include "data/files/hub_data.h"
#include "data/formats/language_codes.h"
#include "data/splits.h"
#include "translate/languages.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

enum class Purpose : uint8_t { training, measuring };

void add_path(const fs::path& path, Purpose purpose, Input input, std::vector<Input>& inputs) {
  const auto choose = [&](const fs::path& folder, std::vector<CorpusFile>& files) {
    if (purpose == Purpose::measuring) return keep_held_out_split(folder, files);
    input.held_out_files = leave_out_held_out_splits(folder, files);
  };
  FoundFiles found = names_hub_data(path) ? fetch_hub_data(path, choose) : find_files(path, input.options);
  if (!names_hub_data(path)) choose(path, found.files);
  const auto text = std::ranges::find(inputs, Input::Kind::text, &Input::kind);
  if (!found.hold_rows && !input.weight && text != inputs.end()) {
    if (!text->name.ends_with(" and more")) text->name += " and more";
    std::ranges::move(found.files, std::back_inserter(text->files));
    text->held_out_files += input.held_out_files;
    return;
  }
  input.name = path.string();
  input.kind = found.hold_rows ? Input::Kind::rows : Input::Kind::text;
  input.files = std::move(found.files);
  inputs.push_back(std::move(input));
}

/// Parallel text has one reader for its two files.
size_t count_readers(const Input& input) { return input.kind == Input::Kind::rows ? input.files.size() : 1; }

std::unique_ptr<RowReader> open_reader(const Input& input, size_t file, const std::optional<LanguagePair>& assumed) {
  RowOptions options = input.options;
  if (assumed) {
    options.languages_are_assumed = options.from.empty() && options.to.empty();
    options.from = assumed->from;
    options.to = assumed->to;
  }
  if (input.kind == Input::Kind::rows) return RowReader::open(input.files[file].path, options);
  return RowReader::open_parallel(input.files[0].path, input.files.size() > 1 ? input.files[1].path : "", options);
}

std::optional<LanguagePair> assumed_for(const Input& input, size_t file) {
  return input.assumed.contains(file) ? std::optional(input.assumed.at(file)) : std::nullopt;
}

/// Nothing if it cannot be read so.
std::optional<DataRow> first_row(const Input& input, size_t file, const std::optional<LanguagePair>& assumed) {
  try {
    return open_reader(input, file, assumed)->next();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// For a file that names its languages, the translator's pair that they stand for.
std::optional<LanguagePair> trained_form(const LanguagePair& pair, bool may_turn, const Translation& translation) {
  const auto meant_by = [&](const LanguagePair& asked) -> std::optional<LanguagePair> {
    if (const auto fitting = translation.covered_by(asked); fitting.size() == 1) return fitting.front();
    // A model may have learned its languages under their names.
    const auto found = std::ranges::find(translation.pairs, asked.canonical(), [](const LanguagePair& known) {
      return LanguagePair{as_language_code(known.from), as_language_code(known.to)}.canonical();
    });
    return found == translation.pairs.end() ? std::nullopt : std::optional(*found);
  };
  if (translation.knows(pair)) return std::nullopt;
  const std::optional<LanguagePair> meant = meant_by(pair);
  return meant || !may_turn ? meant : meant_by(pair.reversed());
}

/// Nothing where the flags and the file say all, or the translator has no one pair that fits.
std::optional<LanguagePair> trained_languages(const Input& input, size_t file, const Translation& translation) {
  LanguagePair given{input.options.from, input.options.to};
  if (const std::optional<DataRow> row = first_row(input, file, std::nullopt)) {
    const auto* own = std::get_if<TranslationRow>(&*row);
    if (own == nullptr || own->has_own_languages) return std::nullopt;
    return trained_form({own->from, own->to}, input.kind == Input::Kind::rows && given == LanguagePair{}, translation);
  }
  if (!given.from.empty() && !given.to.empty()) return std::nullopt;
  if (input.kind == Input::Kind::parallel) {
    if (given.from.empty()) given.from = language_named_by(input.files[0].path, translation);
    if (given.to.empty() && input.files.size() > 1) given.to = language_named_by(input.files[1].path, translation);
  }
  std::vector<LanguagePair> fitting = translation.covered_by(given);
  std::erase_if(fitting, [&](const LanguagePair& pair) { return !first_row(input, file, pair); });
  // Of one pair in both directions, the first is the one in which its own files were given.
  if (fitting.size() == 2 && fitting[0] == fitting[1].reversed()) fitting.pop_back();
  return fitting.size() == 1 ? std::optional(fitting[0]) : std::nullopt;
}

/// "de" for de-CH. Empty for what is not a well-known language.
std::string main_language(std::string_view code) {
  const std::string canonical = canonical_language(code);
  return language_name(canonical) == canonical ? "" : canonical.substr(0, canonical.find('-'));
}

void check_suffixes(const DataPaths& files, const RowOptions& options) {
  const LanguagePair named{main_language(language_of_file(files.source)),
                           main_language(language_of_file(files.target))};
  const LanguagePair given{main_language(options.from), main_language(options.to)};
  if (named.from.empty() || named.to.empty() || named.from == named.to) return;
  if (given == named.reversed()) {
    reject("--from {} --to {} is the reverse of what the names {} and {} say; swap the two files, or the two flags",
           options.from, options.to, files.source.string(), files.target.string());
  }
  if (!given.from.empty() && given.from != named.from) warn("taking {} as {}", files.source.string(), options.from);
  if (!given.to.empty() && given.to != named.to) warn("taking {} as {}", files.target.string(), options.to);
}

/// The files of a folder may list two languages in either order and under any of their codes, and the first to do so
/// sets the direction.
class FirstDirections {
 public:
  void align(TranslationRow& row) {
    if (row.has_own_languages || row.target.empty()) return;
    if (LanguagePair pair{row.from, row.to}; pair != last_) {
      const LanguagePair canonical = pair.canonical();
      last_ = std::move(pair);
      turns_last_ = !has(canonical) && has(canonical.reversed());
      if (!turns_last_ && !has(canonical)) seen_.push_back(canonical);
    }
    if (turns_last_) row = row.reversed();
  }

 private:
  bool has(const LanguagePair& pair) const { return std::ranges::find(seen_, pair) != seen_.end(); }

  std::vector<LanguagePair> seen_;
  LanguagePair last_;
  bool turns_last_ = false;
};

std::vector<Input> find_for(Purpose purpose, const DataPaths& named, const DataSettings& settings,
                            std::span<const double> weights) {
  check_naming(named, settings.rows, weights);
  std::vector<Input> inputs;
  for (size_t index = 0; index < named.count(); ++index) {
    Input input{.options = settings.rows};
    if (settings.both_directions) input.directions = Input::Directions::both;
    if (purpose == Purpose::training && !settings.keeps_noisy && settings.rows.use == RowUse::examples)
      input.cleaning_cache = settings.cache;
    if (!weights.empty()) input.weight = weights[index];
    if (index < named.paths.size()) {
      add_path(named.paths[index], purpose, std::move(input), inputs);
      continue;
    }
    input.name = named.source.string() + (named.target.empty() ? "" : " and " + named.target.string());
    input.kind = Input::Kind::parallel;
    input.files = {find_file(named.source)};
    if (!named.target.empty()) input.files.push_back(find_file(named.target));
    inputs.push_back(std::move(input));
  }
  for (const Input& input : inputs) {
    if (!input.has_examples()) input.corpus().require_text(input.name);
  }
  return inputs;
}

}  // namespace

std::string Input::reading_key() const {
  std::string key = fmt::format("\n{}\n{}\n", options.from, options.to);
  for (const auto& [usual, field] : options.columns) key += fmt::format("{}={}\n", usual, field);
  // A name tells the format, and perhaps the language.
  for (const CorpusFile& file : files) key += fs::path(file.path).filename().string() + '/';
  for (const auto& [file, pair] : assumed) key += fmt::format("\n{} {} {}", file, pair.from, pair.to);
  return key;
}

bool Input::has_tables() const {
  return kind == Kind::rows &&
         std::ranges::any_of(files, [](const CorpusFile& file) { return may_be_table(file.path); });
}

void Input::refuse_as_output(const fs::path& path, std::string_view flag) const {
  std::error_code absent;
  for (const CorpusFile& file : files) {
    if (fs::equivalent(file.path, path, absent))
      reject("{} {} is part of the data; name another file", flag, path.string());
  }
}

void check_naming(const DataPaths& named, const RowOptions& options, std::span<const double> weights) {
  if (!weights.empty() && weights.size() != named.count()) {
    reject("--mix has {}, and needs {}: one for each path of --data, and then one for --source if it is given",
           format_count(std::ssize(weights), "weight"), named.count());
  }
  check_suffixes(named, options);
}

std::vector<Input> find_inputs(const DataPaths& named, const DataSettings& settings, std::span<const double> weights) {
  return find_for(Purpose::training, named, settings, weights);
}

std::vector<Input> find_measured_inputs(const DataPaths& named, const DataSettings& settings) {
  return find_for(settings.validates_on_split() ? Purpose::training : Purpose::measuring, named, settings, {});
}

void require_translations(const RowOptions& options, bool has_translations) {
  if (has_translations || (options.from.empty() && options.to.empty())) return;
  reject(
      "--from and --to name the languages of translations, and the data has none; leave them out, give parallel text "
      "with --source and --target, or name a table's two sides with --columns source=FIELD target=FIELD");
}

std::string language_named_by(const fs::path& file, const Translation& translation) {
  const std::string spelled = language_of_file(file);
  const std::string code = canonical_language(spelled);
  const auto has_it = [&](const LanguagePair& pair) { return pair.from == code || pair.to == code; };
  return !main_language(code).empty() || std::ranges::any_of(translation.pairs, has_it) ? spelled : "";
}

void assume_trained_languages(Input& input, const Translation& translation) {
  if (!input.has_examples() || translation.pairs.empty() || !input.assumed.empty()) return;
  if (input.kind == Input::Kind::parallel && input.files.size() == 1 && input.options.from.empty())
    input.options.from = language_named_by(input.files[0].path, translation);
  std::vector<LanguagePair> noted;
  for (size_t file = 0; file < count_readers(input); ++file) {
    const std::optional<LanguagePair> pair = trained_languages(input, file, translation);
    if (!pair) continue;
    input.assumed[file] = *pair;
    if (std::ranges::find(noted, *pair) != noted.end()) continue;
    noted.push_back(*pair);
    note("Taking {} as {} to {}, as the model was trained.",
         count_readers(input) == 1 ? input.name : input.files[file].path, pair->from, pair->to);
  }
}

bool starts_with_translation(const Input& input) {
  if (!input.has_examples()) return false;
  const std::optional<DataRow> row = first_row(input, 0, assumed_for(input, 0));
  return row && std::holds_alternative<TranslationRow>(*row);
}

RowCounts read_rows(const Input& input, const std::function<void(DataRow row, const RowReader& reader)>& take) {
  RowCounts total;
  FirstDirections directions;
  const Cleaning cleaning(input);
  int64_t translations = 0;
  for (size_t file = 0; file < count_readers(input); ++file) {
    const std::optional<LanguagePair> assumed = assumed_for(input, file);
    const std::unique_ptr<RowReader> reader = open_reader(input, file, assumed);
    while (std::optional<DataRow> row = reader->next()) {
      auto* pair = std::get_if<TranslationRow>(&*row);
      if (pair != nullptr && !assumed) directions.align(*pair);
      if (pair != nullptr && cleaning.noise_of(translations++) != Noise::none) continue;
      if (pair != nullptr && input.measured)
        pair->guidance = pair->guidance.only(input.measured->cues_for(LanguagePair{pair->from, pair->to}.canonical()));
      const bool turns = pair != nullptr && input.directions != Input::Directions::given && !pair->target.empty();
      std::optional<TranslationRow> reverse = turns ? std::optional(pair->reversed()) : std::nullopt;
      if (input.directions != Input::Directions::reversed) take(std::move(*row), *reader);
      if (reverse) take(std::move(*reverse), *reader);
    }
    if (total.bad == 0) total.first_bad = reader->counts().first_bad;
    total.bad += reader->counts().bad;
    total.one_sided += reader->counts().one_sided;
  }
  return total;
}

}  // namespace octavo
