#include "data/files/text_reader.h"

#include <array>

#include "core/error.h"

namespace octavo {
namespace {

constexpr size_t kBlockBytes = size_t{1} << 16;

}  // namespace

TextReader::TextReader(const std::filesystem::path& path, int64_t offset, std::string_view encoding)
    : file_(path), decoder_(encoding) {
  const std::string start = read_longest_character();
  decoder_.add(start, start.size() < TextDecoder::kLongestCharacter);
  if (offset <= static_cast<int64_t>(decoder_.mark_bytes())) return;
  from_start_ = false;
  file_.seek(offset - offset % static_cast<int64_t>(decoder_.unit_bytes()));
  decoder_.restart(read_longest_character());
}

std::string TextReader::read_longest_character() {
  std::string bytes(TextDecoder::kLongestCharacter, '\0');
  bytes.resize(file_.read(bytes));
  return bytes;
}

bool TextReader::read(std::string& text) {
  if (at_end_) return false;
  std::array<char, kBlockBytes> block;
  const size_t count = file_.read(block);
  at_end_ = count < block.size();
  decoder_.add({block.data(), count}, at_end_);

  const size_t from = text.size();
  decoder_.decode(text);
  if (!decoder_.fault().empty()) refuse();
  return text.size() > from;
}

void TextReader::refuse() const {
  if (!from_start_) {
    // Only a reader that has seen all the lines can name this one.
    TextReader whole(file_.path());
    for (std::string text; whole.read(text);) text.clear();
  }
  reject("{}, line {}: {}", file_.path().string(), decoder_.line(), decoder_.fault());
}

}  // namespace octavo
