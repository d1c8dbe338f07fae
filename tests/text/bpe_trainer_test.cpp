#include "text/tokenizer/bpe_trainer.h"

#include <map>

#include "io/helpers.h"
#include "text/random_text.h"
#include "text/tokenizer/merge_learner.h"

namespace octavo::testing {
namespace {

using ::testing::ElementsAre;

/// One step of BPE as it is defined: count all pairs afresh, and merge the best everywhere from the left.
std::optional<Merge> merge_by_definition(std::vector<std::vector<int32_t>>& symbols,
                                         const std::vector<CountedWord>& words, int32_t result) {
  std::map<std::pair<int32_t, int32_t>, int64_t> counts;
  for (size_t word = 0; word < words.size(); ++word) {
    const std::vector<int32_t>& ids = symbols[word];
    for (size_t i = 0; i + 1 < ids.size(); ++i) counts[{ids[i], ids[i + 1]}] += words[word].count;
  }
  if (counts.empty()) return std::nullopt;
  const auto [left, right] = std::ranges::max_element(counts, {}, [](const auto& pair) { return pair.second; })->first;
  for (std::vector<int32_t>& ids : symbols) {
    for (int i = 0; i + 1 < std::ssize(ids); ++i) {
      if (ids[i] != left || ids[i + 1] != right) continue;
      ids[i] = result;
      ids.erase(ids.begin() + i + 1);
    }
  }
  return Merge{left, right, result};
}

TEST(BpeTrainer, IncrementalCountsGiveTheMergesOfTheDefinition) {
  std::string letters;
  for (uint64_t i = 0; i < 3000; ++i) letters += "aaabc"[random_bits(1, i) % 5];
  std::vector<CountedWord> words;
  std::vector<std::vector<int32_t>> symbols;
  for (uint64_t i = 0; i < 200; ++i) {
    words.push_back({std::string_view(letters).substr(i * 15, 1 + i % 15), static_cast<int64_t>(1 + i % 4)});
    symbols.emplace_back(words.back().text.begin(), words.back().text.end());
  }
  MergeLearner learner(words);
  int32_t id = 256;
  for (; const std::optional<Merge> expected = merge_by_definition(symbols, words, id); ++id) {
    const Merge merge = learner.merge_next(id).value();
    ASSERT_EQ(std::pair(merge.left, merge.right), std::pair(expected->left, expected->right)) << id;
  }
  EXPECT_FALSE(learner.merge_next(id));
}

TEST(BpeTrainer, EndsSmallerWhenThePairsRunOut) {
  const Tokenizer tokenizer = train_bpe(std::vector<std::string>{"low low", "low"}, 1000);
  EXPECT_EQ(tokenizer.size(), 260);
  EXPECT_EQ(tokenizer.end_token(), 256);
  EXPECT_THAT(tokenizer.encode("low low!<|endoftext|>"), ElementsAre(258, 259, '!', 256));
}

TEST(BpeTrainer, IsRepeatableAndLosesNothing) {
  const std::vector texts{random_text(30'000, 1), random_text(30'000, 2)};
  const Tokenizer tokenizer = train_bpe(texts, 600);
  EXPECT_EQ(tokenizer.size(), 600);
  EXPECT_EQ(tokenizer.json(), train_bpe(std::vector{texts[1], texts[0]}, 600).json());
  const std::string unseen = random_text(5000, 3) + std::string("\0\x7f\r Ж", 6);
  EXPECT_EQ(tokenizer.decode(tokenizer.encode_plain(unseen)), unseen);
}

TEST(BpeTrainer, KeepsSomeTextsWholeWhereThereIsRoom) {
  const std::vector texts{random_text(30'000, 1)};
  const std::vector<std::string> whole{"<1", ">1", "<2", ">2", "<3"};
  const Tokenizer tokenizer = train_bpe(texts, 600, whole);
  EXPECT_EQ(tokenizer.size(), 600);
  const std::vector<int32_t> ids = tokenizer.encode_plain("a<1 >1<32");
  EXPECT_EQ(ids, (std::vector<int32_t>{'a', 595, ' ', 596, 599, '2'}));
  EXPECT_EQ(tokenizer.decode(ids), "a<1 >1<32");
  EXPECT_EQ(train_bpe(texts, 300, whole).json(), train_bpe(texts, 300).json());
}

TEST(BpeTrainer, AHugeWordGivesNoHugeToken) {
  const Tokenizer tokenizer = train_bpe(std::vector{std::string(size_t{1} << 22, 'a')}, 8192);
  EXPECT_EQ(tokenizer.token_text(tokenizer.size() - 1), std::string(256, 'a'));
}

TEST(BpeTrainer, NeedsRoomForTheBytesAndTheEndToken) {
  EXPECT_EQ(train_bpe({}, 257).size(), 257);
  EXPECT_THAT([] { train_bpe({}, 256); }, rejects("--vocab", "257"));
}

}  // namespace
}  // namespace octavo::testing
