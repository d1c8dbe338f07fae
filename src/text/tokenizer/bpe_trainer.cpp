#include "text/tokenizer/bpe_trainer.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "core/error.h"
#include "io/checksum.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/merge_learner.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/utf8.h"

namespace octavo {
namespace {

using nlohmann::json;

constexpr int32_t kEndToken = 256;
constexpr const char* kEndText = "<|endoftext|>";

/// Longer words are counted in pieces, or one long run of a letter would yield tokens of megabytes.
constexpr size_t kMaxWordBytes = 256;
/// Bounds time and memory where few words repeat, as in Chinese or Base64. English has far less in distinct words.
constexpr size_t kMaxDistinctBytes = size_t{16} << 20;

std::vector<CountedWord> count_words(std::span<const std::string> texts) {
  regex::Matcher matcher;
  std::unordered_map<std::string_view, int64_t> counts;
  for (const std::string& text : texts) {
    if (find_invalid_utf8(text)) reject("the tokenizer's training text is not valid UTF-8; convert it with iconv");
    gpt2_words().for_each_piece(text, matcher, [&](size_t begin, size_t end) {
      std::string_view word(text.data() + begin, end - begin);
      while (!word.empty()) {
        const size_t length = character_start(word, kMaxWordBytes);
        ++counts[word.substr(0, length)];
        word.remove_prefix(length);
      }
    });
  }
  // The most frequent words come first. Among equals a hash decides, which favours no script and no part of the text.
  std::vector<std::tuple<int64_t, uint64_t, std::string_view>> order;
  order.reserve(counts.size());
  for (const auto& [word, count] : counts) {
    order.emplace_back(-count, short_checksum(std::as_bytes(std::span(word))), word);
  }
  std::ranges::sort(order);
  std::vector<CountedWord> words;
  size_t bytes = 0;
  for (const auto& [negated_count, hash, word] : order) {
    bytes += word.size();
    if (bytes > kMaxDistinctBytes) break;
    words.push_back({word, -negated_count});
  }
  return words;
}

/// Merges are written as strings, which every version of the `tokenizers` library reads.
std::string to_json(const std::vector<std::string>& spellings, const std::vector<std::string>& merges,
                    std::span<const std::string> whole) {
  json file = json::parse(R"({
    "version": "1.0", "truncation": null, "padding": null, "normalizer": null, "post_processor": null,
    "added_tokens": [{"special": true, "normalized": false, "single_word": false, "lstrip": false, "rstrip": false}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
    "model": {"type": "BPE"}
  })");
  file["decoder"] = file["pre_tokenizer"];
  file["added_tokens"][0]["id"] = kEndToken;
  file["added_tokens"][0]["content"] = kEndText;
  for (size_t index = 0; index < whole.size(); ++index) {
    json added = file["added_tokens"][0];
    added.update({{"id", spellings.size() + index}, {"content", whole[index]}, {"special", false}});
    file["added_tokens"].push_back(added);
  }
  file["model"]["merges"] = merges;
  json& vocabulary = file["model"]["vocab"];
  for (size_t id = 0; id < spellings.size(); ++id) vocabulary[spellings[id]] = id;
  return file.dump(1) + '\n';
}

}  // namespace

Tokenizer train_bpe(std::span<const std::string> texts, int32_t vocabulary_size, std::span<const std::string> whole) {
  if (vocabulary_size <= kEndToken) {
    reject("a vocabulary of {} cannot hold the 256 bytes and the end token; set --vocab to 257 or more",
           vocabulary_size);
  }
  std::vector<std::string> spellings;
  spellings.reserve(256);
  for (int byte = 0; byte < 256; ++byte) spellings.push_back(spell_bytes(std::string(1, static_cast<char>(byte))));
  spellings.emplace_back(kEndText);

  if (std::ssize(whole) > vocabulary_size / 64) whole = {};
  const std::vector<CountedWord> words = count_words(texts);
  MergeLearner learner(words);
  std::vector<std::string> merges;
  for (int32_t id = kEndToken + 1; id < vocabulary_size - std::ssize(whole); ++id) {
    const std::optional<Merge> merge = learner.merge_next(id);
    if (!merge) break;
    merges.push_back(spellings[merge->left] + ' ' + spellings[merge->right]);
    spellings.push_back(spellings[merge->left] + spellings[merge->right]);
  }
  return Tokenizer::from_json(to_json(spellings, merges, whole), "the trained tokenizer");
}

}  // namespace octavo
