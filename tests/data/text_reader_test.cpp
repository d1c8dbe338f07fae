#include "data/text_reader.h"

#include "io/helpers.h"

namespace octavo::testing {
namespace {

using namespace std::string_literals;

template <class Unit>
std::string stored(const std::basic_string<Unit>& text, bool big_endian) {
  std::string bytes;
  for (const Unit unit : text) {
    for (size_t i = 0; i < sizeof(Unit); ++i) {
      bytes += static_cast<char>(unit >> 8 * (big_endian ? sizeof(Unit) - 1 - i : i));
    }
  }
  return bytes;
}

class ReadingText : public FolderTest {
 protected:
  std::string read(std::string_view bytes, int64_t offset = 0) const {
    TextReader reader(put(at("a.txt"), bytes), offset);
    std::string text;
    while (reader.read(text)) {
    }
    return text;
  }
};

TEST_F(ReadingText, EveryWayOfSavingGivesTheCleanText) {
  const std::string clean = "é海🌊\n\nend\n";
  EXPECT_EQ(read(clean), clean);
  EXPECT_EQ(read("\ufeffé海🌊\r\n\r\nend\r\n"), clean);
  EXPECT_EQ(read("é海🌊\r\rend\r"), clean);
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(read(stored(u"\ufeffé海🌊\r\n\r\nend\r\n"s, big_endian)), clean);
    EXPECT_EQ(read(stored(U"\ufeffé海🌊\r\n\nend\r"s, big_endian)), clean);
  }
  EXPECT_EQ(read("\ufeff"), "");
  EXPECT_EQ(read("a"), "a");
}

TEST_F(ReadingText, CharactersAndLineEndsMayStraddleBlocks) {
  for (size_t length = 65'528; length < 65'544; ++length) {
    const std::string start(length, 'a');
    EXPECT_TRUE(read(start + "🌊\r\nz") == start + "🌊\nz") << length;
    const std::u16string wide = u'\ufeff' + std::u16string(length / 2, 'a') + u"🌊\r\nz";
    EXPECT_TRUE(read(stored(wide, false)) == start.substr(0, length / 2) + "🌊\nz") << length;
  }
}

TEST_F(ReadingText, AnOffsetInsideACharacterSkipsIt) {
  for (const int64_t offset : {2, 3, 4, 5}) EXPECT_EQ(read("a🌊z", offset), "z");
  EXPECT_EQ(read(stored(u"\ufeffa🌊z"s, true), 7), "z");
}

TEST_F(ReadingText, FaultsAreRefusedByLine) {
  EXPECT_THAT([&] { read("one\r\ntwo\rcaf\xe9 noir"); }, rejects("a.txt, line 3", "0xe9", "iconv -f WINDOWS-1252"));
  EXPECT_THAT([&] { read("one\ncut \xf0\x9f"); }, rejects("line 2", "invalid UTF-8"));
  EXPECT_THAT([&] { read("one\ntwo\0 three"s); }, rejects("line 2", "binary"));
  EXPECT_THAT([&] { read(stored(u"one two"s, false)); }, rejects("line 1", "iconv -f UTF-16LE"));
  EXPECT_THAT([&] { read(stored(u"één twee"s, true)); }, rejects("line 1", "iconv -f UTF-16BE"));
  EXPECT_THAT([&] { read(stored(u"\ufeffa\nb\xd800z"s, false)); }, rejects("line 2", "UTF-16"));
  EXPECT_THAT([&] { read(stored(u"\ufeffa"s, false) + 'b'); }, rejects("truncated UTF-16"));
  EXPECT_THAT([&] { read(stored(U"\ufeff\x110000"s, true)); }, rejects("UTF-32"));
}

TEST_F(ReadingText, TheLineCountsFromTheStartOfTheFile) {
  const std::string text = std::string(200'000, '\n') + "\xff";
  EXPECT_THAT([&] { read(text); }, rejects("line 200001:"));
  EXPECT_THAT([&] { read(text, 150'000); }, rejects("line 200001:"));
}

}  // namespace
}  // namespace octavo::testing
