#include "io/helpers.h"
#include "translate/content/content.h"
#include "translate/content/segment.h"

namespace octavo::testing {
namespace {

content::Segment with_term(std::string_view text, const char* source, const char* target) {
  const content::Glossary glossary(std::array{content::Term{source, target}});
  content::Segment segment(content::Content::of_text(text, Splitting::none).units().front().passage, &glossary);
  segment.add_contrasts();
  return segment;
}

std::string restored(const content::Segment& segment, std::string_view output, const std::vector<std::string>& probes) {
  return segment.restore(output, probes).plain();
}

TEST(Terms, AreProbedAloneAndByTheSentenceWithoutThem) {
  using ::testing::ElementsAre;
  EXPECT_THAT(with_term("%s is my old car.", "old car", "Oldtimer").probes(), ElementsAre("old car", "is my."));
  EXPECT_THAT(with_term("Car!", "car", "Wagen").probes(), ElementsAre("Car"));
}

TEST(Terms, ReplaceWhatTheSentenceLosesWithoutThem) {
  const content::Segment car = with_term("The car is red.", "car", "Wagen");
  EXPECT_EQ(restored(car, "Das Auto ist rot.", {"Warte!", "Das ist rot."}), "Das Wagen ist rot.");
  EXPECT_EQ(restored(car, "Das Auto ist rot.", {"Warte!", "Die ist grün."}), "Das Wagen ist rot.");
  EXPECT_EQ(restored(with_term("I see the fire engine.", "fire engine", "Löschzug"), "Ich sehe den roten Laster.",
                     {"Brand", "Ich sehe den."}),
            "Ich sehe den Löschzug.");
}

TEST(Terms, TakeTheirOwnProbesWordFirst) {
  EXPECT_EQ(restored(with_term("The car is red.", "car", "Wagen"), "Rot ist das Auto.", {"Auto", "Rot, das Auto."}),
            "Rot ist das Wagen.");
}

TEST(Terms, LeaveTheSentenceThatTheirProbeInvents) {
  EXPECT_EQ(restored(with_term("He sold three pears.", "pears", "Quitten"), "Er verkaufte drei Birnen.",
                     {"Er verkaufte drei Birnen.", "Er verkaufte drei."}),
            "Er verkaufte drei Quitten.");
}

TEST(Terms, ReplaceAWholeWordOfAScriptWithoutSpaces) {
  EXPECT_EQ(restored(with_term("The car is red.", "car", "クルマ"), "その自動車は赤い。", {"待て", "そのは赤い。"}),
            "そのクルマは赤い。");
  EXPECT_EQ(
      restored(with_term("Water, please.", "water", "お冷"), "水をください。", {"水をあげた。", "それをください。"}),
      "お冷をください。");
}

TEST(Terms, TakeNoWordWhereTheTranslationsAreUnlike) {
  const content::Segment car = with_term("The car is red.", "car", "Wagen");
  EXPECT_EQ(restored(car, "Das Auto ist rot.", {"Warte!", "Hallo!"}), "Das Wagen Auto ist rot.");
  EXPECT_EQ(restored(car, "Das Auto ist rot.", {"Warte!", "Das Auto ist grün."}), "Das Wagen Auto ist rot.");
}

}  // namespace
}  // namespace octavo::testing
