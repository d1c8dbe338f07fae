// Parquet, through the module that lies beside the program.

#include <new>
#include <span>

#include "core/module.h"
#include "data/formats/json_value.h"
#include "data/formats/sources.h"
#include "data/parquet/module.h"
#include "io/byte_reader.h"
#include "io/descriptor.h"
#include "text/utf8.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

const ParquetModule& open_module(const fs::path& wanted_for) {
  const auto [entry, why_not] = load_module("liboctavo_parquet.so", "octavo_parquet_2");
  if (entry == nullptr) {
    reject(
        "{} needs the Parquet module, which could not be loaded ({}); install the package's extra [parquet], "
        "build it with ./quickstart, or save the rows as JSON Lines",
        wanted_for.string(), why_not);
  }
  return *reinterpret_cast<decltype(&octavo_parquet_2)>(entry)();
}

Value to_value(const ParquetValue& value) {
  using Kind = Value::Kind;
  const std::string_view text(value.text.data, value.text.size);
  std::string name = replace_invalid_utf8({value.name.data, value.name.size});
  switch (value.kind) {
    case ParquetKind::list: return {Kind::list, std::move(name)};
    case ParquetKind::object: return {Kind::object, std::move(name)};
    case ParquetKind::literal: return {Kind::literal, std::move(name), std::string(text)};
    case ParquetKind::json: return parse_field(std::move(name), text);
    case ParquetKind::bytes:
      if (find_invalid_utf8(text)) return {Kind::binary, std::move(name)};
      return {Kind::text, std::move(name), std::string(text)};
    case ParquetKind::null: break;
  }
  return {Kind::null, std::move(name)};
}

/// Part by part, so that what a JSON value holds counts toward the row's limits.
void add_whole(ValueBuilder& builder, size_t depth, Value value) {
  std::vector<Value> items = std::exchange(value.items, {});
  builder.add(depth, std::move(value));
  for (Value& item : items) add_whole(builder, depth + 1, std::move(item));
}

class ParquetRows final : public RecordSource {
 public:
  ParquetRows(const fs::path& path, FieldNames fields)
      : name_(path),
        fields_(std::move(fields)),
        module_(open_module(path)),
        file_(module_.open(path.c_str(), kMaxRowValues, {wants, this}), module_.close) {
    if (!file_) throw std::bad_alloc();
    check();
  }

  bool next(Value& record) override {
    const ParquetValue* values = nullptr;
    const size_t count = module_.next_row(file_.get(), &values);
    check();
    if (count == 0) return false;
    ++row_;
    ValueBuilder builder(record);
    for (const ParquetValue& value : std::span(values, count)) add_whole(builder, value.depth, to_value(value));
    // Their names still tell a misspelt --columns, and belong in messages.
    for (const std::string& name : unread_) builder.add(1, {Value::Kind::binary, name});
    return true;
  }

  std::string place() const override { return fmt::format("{}, row {}", name_, row_); }

 private:
  static bool wants(void* context, ParquetBytes column) noexcept {
    auto& rows = *static_cast<ParquetRows*>(context);
    std::string name = replace_invalid_utf8({column.data, column.size});
    if (rows.fields_.is_needed(name)) return true;
    rows.unread_.push_back(std::move(name));
    return false;
  }

  void check() const {
    const char* error = module_.error(file_.get());
    if (error == nullptr) return;
    const std::string_view cause = error;
    reject("{}{} is damaged or no Parquet file ({}); copy or download it again", name_,
           row_ > 0 ? fmt::format(", after row {},", row_) : "",
           replace_invalid_utf8(cause.substr(0, cause.find('\n'))));
  }

  std::string name_;
  FieldNames fields_;
  std::vector<std::string> unread_;
  const ParquetModule& module_;
  std::unique_ptr<ParquetFile, void (*)(ParquetFile*)> file_;
  int64_t row_ = 0;
};

}  // namespace

std::unique_ptr<RecordSource> open_parquet(const RowFile& file, const FieldNames& fields) {
  Descriptor::for_reading(file.path);  // for its message about a file that is missing
  if (without_compression(file.path) != file.path) {
    reject("{} is a compressed Parquet file, which cannot be read in place; unpack it first", file.path.string());
  }
  return std::make_unique<ParquetRows>(file.path, fields);
}

}  // namespace octavo
