#include "translate/content/markers.h"

#include "io/helpers.h"
#include "translate/content/content.h"
#include "translate/content/segment.h"

namespace octavo::testing {
namespace {

using content::Range;
using content::Segment;

Segment marked(std::string_view text) {
  return {content::Content::of_text(text, Splitting::none).units().front().passage, nullptr, true};
}

TEST(Markers, ClingToTheWordBeforeAndNest) {
  const std::array ranges{Range{0, 7}, Range{0, 3}, Range{8, 11}};
  EXPECT_EQ(content::with_pair_markers("one two six.", ranges), "<1<2 one>2 two>1<3 six>3.");
  const content::Unmarked read = content::without_pair_markers("a<1 b>1 c>2<2 d<9 <");
  EXPECT_EQ(read.text, "a b c d<9 <");
  EXPECT_EQ(read.ranges[0], (Range{1, 3}));
  EXPECT_TRUE(read.ranges[1].empty());
}

TEST(Markers, SayWhereTheTagsGo) {
  const Segment segment = marked("He <b>has seen</b> the <i>red</i> %s.");
  EXPECT_EQ(segment.text(), "He<1 has seen>1 the<2 red>2 {0}.");
  EXPECT_TRUE(segment.probes().empty());
  EXPECT_EQ(segment.restore("Den<2 roten>2 {0}<1 sah>1 er.", {}).plain(), "Den <i>roten</i> %s <b>sah</b> er.");
  EXPECT_EQ(marked("<b>猫</b>が3匹").restore("3<1匹の猫>1", {}).plain(), "3<b>匹の猫</b>");
}

TEST(Markers, ThatAreLostOrCrossedStillGiveNestedTags) {
  const Segment segment = marked("Ask <b>Tom</b> about <i>the weir</i> now");
  EXPECT_EQ(segment.restore("Jetzt zum Wehr frag Tom", {}).plain(), "Jetzt zum Wehr <i>frag</i> <b>Tom</b>");
  EXPECT_EQ(segment.restore("<1 a<2 b>1 c>2<3 d>4", {}).plain(), "<b>a b</b> <i>c</i> d");
}

TEST(Markers, AreNotUsedWhereTheTextHasItsOwn) {
  const Segment segment = marked("Ages <b>over</b> >18");
  EXPECT_EQ(segment.text(), "Ages over >18");
  EXPECT_THAT(segment.probes(), ::testing::ElementsAre("over"));
}

}  // namespace
}  // namespace octavo::testing
