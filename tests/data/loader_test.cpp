#include "data/batches/loader.h"

#include <gtest/gtest.h>

#include <set>

#include "data/files/file_search.h"
#include "io/file.h"
#include "support/temp_dir.h"
#include "text/tokenizer/bpe_trainer.h"

namespace octavo::testing {
namespace {

/// A stream in which no token repeats: 90 characters and the end token.
class LoaderTest : public ::testing::Test {
 protected:
  static RowLoader open(const std::filesystem::path& folder) {
    std::string text;
    for (char character = '!'; character < '!' + 90; ++character) text += character;
    write_file_atomically(folder / "text.txt", text);
    const Corpus corpus({find_file(folder / "text.txt")});
    auto stream =
        std::make_shared<TokenStream>(TokenStream::open(corpus, train_bpe({&text, 1}, 257), folder / "cache"));
    std::vector<RowLoader::Source> sources;
    sources.push_back({text_rows(TextPart(std::move(stream)), 4)});
    return RowLoader(std::move(sources));
  }

  const RowLoader& loader() const { return loader_; }

 private:
  TempDir folder_;
  RowLoader loader_ = open(folder_.path());
};

TEST_F(LoaderTest, AnEpochVisitsEachRowOnceInAnOrderOfItsOwn) {
  ASSERT_EQ(loader().sizes().training_rows, 22);
  const Batch first = loader().shuffled(0, 22, 0);
  const Batch second = loader().shuffled(22, 22, 0);
  for (const Batch& epoch : {first, second}) EXPECT_EQ(std::set(epoch.tokens.begin(), epoch.tokens.end()).size(), 88);
  EXPECT_NE(first.tokens, second.tokens);
  EXPECT_NE(first.tokens, loader().shuffled(0, 22, 1).tokens);
  EXPECT_EQ(first.targets[0], first.tokens[1]);
}

TEST_F(LoaderTest, BatchSizeDoesNotChangeTheRows) {
  std::vector<int32_t> in_pieces;
  for (int64_t row = 0; row < 30; row += 5) {
    const Batch piece = loader().shuffled(row, 5, 7);
    in_pieces.insert(in_pieces.end(), piece.tokens.begin(), piece.tokens.end());
  }
  EXPECT_EQ(in_pieces, loader().shuffled(0, 30, 7).tokens);
}

TEST_F(LoaderTest, InOrderEndsWithAShortRow) {
  EXPECT_EQ(loader().in_order(20, 8).lengths, (std::vector<int32_t>{4, 4, 2}));
  EXPECT_TRUE(loader().in_order(23, 8).tokens.empty());
}

}  // namespace
}  // namespace octavo::testing
