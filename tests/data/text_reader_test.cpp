#include "data/files/text_reader.h"

#include "io/helpers.h"

namespace octavo::testing {
namespace {

using namespace std::string_literals;

// "één\r\n", as the programs gzip and zstd pack it.
const std::string kGzip =
    "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03"
    "\x3b\xbc\xf2\xf0\xca\x3c\x5e\x2e\x00\xb3\xaf\x6e\xd7\x07\x00\x00\x00"s;
const std::string kZstd = "\x28\xb5\x2f\xfd\x04\x58\x39\x00\x00\xc3\xa9\xc3\xa9\x6e\x0d\x0a\xf4\xb2\x3c\x7c"s;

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
  std::string read(std::string_view bytes, int64_t offset = 0, std::string_view encoding = {}) const {
    TextReader reader(put(at("a.txt"), bytes), offset, encoding);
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

TEST_F(ReadingText, ANamedEncodingCountsUnlessAMarkDeclaresAnother) {
  EXPECT_EQ(read("\x80 caf\xe9\r\n", 0, "windows-1252"), "€ café\n");
  EXPECT_EQ(read(stored(u"é海🌊"s, true), 0, "utf-16be"), "é海🌊");
  EXPECT_EQ(read("\ufeffé", 0, "windows-1252"), "é");
  EXPECT_EQ(read("a", 0, "windows-1258"), "a") << "which waits for an accent after each letter";
  for (size_t length = 65'536; length < 65'542; ++length) {
    const std::string start(length, 'a');
    EXPECT_TRUE(read(start + "\x8a\x43z", 0, "Shift_JIS") == start + "海z") << length;
  }
  EXPECT_THAT([&] { read("a\n\x81", 0, "windows-1252"); }, rejects("line 2", "invalid windows-1252", "0x81"));
  EXPECT_THAT([&] { read("a", 0, "klingon"); }, rejects("'klingon' is unknown"));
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
  EXPECT_THAT([&] { read("one\r\ntwo\rcaf\xe9 noir"); }, rejects("a.txt, line 3", "0xe9", "--encoding windows-1252"));
  EXPECT_THAT([&] { read("one\ncut \xf0\x9f"); }, rejects("line 2", "invalid UTF-8"));
  EXPECT_THAT([&] { read("one\ntwo\0 three"s); }, rejects("line 2", "binary"));
  EXPECT_THAT([&] { read(stored(u"one two"s, false)); }, rejects("line 1", "--encoding utf-16le"));
  EXPECT_THAT([&] { read(stored(u"één twee"s, true)); }, rejects("line 1", "UTF-16"));
  EXPECT_THAT([&] { read(stored(u"\ufeffa\nb\xd800z"s, false)); }, rejects("line 2", "UTF-16"));
  EXPECT_THAT([&] { read(stored(u"\ufeffa"s, false) + 'b'); }, rejects("truncated UTF-16"));
  EXPECT_THAT([&] { read(stored(U"\ufeff\x110000"s, true)); }, rejects("UTF-32"));
}

TEST_F(ReadingText, CompressedMembersAndFramesAreJoined) {
  EXPECT_EQ(read(kGzip), "één\n");
  EXPECT_EQ(read(kGzip + kGzip + "\0\0\0"s), "één\néén\n");
  EXPECT_EQ(read(kZstd + kZstd), "één\néén\n");
  EXPECT_EQ(read("\x50\x2a\x4d\x18\1\0\0\0x"s + kZstd), "één\n");
}

TEST_F(ReadingText, AnOffsetCountsUnpackedBytes) {
  for (const std::string& member : {kGzip, kZstd}) {
    std::string packed;
    for (int i = 0; i < 20'000; ++i) packed += member;
    EXPECT_EQ(read(packed).size(), 120'000);
    EXPECT_EQ(read(packed, 140'000 - 6), "én\n");
    EXPECT_EQ(read(packed, 1'000'000), "");
  }
}

TEST_F(ReadingText, TruncatedOrDamagedCompressionIsRefused) {
  for (const std::string& whole : {kGzip, kZstd}) {
    for (size_t length = 1; length < whole.size(); ++length) {
      EXPECT_THAT([&] { read(whole + whole.substr(0, length)); }, rejects("a.txt is truncated")) << length;
    }
    std::string changed = whole;
    changed[changed.size() - 6] ^= 1;
    EXPECT_THAT([&] { read(changed); }, rejects("a.txt is a damaged"));
    EXPECT_THAT([&] { read(whole + "some more text"); }, rejects("a.txt is a damaged"));
  }
}

TEST_F(ReadingText, FaultsCanBeMarked) {
  for (size_t length = 65'532; length < 65'542; ++length) {
    TextReader reader(put(at("a.txt"), std::string(length, 'a') + "\xe9🌊\0\n\xf0\x9f"s));
    reader.mark_faults();
    std::string text;
    while (reader.read(text)) {
    }
    EXPECT_EQ(text.substr(length), "\0🌊\0\n\0\0"s) << length;
  }
}

TEST_F(ReadingText, TheLineCountsFromTheStartOfTheFile) {
  const std::string text = std::string(200'000, '\n') + "\xff";
  EXPECT_THAT([&] { read(text); }, rejects("line 200001:"));
  EXPECT_THAT([&] { read(text, 150'000); }, rejects("line 200001:"));
}

}  // namespace
}  // namespace octavo::testing
