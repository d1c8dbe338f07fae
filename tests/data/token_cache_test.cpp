#include "data/cache/token_cache.h"

#include <cstdlib>
#include <future>

#include "data/cache/corpus_version.h"
#include "data/files/file_search.h"
#include "io/file.h"
#include "io/helpers.h"
#include "io/lock.h"
#include "text/random_text.h"
#include "text/tokenizer/bpe_trainer.h"

namespace octavo::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<int32_t> ids_of(const TokenStream& stream) {
  std::vector<int32_t> ids(stream.size());
  stream.read(0, ids);
  return ids;
}

class TokenCache : public FolderTest {
 protected:
  TokenStream open(const fs::path& data) const {
    return TokenStream::open(Corpus(find_files(data).files), tokenizer_, at("c"));
  }

  std::vector<int32_t> expected(const std::vector<std::string>& documents) const {
    std::vector<int32_t> ids;
    for (const std::string& document : documents) {
      std::ranges::copy(tokenizer_.encode_plain(document), std::back_inserter(ids));
      ids.push_back(tokenizer_.end_token().value());
    }
    return ids;
  }

  /// The first in the cache.
  fs::path entry() const {
    for (const fs::directory_entry& one : fs::directory_iterator(at("c/tokens-v1"))) {
      if (one.is_directory()) return one;
    }
    return {};
  }

  void damage_entry() const { std::fstream(entry() / "tokens.bin").seekp(100) << "damage"; }

