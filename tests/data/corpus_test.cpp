#include "data/corpus.h"

#include <sys/stat.h>

#include <set>
#include <sstream>

#include "data/files/file_search.h"
#include "data/input.h"
#include "io/helpers.h"
#include "text/utf8.h"

namespace octavo::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Corpora = FolderTest;

Corpus open_text(std::vector<std::filesystem::path> paths) {
  return Corpus(find_inputs({std::move(paths)}, {}, {}).at(0).files);
}

TEST_F(Corpora, AFolderGivesItsTextFilesInOrder) {
  for (const char* name : {"b.TXT", "a/2.md", "a/10", "c.text", ".hidden.txt", ".git/HEAD", "rows.jsonl", "x.png",
                           "run/run.toml", "run/metrics.jsonl", "run/notes", "cache/CACHEDIR.TAG", "cache/entry"}) {
    put(at(name), name);
  }
  std::filesystem::create_directory_symlink(folder(), at("a/up"));
  std::filesystem::create_symlink("loop", at("loop"));
  ASSERT_EQ(mkfifo(at("pipe").c_str(), 0600), 0);

  ::testing::internal::CaptureStderr();
  const Corpus corpus = open_text({folder()});
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr("x.png and 1 more"), HasSubstr("run, which is a run folder")));
  EXPECT_THAT(corpus.sample(1000), ElementsAre("a/10", "a/2.md", "b.TXT", "c.text"));
  EXPECT_EQ(corpus.bytes(), 21);
}

TEST_F(Corpora, NamedFilesAreReadInTheOrderGivenWhateverTheirSuffix) {
  const Corpus corpus = open_text({put(at("z.en"), "one"), put(at("empty"), ""), put(at(".a.cpp"), "two")});
  EXPECT_THAT(corpus.sample(6), ElementsAre("one", "two"));
}

TEST_F(Corpora, AFolderOfRowsGivesNoPaperwork) {
  for (const char* name : {"train/1.parquet", "train/0.JSONL.gz", "dataset_info.json", "notes"}) put(at(name), name);
  put(at("README.md"), std::string(1000, 'x'));
  ::testing::internal::CaptureStderr();
  const FoundFiles found = find_files(folder());
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr("README.md"), HasSubstr("notes"), HasSubstr("dataset_info.json")));
  EXPECT_TRUE(found.hold_rows);
  ASSERT_EQ(found.files.size(), 2);
  EXPECT_EQ(found.files[0].path, at("train/0.JSONL.gz"));
}

TEST_F(Corpora, OtherFormatsAreRefused) {
  EXPECT_THAT([&] { open_text({put(at("a.ARROW"), "x")}); }, rejects("a.ARROW", "Parquet"));
  EXPECT_THAT([&] { open_text({put(at("a.tar.gz"), "x")}); }, rejects("a.tar.gz", "unpack"));
  EXPECT_THAT([&] { open_text({put(at("a.pdf"), "x")}); }, rejects("a.pdf", "not plain text"));
  EXPECT_THAT([&] { open_text({folder()}); }, rejects("no text files", "a.ARROW"));
}

TEST_F(Corpora, PathsWithNoTextAreRefused) {
  EXPECT_THAT([&] { open_text({folder()}); }, rejects("no text files"));
  EXPECT_THAT([&] { open_text({at("absent")}); }, rejects("absent", "no such file"));
  EXPECT_THAT([&] { open_text({put(at("a"), "")}); }, rejects("is empty"));
  EXPECT_THAT([&] { open_text({put(at("a"), "\ufeff \r\n\u3000\t")}); }, rejects("only white space"));
  ASSERT_EQ(mkfifo(at("pipe").c_str(), 0600), 0);
  EXPECT_THAT([&] { open_text({at("pipe")}); }, rejects("is a pipe"));
  std::filesystem::create_symlink("absent", at("broken.txt"));
  EXPECT_THAT([&] { open_text({folder()}); }, rejects("broken.txt", "no such file"));
}

TEST_F(Corpora, WhetherTheTextFitsDoesNotDependOnItsLineEnds) {
  EXPECT_THAT(open_text({put(at("a"), "\ufeffa\r\nb\r\n")}).sample(4), ElementsAre("a\nb\n"));
}

TEST_F(Corpora, ASampleIsBoundedEvenAndOfWholeWords) {
  std::set<std::string> words;
  for (int file = 0; file < 8; ++file) {
    const std::string word = fmt::format("海{}ß", file);
    words.insert(word);
    std::string text;
    for (int i = 0; i < 20'000; ++i) text += word + ' ';
    put(at(std::to_string(file)), text);
  }
  const Corpus corpus = open_text({folder()});
  const std::vector<std::string> sample = corpus.sample(50'000);
  EXPECT_EQ(sample, corpus.sample(50'000));

  std::multiset<std::string> seen;
  size_t bytes = 0;
  for (const std::string& passage : sample) {
    bytes += passage.size();
    std::istringstream stream(passage);
    for (std::string word; stream >> word;) seen.insert(word);
  }
  EXPECT_LE(bytes, 50'000);
  EXPECT_EQ(std::set(seen.begin(), seen.end()), words);
  for (const std::string& word : words) EXPECT_NEAR(seen.count(word), 50'000.0 / 8 / 7, 10);
}

TEST_F(Corpora, ASampleOfTextWithNoSpacesIsOfWholeCharacters) {
  std::string text;
  for (int i = 0; i < 10'001; ++i) text += "海";
  const std::vector<std::string> sample = open_text({put(at("a"), text)}).sample(2000);
  ASSERT_EQ(sample.size(), 16);
  for (const std::string& passage : sample) EXPECT_EQ(find_invalid_utf8(passage), std::nullopt);
}

}  // namespace
}  // namespace octavo::testing
