#include "data/cache/example_file.h"

#include <algorithm>
#include <array>

namespace octavo {
namespace {

constexpr int32_t kAnswerBit = INT32_MIN;
constexpr int32_t kTextBit = 1;
constexpr int32_t kRenderedChatBit = 2;
constexpr int32_t kChatsBit = 1;
constexpr int32_t kCuesBit = 2;
constexpr int64_t kHeaderWords = 5;
constexpr int64_t kCheckedAtOnce = int64_t{1} << 16;

using Words = std::vector<int32_t>;

constexpr int32_t id_of(int32_t word) { return word & ~kAnswerBit; }

void put_number(uint64_t number, Words& words) {
  words.push_back(static_cast<int32_t>(number));
  words.push_back(static_cast<int32_t>(number >> 32));
}

void put_text(std::string_view text, Words& words) {
  words.push_back(static_cast<int32_t>(text.size()));
  for (const unsigned char byte : text) words.push_back(byte);
}

/// Takes fields from the front of some words.
struct Fields {
  std::span<const int32_t> rest;

  int32_t word() { return std::exchange(rest, rest.subspan(1)).front(); }
  uint64_t number() {
    const uint64_t low = static_cast<uint32_t>(word());
    return low | uint64_t{static_cast<uint32_t>(word())} << 32;
  }
  std::string text() {
    std::string bytes(word(), '\0');
    for (char& byte : bytes) byte = static_cast<char>(word());
    return bytes;
  }
};

RowSummary read_summary(Fields fields) {
  RowSummary summary;
  summary.left_out.bad = static_cast<int64_t>(fields.number());
  summary.left_out.one_sided = static_cast<int64_t>(fields.number());
  summary.left_out.first_bad = fields.text();
  const int32_t kind = fields.word();
  summary.has_chats = (kind & kChatsBit) != 0;
  while (!fields.rest.empty()) {
    summary.pairs.push_back({fields.text(), fields.text()});
    if (const Cues cues = (kind & kCuesBit) != 0 ? fields.word() : 0)
      summary.cues[summary.pairs.back().canonical()] = cues;
  }
  return summary;
}

}  // namespace

void RowSummary::add_cues(const TranslationRow& row) {
  if (row.cues() != 0) cues[LanguagePair{row.from, row.to}.canonical()] |= row.cues();
}

void write_example(const Example& example, TokenFileWriter& out) {
  const MarkedIds& tokens = example.tokens;
  Words words{static_cast<int32_t>(tokens.ids.size()),
              (example.is_text ? kTextBit : 0) | (example.is_rendered_chat ? kRenderedChatBit : 0),
              static_cast<int32_t>(example.others.size())};
  put_number(example.source, words);
  for (size_t i = 0; i < tokens.ids.size(); ++i)
    words.push_back(tokens.ids[i] | (tokens.is_answer[i] ? kAnswerBit : 0));
  for (const uint64_t hash : example.others) put_number(hash, words);
  out.add(words);
}

void write_summary(const RowSummary& summary, TokenFileWriter& out) {
  Words words;
  put_number(summary.left_out.bad, words);
  put_number(summary.left_out.one_sided, words);
  put_text(summary.left_out.first_bad, words);
  words.push_back((summary.has_chats ? kChatsBit : 0) | (summary.cues.empty() ? 0 : kCuesBit));
  for (const LanguagePair& pair : summary.pairs) {
    put_text(pair.from, words);
    put_text(pair.to, words);
    const auto own = summary.cues.find(pair.canonical());
    if (!summary.cues.empty()) words.push_back(own == summary.cues.end() ? 0 : static_cast<int32_t>(own->second));
  }
  words.push_back(static_cast<int32_t>(words.size()));
  out.add(words);
}

MarkedIds marked_ids(std::span<const int32_t> words) {
  MarkedIds marked;
  for (const int32_t word : words) {
    marked.ids.push_back(id_of(word));
    marked.is_answer.push_back(is_answer_word(word));
  }
  return marked;
}

ExampleFile::ExampleFile(TokenStream stream) : stream_(std::move(stream)) {
  Words words;
  for (int64_t first = 0; first < size(); first += kCheckedAtOnce) {
    words.resize(std::min(kCheckedAtOnce, size() - first));
    stream_.read(first, words);
  }
  words.resize(words.back());
  examples_end_ = size() - 1 - std::ssize(words);
  stream_.read(examples_end_, words);
  summary_ = read_summary({words});
}

void ExampleFile::for_each(const std::function<void(const StoredExample&)>& visit) const {
  std::array<int32_t, kHeaderWords> header{};
  std::vector<uint64_t> others;
  Words words;
  for (int64_t at = 0; at < examples_end_; at += kHeaderWords + std::ssize(words)) {
    stream_.read_again(at, header);
    Fields fields{header};
    const size_t tokens = fields.word();
    const int32_t kind = fields.word();
    others.resize(fields.word());
    words.resize(tokens + 2 * others.size());
    stream_.read_again(at + kHeaderWords, words);
    Fields hashes{std::span(words).subspan(tokens)};
    for (uint64_t& hash : others) hash = hashes.number();
    visit({at + kHeaderWords, std::span(words).first(tokens), (kind & kTextBit) != 0, (kind & kRenderedChatBit) != 0,
           fields.number(), others});
  }
}

void ExampleFile::add_document(int64_t start, int64_t length, Batch& batch) const {
  Words words(length + 1);
  stream_.read_again(start, words);
  for (int64_t i = 0; i < length; ++i) {
    batch.tokens.push_back(id_of(words[i]));
    batch.targets.push_back(id_of(words[i + 1]));
    batch.weights.push_back(is_answer_word(words[i + 1]) ? 1.0F : 0.0F);
  }
  batch.lengths.push_back(static_cast<int32_t>(length));
}

}  // namespace octavo
