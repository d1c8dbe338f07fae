#include "translate/noise.h"

#include "io/helpers.h"

namespace octavo::testing {
namespace {

Noise noise_of(std::string_view source, std::string_view target, const char* to = "de") {
  return check_pair({"en", to}, source, target).noise;
}

TEST(Noise, ACopyIsKeptIfItMayBeAName) {
  for (const char* text : {"OK", "New York Stock Exchange", "Ludwig van Beethoven", "Acme Inc.", "{0} of {1}", "3.14",
                           "https://example.org/a/long/path/to/some/page"})
    EXPECT_EQ(noise_of(text, text), Noise::none) << text;
  for (const char* text : {"I'm tired.", "close the harbour gate tonight"}) {
    EXPECT_EQ(noise_of(text, text), Noise::copy) << text;
    EXPECT_EQ(noise_of(text, text, "en-gb"), Noise::none);
  }
}

TEST(Noise, GarbledTextIsToldFromRareCharacters) {
  for (const char* text :
       {"WÃ¤hle eins", "Itâ€™s one", "ÐŸÑ€Ð¸Ð²ÐµÑ‚", "W\ufffdhle eins", "W?hle eins", "#VALUE!", "???"})
    EXPECT_EQ(noise_of("Choose one", text), Noise::garbled) << text;
  for (const char* text : {"„Wie groß“", "Viel Spaß…", "“IRMÃ”", "CAFÉ®", "#Wahl", "Wähle www.a.de/b?x=1", "Was?Eins"})
    EXPECT_EQ(noise_of("Choose one", text), Noise::none) << text;
}

TEST(Noise, LengthsAreComparedAcrossScripts) {
  const std::string_view english = "The international conference was postponed until further notice.";
  EXPECT_EQ(noise_of(english, "国际会议已无限期推迟。", "zh"), Noise::none);
  EXPECT_EQ(noise_of(english, "Die."), Noise::length);
  EXPECT_EQ(noise_of("FAQ", "Häufig gestellte Fragen"), Noise::none);
}

}  // namespace
}  // namespace octavo::testing
