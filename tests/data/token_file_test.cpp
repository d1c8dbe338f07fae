#include "data/cache/token_file.h"

#include "io/helpers.h"

namespace octavo::testing {
namespace {

class TokenFiles : public FolderTest {
 protected:
  std::vector<int32_t> write(int32_t count, int32_t vocabulary_size) const {
    std::vector<int32_t> ids(count);
    for (int32_t i = 0; i < count; ++i) ids[i] = vocabulary_size - 1 - i * 7 % vocabulary_size;
    TokenFileWriter writer(path(), vocabulary_size);
    writer.add(std::span(ids).first(count / 3));
    writer.add(std::span(ids).subspan(count / 3));
    writer.finish(123);
    return ids;
  }

  bool is_whole() const {
    const std::optional<TokenFile> file = TokenFile::open(path());
    return file && file->looks_whole();
  }

  std::filesystem::path path() const { return at("tokens.bin"); }
};

TEST_F(TokenFiles, HoldIdsOfEitherWidthAcrossBlocks) {
  for (const int32_t vocabulary_size : {65'536, 65'537}) {
    for (const int32_t count : {1, 4096, 4097, 600'000}) {
      const std::vector<int32_t> ids = write(count, vocabulary_size);
      const TokenFile file = TokenFile::open(path()).value();
      EXPECT_EQ(file.size(), count);
      EXPECT_EQ(file.text_bytes(), 123);
      for (const int32_t first : {0, count / 2}) {
        std::vector<int32_t> out(count - first);
        ASSERT_TRUE(file.read(first, out));
        EXPECT_TRUE(std::ranges::equal(out, std::span(ids).subspan(first)));
      }
    }
    EXPECT_EQ(std::filesystem::file_size(path()) / 600'000, vocabulary_size == 65'536 ? 2 : 4);
  }
}

TEST_F(TokenFiles, NoChangedByteOrTruncationGoesUnnoticed) {
  write(20, 300);
  ASSERT_TRUE(is_whole());
  const std::string whole = read_file(path());
  for (size_t offset = 0; offset < whole.size(); ++offset) {
    std::string damaged = whole;
    damaged[offset] ^= 1;
    put(path(), damaged);
    EXPECT_FALSE(is_whole()) << offset;
    put(path(), whole.substr(0, offset));
    EXPECT_FALSE(is_whole()) << offset;
  }
}

}  // namespace
}  // namespace octavo::testing
