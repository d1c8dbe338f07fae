#include "data/formats/cell_reader.h"

#include <algorithm>
#include <new>

#include "data/formats/names.h"

namespace octavo {
namespace {

/// The library grows its buffer by a fixed step.
constexpr size_t kBufferStep = size_t{1} << 20;

void add_cell(void* text, size_t length, void* row) {
  std::vector<std::string>& cells = static_cast<TableRow*>(row)->cells;
  if (cells.size() <= kMaxRowValues) cells.emplace_back(std::string_view(static_cast<const char*>(text), length));
}

int is_padding(unsigned char byte) { return byte == ' ' ? 1 : 0; }
int is_nothing(unsigned char /*byte*/) { return 0; }

}  // namespace

size_t TableRow::width() const {
  size_t count = cells.size();
  while (count > 0 && trim(cells[count - 1]).empty()) --count;
  return count;
}

bool TableRow::has_only_labels() const {
  constexpr size_t kLongestLabel = 48;
  constexpr int64_t kMostWords = 4;
  return std::ranges::all_of(cells, [](const std::string& cell) {
    const std::string_view label = trim(cell);
    if (label.empty()) return true;
    if (label.size() > kLongestLabel || std::ranges::count(label, ' ') >= kMostWords) return false;
    const char32_t last = last_character(label);
    return is_letter(last) || is_attached(last) || is_digit(last) || last == ')';
  });
}

void split_line(std::string_view line, char separator, std::vector<std::string>& cells) {
  cells.clear();
  for (size_t start = 0; start <= line.size() && cells.size() <= kMaxRowValues;) {
    const size_t end = std::min(line.find(separator, start), line.size());
    cells.emplace_back(line.substr(start, end - start));
    start = end + 1;
  }
}

CellReader::CellReader(const RowFile& file, Dialect dialect)
    : lines_(file.path, file.skip_bad_rows, file.encoding), dialect_(dialect) {
  csv_init(&parser_, CSV_STRICT);
  csv_set_delim(&parser_, dialect.separator);
  csv_set_space_func(&parser_, dialect.padded ? is_padding : is_nothing);
  csv_set_blk_size(&parser_, kBufferStep);
}

CellReader::~CellReader() { csv_free(&parser_); }

bool CellReader::next(TableRow& row) {
  do {
    if (!read_line(row.text)) return false;
    row.line = line_;
    row.has_bare_quote = false;
    const bool plain = !dialect_.quoting || (!dialect_.padded && row.text.find('"') == std::string::npos);
    row.misquoted = !plain && !parse_quoted(row);
    if (plain || row.misquoted) split_line(row.text, dialect_.separator, row.cells);
  } while (!row.misquoted && row.width() == 0 && row.cells.size() <= kMaxRowValues);
  return true;
}

bool CellReader::read_line(std::string& line) {
  ++line_;
  if (returned_at_ == returned_.size()) return lines_.read_line(line);
  const size_t end = returned_.find('\n', returned_at_);
  line.assign(returned_, returned_at_, end - returned_at_);
  returned_at_ = end + 1;
  return true;
}

bool CellReader::parse_quoted(TableRow& row) {
  row.cells.clear();
  const size_t first_length = row.text.size();
  bool sound = feed(row.text, row);
  // A line is read again only once, which keeps the time linear.
  const bool may_go_on = returned_at_ == returned_.size();
  for (std::string line; sound && csv_fini(&parser_, add_cell, nullptr, &row) != 0;) {
    sound = may_go_on && row.text.size() <= kMaxRowBytes && read_line(line);
    if (!sound) break;
    row.text.append("\n").append(line);
    sound = feed("\n", row) && feed(line, row);
  }
  if (sound) return true;
  csv_set_opts(&parser_, 0);
  csv_fini(&parser_, nullptr, nullptr, nullptr);
  if (row.text.size() > first_length) {
    returned_ = row.text.substr(first_length + 1) + '\n';
    returned_at_ = 0;
    row.text.resize(first_length);
  }
  line_ = row.line;
  return false;
}

bool CellReader::feed(std::string_view text, TableRow& row) {
  while (true) {
    csv_set_opts(&parser_, CSV_STRICT | CSV_STRICT_FINI);
    text.remove_prefix(csv_parse(&parser_, text.data(), text.size(), add_cell, nullptr, &row));
    if (text.empty()) return true;
    if (csv_error(&parser_) != CSV_EPARSE) throw std::bad_alloc();
    if (parser_.quoted != 0) return false;
    // Inside a cell that is not quoted, a quote can only be text, as in 5" disk.
    row.has_bare_quote = true;
    csv_set_opts(&parser_, 0);
    text.remove_prefix(csv_parse(&parser_, text.data(), 1, add_cell, nullptr, &row));
  }
}

}  // namespace octavo
