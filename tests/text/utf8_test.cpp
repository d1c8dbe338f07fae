#include "text/utf8.h"

#include <gtest/gtest.h>

namespace octavo {
namespace {

TEST(Utf8, EveryCharacterIsValidAndComesBack) {
  for (char32_t character = 0; character <= 0x10ffff; ++character) {
    if (character >= 0xd800 && character < 0xe000) continue;
    std::string text;
    append_utf8(character, text);
    ASSERT_EQ(find_invalid_utf8(text), std::nullopt);
    std::string_view rest = text;
    ASSERT_EQ(take_character(rest), character);
    ASSERT_TRUE(rest.empty());
  }
}

TEST(Utf8, FindsTheFirstFaultAtAnyOffset) {
  for (const char* fault :
       {"\x80", "\xc0\xaf", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xf5", "\xe2\x82"}) {
    for (size_t offset = 0; offset < 20; ++offset) {
      EXPECT_EQ(find_invalid_utf8(std::string(offset, 'a') + fault), offset);
      EXPECT_EQ(find_invalid_utf8(std::string(offset, 'a') + fault + "and more text"), offset);
    }
  }
}

TEST(Utf8, ReplacesEachMaximalInvalidPart) {
  EXPECT_EQ(replace_invalid_utf8("x\xf1\x80\x80\xe1\x80\xc2y\x80z\x80\xbfé"), "x���y�z��é");
  EXPECT_EQ(replace_invalid_utf8("\xed\xa0\x80"), "���");
  EXPECT_EQ(replace_invalid_utf8("cut \xf0\x9f\x98"), "cut �");
}

}  // namespace
}  // namespace octavo
