#include "data/input.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "data/file_search.h"
#include "data/formats/language_codes.h"
#include "text/languages.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

void add_path(const fs::path& path, Input input, std::vector<Input>& inputs) {
  FoundFiles found = find_files(path);
  const auto text = std::ranges::find(inputs, Input::Kind::text, &Input::kind);
  if (!found.hold_rows && !input.weight && text != inputs.end()) {
    if (!text->name.ends_with(" and more")) text->name += " and more";
    std::ranges::move(found.files, std::back_inserter(text->files));
    return;
  }
  input.name = path.string();
  input.kind = found.hold_rows ? Input::Kind::rows : Input::Kind::text;
  input.files = std::move(found.files);
  inputs.push_back(std::move(input));
}

std::unique_ptr<RowReader> open_reader(const Input& input, size_t file, const RowOptions& options) {
  if (input.kind == Input::Kind::rows) return RowReader::open(input.files[file].path, options);
  return RowReader::open_parallel(input.files[0].path, input.files.size() > 1 ? input.files[1].path : "", options);
}

/// Nothing if it cannot be read with these options.
std::optional<DataRow> first_row(const Input& input, const RowOptions& options) {
  try {
    return open_reader(input, 0, options)->next();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

RowOptions with_languages(RowOptions options, const LanguagePair& pair) {
  options.from = pair.from;
  options.to = pair.to;
  return options;
}

void take_as_trained(Input& input, const LanguagePair& pair) {
  note("Taking {} as {} to {}, as in training.", input.name, pair.from, pair.to);
  input.options = with_languages(input.options, pair);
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

TranslationRow reversed(const TranslationRow& row) {
  return {row.to, row.from, row.target, row.source, row.has_own_languages, {}, row.other_fields};
}

/// The files of a folder may list two languages in either order, and the first to do so sets the direction.
void align_direction(TranslationRow& row, std::vector<LanguagePair>& seen) {
  const LanguagePair pair{row.from, row.to};
  if (row.has_own_languages || row.target.empty() || std::ranges::find(seen, pair) != seen.end()) return;
  if (std::ranges::find(seen, pair.reversed()) == seen.end()) return seen.push_back(pair);
  row = reversed(row);
}

}  // namespace

int64_t Input::bytes() const {
  int64_t total = 0;
  for (const CorpusFile& file : files) total += file.bytes;
  return total;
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
  check_naming(named, settings.rows, weights);
  std::vector<Input> inputs;
  for (size_t index = 0; index < named.count(); ++index) {
    Input input{.options = settings.rows, .both_directions = settings.both_directions};
    if (!weights.empty()) input.weight = weights[index];
    if (index < named.paths.size()) {
      add_path(named.paths[index], std::move(input), inputs);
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

std::string language_named_by(const fs::path& file, const Translation& translation) {
  const std::string spelled = language_of_file(file);
  const std::string code = canonical_language(spelled);
  const auto has_it = [&](const LanguagePair& pair) { return pair.from == code || pair.to == code; };
  return !main_language(code).empty() || std::ranges::any_of(translation.pairs, has_it) ? spelled : "";
}

void assume_trained_languages(Input& input, const Translation& translation) {
  if (!input.has_examples() || translation.pairs.empty()) return;
  if (input.kind == Input::Kind::parallel && input.files.size() == 1 && input.options.from.empty())
    input.options.from = language_named_by(input.files[0].path, translation);
  LanguagePair given{input.options.from, input.options.to};
  if (const std::optional<DataRow> row = first_row(input, input.options)) {
    const auto* own = std::get_if<TranslationRow>(&*row);
    if (own == nullptr || own->has_own_languages) return;
    const LanguagePair pair{own->from, own->to};
    if (translation.knows(pair)) return;
    std::optional<LanguagePair> meant = translation.meant_by(pair);
    const bool may_turn = input.kind == Input::Kind::rows && given == LanguagePair{};
    if (!meant && may_turn) meant = translation.meant_by(pair.reversed());
    if (meant) take_as_trained(input, *meant);
    return;
  }
  if (!given.from.empty() && !given.to.empty()) return;
  if (input.kind == Input::Kind::parallel) {
    if (given.from.empty()) given.from = language_named_by(input.files[0].path, translation);
    if (given.to.empty() && input.files.size() > 1) given.to = language_named_by(input.files[1].path, translation);
  }
  std::vector<LanguagePair> fitting = translation.covered_by(given);
  std::erase_if(fitting,
                [&](const LanguagePair& pair) { return !first_row(input, with_languages(input.options, pair)); });
  // Of one pair in both directions, the first is the one in which its own files were given.
  if (fitting.size() == 2 && fitting[0] == fitting[1].reversed()) fitting.pop_back();
  if (fitting.size() == 1) take_as_trained(input, fitting[0]);
}

RowCounts read_rows(const Input& input, const std::function<void(DataRow row, const RowReader& reader)>& take) {
  RowCounts total;
  std::vector<LanguagePair> directions;
  for (size_t file = 0; file < (input.kind == Input::Kind::rows ? input.files.size() : 1); ++file) {
    const std::unique_ptr<RowReader> reader = open_reader(input, file, input.options);
    while (std::optional<DataRow> row = reader->next()) {
      auto* pair = std::get_if<TranslationRow>(&*row);
      if (pair != nullptr) align_direction(*pair, directions);
      if (pair == nullptr || !input.both_directions || pair->target.empty()) {
        take(std::move(*row), *reader);
        continue;
      }
      take(*pair, *reader);
      take(reversed(*pair), *reader);
    }
    if (total.bad == 0) total.first_bad = reader->counts().first_bad;
    total.bad += reader->counts().bad;
    total.one_sided += reader->counts().one_sided;
  }
  return total;
}

}  // namespace octavo
