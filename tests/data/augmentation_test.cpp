#include "data/augmentation.h"

#include <random>

#include "data/files/file_search.h"
#include "io/file.h"
#include "io/helpers.h"
#include "support/temp_dir.h"
#include "text/characters.h"
#include "translate/content/markers.h"

namespace octavo::testing {
namespace {

/// The source's word s12 is t12x in the target, which has the words in reverse.
std::string translated(std::string_view source) {
  std::string target;
  for (source = trim(source); !source.empty();) {
    const std::string_view word = take_until(source, ' ');
    target.insert(0, word.starts_with('{') ? fmt::format(" {}", word) : fmt::format(" t{}x", word.substr(1)));
  }
  return target.substr(1);
}

std::vector<TranslationRow> augmented(int pairs, std::string_view formality, Cues cues) {
  const TempDir folder;
  std::mt19937 chance(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::string table = "en,de,formality\n";
  for (int pair = 0; pair < pairs; ++pair) {
    std::string source;
    for (uint64_t words = 3 + chance() % 6; words > 0; --words) source += fmt::format(" s{}", chance() % 500);
    table += fmt::format("{},{},{}\n", trim(source), translated(source), formality);
  }
  write_file_atomically(folder.path() / "a.csv", table);
  std::vector<TranslationRow> rows;
  augment({.kind = Input::Kind::rows, .files = {find_file(folder.path() / "a.csv")}, .augmented = cues},
          [&](TranslationRow row) { rows.push_back(std::move(row)); });
  return rows;
}

TEST(Augmentation, PutsTagsTermsAndPlaceholdersOnWordsThatTranslateEachOther) {
  std::map<std::string, int> seen;
  for (const TranslationRow& row : augmented(3000, "", kTermsCue | kTagsCue)) {
    ASSERT_TRUE(row.shown);
    const content::Unmarked source = content::without_pair_markers(row.shown.value().first);
    const content::Unmarked target = content::without_pair_markers(row.shown.value().second);
    for (size_t pair = 0; pair < source.markers / 2; ++pair) {
      const auto inner = [&](const content::Unmarked& side) {
        return trim(std::string_view(side.text).substr(0, side.ranges[pair].end).substr(side.ranges[pair].first));
      };
      if (row.guidance.terms.empty()) ++seen[translated(inner(source)) == inner(target) ? "tag" : "wrong"];
    }
    for (const content::Term& term : row.guidance.terms) {
      EXPECT_THAT(source.text, ::testing::HasSubstr(term.source));
      EXPECT_THAT(target.text, ::testing::HasSubstr(term.target));
      ++seen[translated(term.source) == term.target ? "term" : "foreign term"];
    }
    if (row.guidance.terms.empty()) ++seen[translated(source.text) == trim(target.text) ? "sentence" : "wrong"];
    seen["placeholder"] += source.text.find("{0}") != std::string::npos ? 1 : 0;
  }
  EXPECT_LE(seen["wrong"], 3);
  for (const char* kind : {"tag", "term", "placeholder"}) EXPECT_GT(seen[kind], 200) << kind;
  EXPECT_THAT(seen["foreign term"], ::testing::AllOf(::testing::Gt(50), ::testing::Lt(seen["term"] / 2)));
}

TEST(Augmentation, RepeatsSomeRowsWithoutTheGuidanceThatAllHave) {
  const std::vector<TranslationRow> rows = augmented(400, "more", kFormalityCue);
  EXPECT_NEAR(static_cast<double>(rows.size()), 100, 3);
  for (const TranslationRow& row : rows) EXPECT_EQ(row.cues(), 0);
}

}  // namespace
}  // namespace octavo::testing
