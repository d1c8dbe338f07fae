// JSON Lines, and JSON: arrays of rows, rows one after another, or an object that holds an array of them.

#include <algorithm>
#include <optional>
#include <vector>

#include "data/formats/json_cursor.h"
#include "data/formats/json_value.h"
#include "data/formats/names.h"
#include "data/formats/sources.h"

namespace octavo {
namespace {

constexpr std::string_view kSpace = " \t\n";
constexpr std::string_view kSpaceOrComma = " \t\n,";

/// Passes the value that starts here, and returns whether it is an array whose first item is an object.
bool pass_and_find_rows(JsonCursor& cursor) {
  if (cursor.next_after(kSpace) != '[') {
    cursor.pass_value(nullptr);
    return false;
  }
  cursor.skip(1);
  const bool found = cursor.next_after(kSpace) == '{';
  while (cursor.next_after(kSpaceOrComma).value_or(']') != ']') cursor.pass_value(nullptr);
  if (!cursor.peek().empty()) cursor.skip(1);
  return found;
}

/// If the file is one object that is no row, but holds an array of objects, the offset of that array.
std::optional<int64_t> find_wrapped_rows(const RowFile& file, const FieldNames& fields) {
  constexpr size_t kMostNamed = 8;
  JsonCursor cursor(file.path, file.skip_bad_rows, file.encoding);
  if (cursor.next_after(kSpace) != '{') return std::nullopt;
  cursor.skip(1);
  std::vector<std::string> arrays;
  std::optional<int64_t> offset;
  for (std::string key; cursor.next_after(kSpaceOrComma) == '"';) {
    cursor.pass_value(&key);
    cursor.next_after(" \t\n:");
    const int64_t start = cursor.offset();
    if (!pass_and_find_rows(cursor) || key.size() < 2) continue;
    const std::string name = key.substr(1, key.size() - 2);
    if (fields.is_part_of_chat(name)) return std::nullopt;
    if (arrays.size() < kMostNamed) arrays.push_back(name);
    offset = start;
  }
  if (cursor.next_after(kSpace) != '}') return std::nullopt;
  cursor.skip(1);
  if (cursor.next_after(kSpace)) return std::nullopt;
  if (arrays.size() > 1) {
    reject("{} holds several arrays, {}; save the one with the rows as a file of its own", file.path.string(),
           quote_all(std::vector<std::string_view>(arrays.begin(), arrays.end())));
  }
  return offset;
}

/// Whether the text starts as an array of objects or an indented object does, and no JSON Lines.
bool spans_lines(std::string_view text) {
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return false;
  const std::string_view rest = text.substr(first + 1);
  const size_t second = rest.find_first_not_of(kSpace);
  if (second == std::string_view::npos) return false;
  if (text[first] == '[') return rest[second] == '{';
  return text[first] == '{' && rest[second] == '"' && rest.find('\n') < second;
}

/// A list of plain values, or an object with row numbers for names, as pandas writes it.
bool is_column(const Value& field) {
  const auto is_cell = [&](const Value& item) {
    if (field.kind == Value::Kind::list) return item.kind != Value::Kind::object;
    return item.name.find_first_not_of("0123456789") == std::string::npos;
  };
  return !field.items.empty() && std::ranges::all_of(field.items, is_cell);
}

bool holds_columns(const Value& record, const FieldNames& fields) {
  if (record.kind != Value::Kind::object || record.items.empty()) return false;
  if (record.items.size() == 1 && fields.is_part_of_chat(record.items.front().name)) return false;
  return std::ranges::all_of(record.items, is_column);
}

class JsonRows final : public RecordSource {
 public:
  JsonRows(const RowFile& file, const FieldNames& fields, bool named_as_lines)
      : name_(file.path), fields_(fields), cursor_(file.path, file.skip_bad_rows, file.encoding) {
    by_line_ = named_as_lines && !spans_lines(cursor_.peek());
    if (const std::optional<int64_t> offset = by_line_ ? std::nullopt : find_wrapped_rows(file, fields)) {
      wrapped_ = true;
      while (cursor_.offset() < *offset && !cursor_.peek().empty()) {
        cursor_.skip(std::min(std::ssize(cursor_.peek()), *offset - cursor_.offset()));
      }
    }
  }

  bool next(Value& record) override {
    if (!(by_line_ ? cut_line() : cut_value())) return false;
    ++rows_;
    record = parse_value(text_, line_);
    if (rows_ == 1 && holds_columns(record, fields_) && !cursor_.next_after(kSpace)) {
      reject("{} holds columns, not rows; save an object for each row, as pandas does with to_json(orient=\"records\")",
             name_);
    }
    return true;
  }

  std::string place() const override { return fmt::format("{}, line {}", name_, line_); }

 private:
  bool cut_line() {
    do {
      line_ = cursor_.line();
      if (!cursor_.read_line(text_)) return false;
    } while (trim(text_).empty());
    return true;
  }

  bool cut_value() {
    if (!find_value()) return false;
    line_ = cursor_.line();
    if (!cursor_.pass_value(&text_)) {
      reject("{}: the row that starts here never ends; close its brackets, or copy the file again", place());
    }
    // A first row with a line to itself shows that this is JSON Lines, where a broken row cannot harm the next.
    by_line_ = rows_ == 0 && !in_array_ && text_.starts_with('{') && cursor_.line() == line_ &&
               cursor_.next_after(" \t") == '\n';
    return true;
  }

  bool find_value() {
    while (!finished_) {
      const std::optional<char> byte = cursor_.next_after(kSpaceOrComma);
      if (!byte && in_array_) {
        reject("{}, line {}: the file ends inside its array of rows; repair the file, or copy it again", name_,
               cursor_.line());
      }
      if (!byte) return false;
      if (byte != (in_array_ ? ']' : '[')) return true;
      cursor_.skip(1);
      finished_ = in_array_ && wrapped_;
      in_array_ = !in_array_;
    }
    return false;
  }

  std::string name_;
  FieldNames fields_;
  JsonCursor cursor_;
  std::string text_;
  int64_t line_ = 1;
  bool by_line_;
  bool wrapped_ = false;
  int64_t rows_ = 0;
  bool in_array_ = false;
  bool finished_ = false;
};

}  // namespace

std::unique_ptr<RecordSource> open_json(const RowFile& file, const FieldNames& fields) {
  return std::make_unique<JsonRows>(file, fields, false);
}

std::unique_ptr<RecordSource> open_json_lines(const RowFile& file, const FieldNames& fields) {
  return std::make_unique<JsonRows>(file, fields, true);
}

}  // namespace octavo