  Tokenizer tokenizer_ = train_bpe(std::vector{random_text(20'000, 1)}, 600);
  const std::string text_ = random_text(20'000, 2);
};

TEST_F(TokenCache, GivesTheIdsOfEachWholeFile) {
  const std::vector<std::string> documents{random_text(3'000'000, 3), "a", std::string(300'001, 's') + " the", text_};
  int64_t bytes = 0;
  for (size_t i = 0; i < documents.size(); ++i) {
    put(at(fmt::format("data/{}.txt", i)), documents[i]);
    bytes += std::ssize(documents[i]);
  }
  put(at("data/1-empty.txt"), "");
  const TokenStream stream = open(at("data"));
  EXPECT_TRUE(ids_of(stream) == expected(documents));
  EXPECT_EQ(stream.text_bytes(), bytes);
  std::vector<int32_t> two(2);
  EXPECT_THROW(stream.read(stream.size() - 1, two), Error);
}

TEST_F(TokenCache, TextWithNoPlaceToCutKeepsItsIds) {
  std::string text = "a";
  while (text.size() < 5'000'000) text += "the";
  EXPECT_TRUE(ids_of(open(put(at("a"), text))) == expected({text}));
}

TEST_F(TokenCache, TheFingerprintIsOfTheTokensAlone) {
  const TokenStream clean = open(put(at("a"), "the tide\nthe end\n"));
  const TokenStream saved = open(put(at("b"), "\ufeffthe tide\r\nthe end\r\n"));
  EXPECT_EQ(saved.fingerprint(), clean.fingerprint());
  EXPECT_EQ(saved.text_bytes(), 17);
  EXPECT_NE(open(put(at("d"), "the end\nthe tide\n")).fingerprint(), clean.fingerprint());
}

TEST_F(TokenCache, IsReusedWithoutItsLock) {
  open(put(at("a"), text_));
  const FileLock lock = FileLock::acquire(entry() / "build.lock");
  EXPECT_EQ(ids_of(open(put(at("copy"), text_))), expected({text_}));
  EXPECT_EQ(names_in(at("c/tokens-v1")).size(), 2) << "the tag and one entry";
}

TEST_F(TokenCache, NeverServesAnotherTextOrTokenizer) {
  open(put(at("a"), "the tide"));
  const fs::file_time_type time = fs::last_write_time(at("a"));
  fs::last_write_time(put(at("a"), "the time"), time);
  EXPECT_EQ(ids_of(open(at("a"))), expected({"the time"}));
  tokenizer_ = train_bpe({}, 257);
  EXPECT_EQ(ids_of(open(at("a"))), expected({"the time"}));
}

TEST_F(TokenCache, NoticesAnEditInACorpusTooLargeToReadFirst) {
  fs::resize_file(put(at("data/b"), ""), uintmax_t{1} << 29);  // sparse, and never read
  const fs::file_time_type time = fs::last_write_time(put(at("data/a"), "the tide"));
  const Corpus corpus(find_files(at("data")).files);
  const CorpusVersion version(corpus);
  version.wait_until_edits_show();
  EXPECT_EQ(CorpusVersion(corpus).hex(), version.hex());
  fs::last_write_time(put(at("data/a"), "the time"), time);
  EXPECT_NE(CorpusVersion(corpus).hex(), version.hex());
  EXPECT_THAT([&] { version.check_unchanged(corpus); }, rejects("data/a changed"));
}

TEST_F(TokenCache, IsRebuiltWithANoticeWhenDamaged) {
  open(put(at("a"), text_));
  for (const bool truncate : {false, true}) {
    truncate ? fs::resize_file(entry() / "tokens.bin", 1000) : damage_entry();
    ::testing::internal::CaptureStderr();
    const TokenStream stream = open(at("a"));
    EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("building it again"));
    EXPECT_EQ(ids_of(stream), expected({text_}));
  }
}

TEST_F(TokenCache, DamageAfterOpeningIsNeverRead) {
  const TokenStream stream = open(put(at("a"), text_));
  damage_entry();
  EXPECT_THAT([&] { ids_of(stream); }, fails("tokens.bin is damaged", "--resume"));
  EXPECT_THAT(names_in(entry()), ElementsAre("build.lock"));
}

TEST_F(TokenCache, RunsThatStartTogetherShareOneEntry) {
  const std::string text = random_text(500'000, 4);
  put(at("a"), text);
  std::vector<std::future<TokenStream>> runs(3);
  for (auto& run : runs) run = std::async(std::launch::async, [&] { return open(at("a")); });
  for (auto& run : runs) EXPECT_TRUE(ids_of(run.get()) == expected({text}));
  EXPECT_THAT(names_in(entry()), ElementsAre("build.lock", "tokens.bin"));
}

TEST_F(TokenCache, ABuildCleansUpAfterDeadBuildsOnly) {
  const fs::path dead = put(temporary_beside(put(at("c/tokens-v1/dead/build.lock"), "")), "half");
  const fs::path live = put(temporary_beside(put(at("c/tokens-v1/live/build.lock"), "")), "half");
  const FileLock lock = FileLock::acquire(at("c/tokens-v1/live/build.lock"));
  open(put(at("a"), text_));
  EXPECT_FALSE(fs::exists(dead));
  EXPECT_TRUE(fs::exists(live));
}

TEST_F(TokenCache, AFullDiskLeavesNoData) {
  put(at("a"), text_);
  const auto open_on_small_disk = [&] {
    const SmallDisk disk(1000);
    open(at("a"));
  };
  EXPECT_THAT(open_on_small_disk, fails("disk is full", "--cache"));
  EXPECT_THAT(names_in(entry()), ElementsAre("build.lock"));
}

TEST_F(TokenCache, BadTextDeepInACorpusLeavesNoData) {
  put(at("data/a"), text_);
  put(at("data/b"), "fine\ncaf\xe9\n");
  EXPECT_THAT([&] { open(at("data")); }, rejects("data/b, line 2"));
  EXPECT_THAT(names_in(entry()), ElementsAre("build.lock"));
}

TEST_F(TokenCache, OpensFormatVersion1) {
  const fs::path fixture = fs::path(OCTAVO_FIXTURES) / "token-cache-v1";
  fs::copy(fixture / "cache", at("c"), fs::copy_options::recursive);
  tokenizer_ = Tokenizer::load(fixture);
  const TokenStream stream = open(fixture / "text.txt");
  EXPECT_EQ(ids_of(stream), expected({read_file(fixture / "text.txt")}));
  EXPECT_EQ(stream.fingerprint(), "bcf1bc1807eaac1b5f5e83e872c3496e");
  EXPECT_EQ(names_in(at("c/tokens-v1")), names_in(fixture / "cache/tokens-v1"));
  EXPECT_THAT(names_in(entry()), ElementsAre("tokens.bin")) << "a build would have left its lock";
}

TEST(TokenCacheFolder, FollowsTheEnvironment) {
  const char* const before = std::getenv("HOME");
  const std::string home = before == nullptr ? "" : before;
  setenv("HOME", "/h", 1);
  setenv("XDG_CACHE_HOME", "/x", 1);
  setenv("OCTAVO_CACHE", "o", 1);
  EXPECT_EQ(default_cache_folder(), "o");
  unsetenv("OCTAVO_CACHE");
  EXPECT_EQ(default_cache_folder(), "/x/octavo");
  unsetenv("XDG_CACHE_HOME");
  EXPECT_EQ(default_cache_folder(), "/h/.cache/octavo");
  unsetenv("HOME");
  EXPECT_THAT([] { default_cache_folder(); }, rejects("--cache"));
  setenv("HOME", home.c_str(), 1);
}

}  // namespace
}  // namespace octavo::testing
