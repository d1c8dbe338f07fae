#include "data/formats/line_reader.h"

#include <algorithm>

#include "data/formats/record.h"

namespace octavo {

LineReader::LineReader(const std::filesystem::path& path, bool mark_faults, std::string_view encoding)
    : reader_(path, 0, encoding) {
  if (mark_faults) reader_.mark_faults();
}

std::string_view LineReader::peek() {
  if (used_ == block_.size()) {
    block_.clear();
    used_ = 0;
    reader_.read(block_);
  }
  return std::string_view(block_).substr(used_);
}

void LineReader::skip(size_t bytes) {
  line_ += std::ranges::count(std::string_view(block_).substr(used_, bytes), '\n');
  used_ += bytes;
  offset_ += static_cast<int64_t>(bytes);
}

bool LineReader::read_line(std::string& line) {
  line.clear();
  for (std::string_view text = peek(); !text.empty(); text = peek()) {
    const size_t end = text.find('\n');
    append_to_row(line, text.substr(0, end));
    skip(end == std::string_view::npos ? text.size() : end + 1);
    if (end != std::string_view::npos) return true;
  }
  return !line.empty();
}

void append_to_row(std::string& row, std::string_view text) {
  if (row.size() <= kMaxRowBytes) row += text;
}

}  // namespace octavo
