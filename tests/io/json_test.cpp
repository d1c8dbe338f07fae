#include "io/json.h"

#include <nlohmann/json.hpp>

#include "io/helpers.h"

namespace octavo::testing {
namespace {

TEST(Json, AllowsAByteOrderMarkAndCrlf) { EXPECT_EQ(parse_json("\xef\xbb\xbf{\r\n\"a\": 1}\r\n", "f").at("a"), 1); }

TEST(Json, NamesTheLineOfAFault) {
  EXPECT_THAT([] { parse_json("{\n\"a\": 1,\n}", "f.json"); }, rejects("f.json, line 3", "unexpected '}'"));
  EXPECT_THAT([] { parse_json("", "f.json"); }, rejects("f.json, line 1", "end of input"));
  EXPECT_THAT([] { parse_json("[\n\"\xff\"]", "f.json"); }, rejects("line 2", "UTF-8"));
  EXPECT_THAT([] { parse_json("[1e999]", "f.json"); }, rejects("f.json", "overflow"));
  EXPECT_THAT([] { parse_json("\xff\xfe{", "f.json"); }, rejects("UTF-16", "iconv"));
}

TEST(Json, LimitsNestingOutsideStrings) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(kMaxJsonDepth), "f").is_array());
  EXPECT_THAT([&] { parse_json(nested(kMaxJsonDepth + 1), "f"); }, rejects("nested more than 128"));
  EXPECT_TRUE(parse_json(R"("\")" + nested(1000) + '"', "f").is_string());
}

}  // namespace
}  // namespace octavo::testing
