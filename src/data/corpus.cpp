#include "data/corpus.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "core/error.h"
#include "core/portable.h"
#include "data/files/text_reader.h"
#include "data/reservoir_sampler.h"
#include "io/byte_reader.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/utf8.h"

namespace octavo {
namespace {

constexpr int64_t kPassageBytes = int64_t{1} << 15;
constexpr int64_t kFewestPassages = 16;
/// Passages are no shorter than this unless the whole sample is.
constexpr int64_t kShortPassageBytes = 64;

bool has_visible_text(const CorpusFile& file, std::string_view encoding) {
  TextReader reader(file.path, 0, encoding);
  for (std::string block; reader.read(block); block.clear()) {
    for (std::string_view rest = block; !rest.empty();) {
      if (!is_white_space(take_character(rest))) return true;
    }
  }
  return false;
}

/// Stops once it has more than `limit` bytes, so that the caller can tell whether the file goes on.
std::string read_beyond(const CorpusFile& file, int64_t offset, int64_t limit, std::string_view encoding = {}) {
  TextReader reader(file.path, offset, encoding);
  std::string text;
  while (std::ssize(text) <= limit && reader.read(text)) {
  }
  return text;
}

std::optional<std::vector<std::string>> read_whole(const Corpus& corpus, int64_t room) {
  std::vector<std::string> texts;
  for (const CorpusFile& file : corpus.files()) {
    std::string text = read_beyond(file, 0, room, corpus.encoding());
    room -= std::ssize(text);
    if (room < 0) return std::nullopt;
    if (!text.empty()) texts.push_back(std::move(text));
  }
  return texts;
}

/// Drops the broken word at an end where the file was cut. Text with no spaces is cut between characters.
std::string_view trim_passage(std::string_view text, bool starts_inside, int64_t room) {
  if (std::ssize(text) > room) {
    const size_t word_end = last_word_end(text.substr(0, room + 1));
    text = text.substr(0, word_end > 0 ? word_end : character_start(text, room));
  }
  const size_t space = text.find_first_of(" \n");
  return starts_inside && space != std::string_view::npos ? text.substr(space) : text;
}

/// Reads at most `room` bytes from `offset` in the first file, and on into the next where files are short.
void add_passage(std::span<const CorpusFile> files, int64_t offset, int64_t room, std::vector<std::string>& texts) {
  for (size_t file = 0; file < files.size() && room > 0; ++file, offset = 0) {
    const std::string text = read_beyond(files[file], offset, room);
    const std::string_view passage = trim_passage(text, offset > 0, room);
    if (!passage.empty()) texts.emplace_back(passage);
    room -= std::ssize(text);
  }
}

bool is_compressed(const CorpusFile& file) { return without_compression(file.path) != file.path; }

/// For files that can be read only from their start.
std::vector<std::string> sample_in_one_pass(const Corpus& corpus, int64_t max_bytes) {
  ReservoirSampler sampler(max_bytes);
  for (const CorpusFile& file : corpus.files()) {
    TextReader reader(file.path, 0, corpus.encoding());
    bool inside = false;
    for (std::string block; reader.read(block); block.clear()) {
      sampler.offer(std::string(trim_passage(block, std::exchange(inside, true), kPassageBytes)));
    }
  }
  std::vector<std::string> texts;
  sampler.finish(texts);
  return texts;
}

}  // namespace

Corpus::Corpus(std::vector<CorpusFile> files, std::string encoding)
    : files_(std::move(files)), encoding_(std::move(encoding)) {
  for (const CorpusFile& file : files_) bytes_ += file.bytes;
}

void Corpus::require_text(std::string_view name) const {
  if (std::ranges::any_of(files_, [&](const CorpusFile& file) { return has_visible_text(file, encoding_); })) return;
  reject("{} is empty, or holds only white space; name files with text in them", name);
}

std::vector<std::string> Corpus::sample(int64_t max_bytes) const {
  if (max_bytes <= 0) return {};
  // UTF-32 with CRLF takes at most eight times the bytes of its normalized text.
  if (bytes_ / 8 <= max_bytes) {
    if (auto whole = read_whole(*this, max_bytes)) return std::move(*whole);
  }
  if (!encoding_.empty() || std::ranges::any_of(files_, is_compressed)) return sample_in_one_pass(*this, max_bytes);
  const int64_t passages =
      std::max(ceil_div(max_bytes, kPassageBytes), std::min(kFewestPassages, ceil_div(max_bytes, kShortPassageBytes)));
  std::vector<std::string> texts;
  size_t file = 0;
  int64_t file_start = 0;  // if all the files were joined
  for (int64_t passage = 0; passage < passages; ++passage) {
    const int64_t start = bytes_ / passages * passage;
    while (start >= file_start + files_[file].bytes && file + 1 < files_.size()) file_start += files_[file++].bytes;
    add_passage(std::span(files_).subspan(file), start - file_start, max_bytes / passages, texts);
  }
  return texts;
}

}  // namespace octavo
