#include "data/rows.h"

#include <algorithm>
#include <array>
#include <utility>

#include "data/formats/chat_rows.h"
#include "data/formats/direction.h"
#include "data/formats/language_codes.h"
#include "data/formats/names.h"
#include "data/formats/sources.h"
#include "io/byte_reader.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

struct Format {
  std::string_view suffix;
  std::unique_ptr<RecordSource> (*open)(const RowFile&, const FieldNames&);
};

constexpr auto kFormats = std::to_array<Format>({
    {".jsonl", open_json_lines},
    {".ndjson", open_json_lines},
    {".json", open_json},
    {".csv", open_csv},
    {".tsv", open_tsv},
    {".tmx", open_tmx},
    {".parquet", open_parquet},
});

const Format* format_of(const fs::path& path) {
  const auto found = std::ranges::find(kFormats, lowercase_suffix(without_compression(path)), &Format::suffix);
  return found == kFormats.end() ? nullptr : &*found;
}

std::vector<Value*> texts_by_language(Value& translation) {
  unpack_json(translation, '{');
  if (translation.kind != Value::Kind::object) {
    reject_row(R"(the field {} is {}; make it an object such as {{"en": "...", "de": "..."}}, or name two fields )"
               "with --columns source=FIELD target=FIELD",
               quote(translation.name), translation.describe());
  }
  std::vector<Value*> texts;
  texts.reserve(translation.items.size());
  for (Value& text : translation.items) texts.push_back(&text);
  return texts;
}

class Rows final : public RowReader {
 public:
  Rows(std::unique_ptr<RecordSource> source, FieldNames names, const RowOptions& options, std::string name)
      : source_(std::move(source)),
        names_(std::move(names)),
        direction_(options.from, options.to),
        from_(options.from),
        to_(options.to),
        name_(std::move(name)),
        skip_bad_rows_(options.skip_bad_rows) {}

  std::optional<DataRow> next() override {
    while (true) {
      try {
        if (!source_->next(record_)) break;
        if (std::optional<DataRow> row = interpret()) {
          gave_row_ = true;
          return row;
        }
      } catch (const BadRow& fault) {
        if (!skip_bad_rows_) reject("{}: {}. --skip-bad-rows goes on without such rows", place(), fault.what());
        if (counts_.bad++ == 0) counts_.first_bad = fmt::format("{}: {}", place(), fault.what());
      }
    }
    const std::string absence = gave_row_ || counts_.bad > 0 ? "" : direction_.explain_absence();
    if (!absence.empty()) reject("{}: {}", name_, absence);
    return std::nullopt;
  }

  std::string place() const override { return source_->place(); }
  const RowCounts& counts() const override { return counts_; }

 private:
  /// Nothing for a record that is dropped.
  std::optional<DataRow> interpret() {
    const RowFields fields = names_.find(record_);
    if (fields.shape == Shape::completion) return as_row(read_completion(fields));
    if (fields.shape == Shape::prompt) return read_prompt(fields, record_);
    if (fields.shape == Shape::preference) {
      const bool translates = fields[Field::source] != nullptr && fields[Field::prompt] == nullptr;
      return translates ? read_translations(fields) : read_preference(fields);
    }
    if (fields.shape == Shape::messages) return read_messages(fields);
    if (fields.shape == Shape::text) {
      std::string text = fields[Field::text]->take_text();
      if (trim(text).empty()) return std::nullopt;
      return TextRow{std::move(text)};
    }
    std::optional<TranslationRow> pair = translate(fields);
    if (pair) return std::move(*pair);
    ++counts_.one_sided;
    return std::nullopt;
  }

  /// Its languages are in the fields `from` and `to`, or else the user's.
  PreferenceRow read_translations(const RowFields& fields) {
    const auto language = [&](std::string_view name, const std::string& given) {
      const auto field = std::ranges::find(record_.items, name, [](const Value& one) { return fold_name(one.name); });
      if (field != record_.items.end() && !field->is_blank()) return field->take_text();
      if (given.empty()) reject_row("the row does not name its languages; name them with --from and --to");
      return given;
    };
    TranslationRow chosen{language("from", from_), language("to", to_), fields[Field::source]->take_text(),
                          fields[Field::chosen]->take_text()};
    TranslationRow rejected = chosen;
    rejected.target = fields[Field::rejected]->take_text();
    return {std::move(chosen), std::move(rejected)};
  }

  std::optional<TranslationRow> translate(const RowFields& fields) {
    try {
      if (fields.shape == Shape::source_target) return direction_.pair(*fields[Field::source], *fields[Field::target]);
      if (fields.shape == Shape::languages) return direction_.pick(fields.languages);
      return direction_.pick(texts_by_language(*fields[Field::translation]));
    } catch (const BadRow&) {
      throw;
    } catch (const InputError& error) {
      reject("{}: {}", place(), error.what());
    }
  }

  std::unique_ptr<RecordSource> source_;
  FieldNames names_;
  Direction direction_;
  std::string from_;
  std::string to_;
  std::string name_;
  bool skip_bad_rows_;
  bool gave_row_ = false;
  Value record_;
  RowCounts counts_;
};

}  // namespace

bool holds_rows(const fs::path& path) { return format_of(path) != nullptr; }

std::unique_ptr<RowReader> RowReader::open(const fs::path& path, const RowOptions& options) {
  const Format* format = format_of(path);
  if (format == nullptr) {
    reject("{} is not named as a file of rows; end its name in .jsonl, .json, .csv, .tsv, .tmx or .parquet",
           path.string());
  }
  FieldNames names(options);
  std::unique_ptr<RecordSource> source = format->open({path, options.skip_bad_rows}, names);
  return std::make_unique<Rows>(std::move(source), std::move(names), options, path);
}

std::unique_ptr<RowReader> RowReader::open_parallel(const fs::path& source, const fs::path& target,
                                                    const RowOptions& options) {
  for (const fs::path& path : {source, target}) {
    if (holds_rows(path)) reject("{} holds rows, not a sentence on each line; name it with --data", path.string());
  }
  std::unique_ptr<RecordSource> lines =
      open_parallel_text({source, options.skip_bad_rows}, {target, options.skip_bad_rows});
  const RowOptions settled{
      .from = options.from.empty() ? language_of_file(source) : options.from,
      .to = options.to.empty() ? language_of_file(target) : options.to,
      .skip_bad_rows = options.skip_bad_rows,
      .use = options.use,
  };
  const std::string name = fmt::format("{} and {}", source.string(), target.string());
  const bool guessed = options.from.empty() || options.to.empty();
  if (settled.from.empty() || settled.to.empty() || (guessed && settled.from == settled.to)) {
    reject("the suffixes of {} do not name two languages; name them with --from and --to", name);
  }
  return std::make_unique<Rows>(std::move(lines), FieldNames(settled), settled, name);
}

}  // namespace octavo
