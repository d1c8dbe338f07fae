#include "infer/text_stream.h"

#include <gtest/gtest.h>

namespace octavo {
namespace {

TEST(TextStream, HoldsBackASplitCharacter) {
  TextStream stream({});
  EXPECT_EQ(stream.add("a\xe6"), "a");
  EXPECT_EQ(stream.add("\x97"), "");
  EXPECT_EQ(stream.add("\xa5\xff\xf0\x9f"), "日\uFFFD");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST(TextStream, NeverShowsAStopString) {
  TextStream stream({"END", "\n\n"});
  EXPECT_EQ(stream.add("one E"), "one ");
  EXPECT_EQ(stream.add("NT two\n"), "ENT two");
  EXPECT_FALSE(stream.stopped());
  EXPECT_EQ(stream.add("\nthree"), "");
  EXPECT_TRUE(stream.stopped());
  EXPECT_EQ(stream.finish(), "");
}

}  // namespace
}  // namespace octavo
