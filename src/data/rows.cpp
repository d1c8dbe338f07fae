#include "data/rows.h"

#include <algorithm>
#include <array>
#include <utility>

#include "data/formats/chat_rows.h"
#include "data/formats/id_rows.h"
#include "data/formats/language_codes.h"
#include "data/formats/names.h"
#include "data/formats/sources.h"
#include "data/formats/translation_rows.h"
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
    {".xlf", open_xliff},
    {".xliff", open_xliff},
    {".sdlxliff", open_xliff},
    {".mqxliff", open_xliff},
    {".mxliff", open_xliff},
    {".po", open_po},
    {".xlsx", open_workbook},
    {".parquet", open_parquet},
});

const Format* format_of(const fs::path& path) {
  const auto found = std::ranges::find(kFormats, lowercase_suffix(without_compression(path)), &Format::suffix);
  return found == kFormats.end() ? nullptr : &*found;
}

class Rows final : public RowReader {
 public:
  Rows(std::unique_ptr<RecordSource> source, FieldNames names, const RowOptions& options, std::string name)
      : source_(std::move(source)),
        names_(std::move(names)),
        translations_(options),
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
    const std::string absence = gave_row_ || counts_.bad > 0 ? "" : translations_.explain_absence();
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
      if (fields[Field::source] == nullptr || fields[Field::prompt] != nullptr) return read_preference(fields);
      return read_translation([&] { return translations_.read_preference(fields, record_); });
    }
    if (fields.shape == Shape::messages) return read_messages(fields);
    if (fields.shape == Shape::ids) return read_ids(fields);
    if (fields.shape == Shape::text) {
      std::string text = fields[Field::text]->take_text();
      if (trim(text).empty()) return std::nullopt;
      return TextRow{std::move(text)};
    }
    return read_translation([&] { return translations_.read(fields, record_); });
  }

  /// Counts a translation that is dropped, and gives its place to a fault that skipping rows cannot mend.
  template <class Read>
  std::optional<DataRow> read_translation(const Read& read) {
    try {
      if (auto translation = read()) return std::move(*translation);
      ++counts_.one_sided;
      return std::nullopt;
    } catch (const BadRow&) {
      throw;
    } catch (const InputError& error) {
      reject("{}: {}", place(), error.what());
    }
  }

  std::unique_ptr<RecordSource> source_;
  FieldNames names_;
  TranslationRows translations_;
  std::string name_;
  bool skip_bad_rows_;
  bool gave_row_ = false;
  Value record_;
  RowCounts counts_;
};

struct BytesOf {
  size_t operator()(const PreferenceRow& /*row*/) const { return 0; }  // examples are never read as these two
  size_t operator()(const PromptRow& /*row*/) const { return 0; }
  size_t operator()(const IdsRow& row) const { return sizeof(int32_t) * row.tokens.ids.size(); }
  size_t operator()(const TextRow& row) const { return row.text.size(); }
  size_t operator()(const CompletionRow& row) const { return row.prompt.size() + row.completion.size(); }
  size_t operator()(const TranslationRow& row) const {
    return row.source.size() + row.target.size() + row.guidance.context.size();
  }
  size_t operator()(const ChatRow& row) const {
    size_t bytes = row.chat.variables.size();
    for (const Message& message : row.chat.messages) bytes += message.content.size() + message.extras.size();
    return bytes;
  }
};

}  // namespace

size_t text_bytes_of(const DataRow& row) { return std::visit(BytesOf{}, row); }

Value bilingual_record(const RowFile& file, LanguagePair languages, std::string source, std::string target) {
  const auto fill = [&](std::string& unknown, const std::string& known, const std::string& same,
                        const std::string& other) {
    if (unknown.empty()) unknown = !known.empty() && is_same_language(known, same) ? other : same;
  };
  fill(languages.from, languages.to, file.from, file.to);
  fill(languages.to, languages.from, file.to, file.from);
  const bool is_named = !languages.from.empty() && !languages.to.empty();
  Value texts{Value::Kind::object, is_named ? "translation" : ""};
  texts.items.push_back({Value::Kind::text, is_named ? languages.from : "source", std::move(source)});
  texts.items.push_back({Value::Kind::text, is_named ? languages.to : "target", std::move(target)});
  return is_named ? Value{Value::Kind::object, "", "", {std::move(texts)}} : texts;
}

bool holds_rows(const fs::path& path) { return format_of(path) != nullptr; }

bool may_be_table(const fs::path& path) {
  const Format* format = format_of(path);
  return format == nullptr || format->open == open_csv || format->open == open_tsv;
}

bool is_text_table(const fs::path& path, const RowOptions& options) {
  const FieldNames names(options);
  try {
    return starts_as_table({path, true, options.encoding}, names, !options.from.empty() || !options.to.empty());
  } catch (const InputError&) {
    return false;  // reading it as text will name the fault
  }
}

std::unique_ptr<RowReader> RowReader::open(const fs::path& path, const RowOptions& options) {
  const Format* format = format_of(path);
  if (format == nullptr && !is_text_table(path, options)) {
    reject(
        "{} is not named as a file of rows; end its name in .jsonl, .json, .csv, .tsv, .parquet, .xlsx, .tmx, .xlf or "
        ".po",
        path.string());
  }
  FieldNames names(options);
  const auto open_records = format == nullptr ? open_tsv : format->open;
  std::unique_ptr<RecordSource> source =
      open_records({path, options.skip_bad_rows, options.encoding, options.from, options.to}, names);
  return std::make_unique<Rows>(std::move(source), std::move(names), options, path);
}

std::unique_ptr<RowReader> RowReader::open_parallel(const fs::path& source, const fs::path& target,
                                                    const RowOptions& options) {
  for (const fs::path& path : {source, target}) {
    if (holds_rows(path)) reject("{} holds rows, not a sentence on each line; name it with --data", path.string());
  }
  std::unique_ptr<RecordSource> lines = open_parallel_text({source, options.skip_bad_rows, options.encoding},
                                                           {target, options.skip_bad_rows, options.encoding});
  const RowOptions settled{
      .from = options.from.empty() ? language_of_file(source, target) : options.from,
      .to = options.to.empty() ? language_of_file(target, source) : options.to,
      .skip_bad_rows = options.skip_bad_rows,
      .use = options.use,
  };
  const std::string name = source.string() + (target.empty() ? "" : " and " + target.string());
  const bool guessed = options.from.empty() || options.to.empty();
  if (settled.from.empty() || settled.to.empty() || (guessed && settled.from == settled.to)) {
    if (target.empty())
      reject("the languages of {} and its translation are not known; name them with --from and --to", name);
    reject("the suffixes of {} do not name two languages; name them with --from and --to", name);
  }
  return std::make_unique<Rows>(std::move(lines), FieldNames(settled), settled, name);
}

}  // namespace octavo
