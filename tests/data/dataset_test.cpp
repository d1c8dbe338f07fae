#include "data/batches/dataset.h"

#include <map>
#include <set>

#include "data/input.h"
#include "io/helpers.h"
#include "text/tokenizer/bpe_trainer.h"

namespace octavo::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::UnorderedElementsAre;
using Use = DatasetOptions::Use;

/// With a token for each byte, lengths are those of the text.
class Datasets : public FolderTest {
 protected:
  void add(std::string_view name, std::string_view text) { settings_.train.paths.push_back(put(at(name), text)); }

  /// Prompts that start with `letter` and are all of one length.
  void add_numbered(char letter, int count) {
    std::string text = "prompt,completion\n";
    for (int i = 0; i < count; ++i) text += fmt::format("{}{:04},=x\n", letter, i);
    add(fmt::format("{}.csv", letter), text);
  }

  std::vector<Input> inputs() const { return find_inputs(settings_.train, settings_, settings_.mix); }
  std::vector<TokenizedInput> tokenize() const { return tokenize_inputs(inputs(), tokenizer_, translation_, at("c")); }
  Dataset select(const DatasetOptions& options) const { return Dataset::select(tokenize(), tokenizer_, options); }

  /// Each with `|` before its answer, and `$` for the end token.
  std::vector<std::string> documents_of(const Batch& batch) const {
    std::vector<std::string> documents;
    const auto spell = [&](int32_t id) { return id == tokenizer_.end_token() ? "$" : tokenizer_.token_text(id); };
    size_t at = 0;
    for (const int32_t length : batch.lengths) {
      std::string text = spell(batch.tokens[at]);
      for (const size_t end = at + length; at < end; ++at) {
        if (batch.weights[at] != 0 && text.find('|') == std::string::npos) text += '|';
        text += spell(batch.targets[at]);
      }
      documents.push_back(text);
    }
    return documents;
  }
  std::vector<std::string> documents_of(const Dataset& data) const {
    return documents_of(data.loader.in_order(0, data.loader.sizes().rows));
  }

  Tokenizer tokenizer_ = train_bpe(std::vector<std::string>{"a"}, 257);
  Translation translation_ = Translation::with_pattern("{to_code}:{source}>{target}", false);
  DataSettings settings_;
};

TEST_F(Datasets, LongExamplesAreDroppedOrCutAndLongTextIsSplit) {
  add("a.csv", "prompt,completion\nab,cd\nab,cdefg\nabcdefg,h\n");
  add("b.csv", "text\n0123456789\n");
  ::testing::internal::CaptureStderr();
  const Dataset dropped = select({.length = 4});
  const Dataset cut = select({.length = 4, .long_examples = LongExamples::cut});
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr("dropped 2 examples longer than --seq 4; --seq 8 keeps all"),
                    HasSubstr("cut 2 examples longer than --seq 4, and dropped the 1")));
  EXPECT_THAT(documents_of(dropped), UnorderedElementsAre("ab|cd$", "0|1234", "4|5678", "8|9$"));
  EXPECT_THAT(documents_of(cut), UnorderedElementsAre("ab|cd$", "ab|cde", "0|1234", "4|5678", "8|9$"));
  EXPECT_NE(dropped.fingerprint, cut.fingerprint);
  EXPECT_THAT([&] { select({.length = 3}); }, rejects("a.csv has 3 examples longer than --seq 3", "--seq 8"));
}

TEST_F(Datasets, WithoutWeightsAnEpochHasEverythingOnce) {
  add_numbered('a', 90);
  add_numbered('b', 30);
  add("c.txt", std::string(14 * 7, 'c'));
  const Dataset data = select({.length = 14, .seed = 5});
  ASSERT_EQ(data.loader.sizes().training_rows, 60 + 7);
  for (const int64_t first : {0, 67}) {
    const std::vector<std::string> seen = documents_of(data.loader.shuffled(first, 67, 5));
    EXPECT_EQ(std::ranges::count(seen, 'c', [](const std::string& text) { return text.front(); }), 7);
    EXPECT_EQ(seen.size(), 127);
    EXPECT_EQ(std::set(seen.begin(), seen.end()).size(), 120 + 2);
  }
}

TEST_F(Datasets, WeightsAreSharesOfTheRowsInAnyStretch) {
  add_numbered('a', 400);
  add("b.txt", std::string(100, 'b'));
  add_numbered('c', 10);
  settings_.mix = {1, 2, 5};
  const Dataset data = select({.length = 7});
  for (const int64_t first : {int64_t{0}, int64_t{333}, int64_t{1} << 40}) {
    std::map<char, int> rows;
    std::map<std::string, int> repeats;
    for (const std::string& text : documents_of(data.loader.shuffled(first, 80, 0))) {
      ++rows[text.front()];
      if (text.front() == 'c') ++repeats[text];
    }
    EXPECT_NEAR(rows['a'], 10, 1);
    EXPECT_NEAR(rows['b'], 20, 1);
    EXPECT_NEAR(rows['c'], 50, 1);
    for (const auto& [text, count] : repeats) EXPECT_NEAR(count, 5, 1) << text;
  }
  EXPECT_DOUBLE_EQ(data.loader.passes_over(2), (400 + 14 + 10) * 5.0 / 8 / 10);
  settings_.mix = {1, 2, 6};
  EXPECT_NE(select({.length = 7}).fingerprint, data.fingerprint);
  settings_.mix = {1, 2};
  EXPECT_THAT([&] { inputs(); }, rejects("--mix has 2 weights, and needs 3"));
}

TEST_F(Datasets, TheBoundOnDocumentsIsTheMostThatOccur) {
  std::string text = "text\n";
  for (int i = 0; i < 300; ++i) text += std::string(1 + i * i % 23, 'x') + '\n';
  add("a.csv", text);
  const Dataset data = select({.length = 40});
  size_t most = 0;
  for (int64_t row = 0; row < 400; row += 4) most = std::max(most, data.loader.shuffled(row, 4, 9).lengths.size());
  EXPECT_EQ(data.loader.most_shuffled_documents(100, 4, 4, 9), most);
  EXPECT_EQ(data.loader.sizes().longest, 19);
}

TEST_F(Datasets, AHeldOutSourceIsNowhereInTraining) {
  std::string pairs = "en,de\n";
  std::string reversed = "de,en\n";
  for (int i = 0; i < 200; ++i) pairs += fmt::format("e{:03},d{:03}\n", i / 2, i);
  for (int i = 0; i < 100; ++i) reversed += fmt::format("d{:03},e{:03}\n", i * 7 % 300, i);
  add("a.csv", pairs);
  add("b.csv", reversed);
  for (const bool both : {false, true}) {
    settings_.both_directions = both;
    const HeldOut held_out(tokenize(), 25);
    const Dataset train = select({.length = 64, .held_out = &held_out});
    const std::vector<std::string> valid =
        documents_of(select({.use = Use::measuring, .length = 64, .seed = 0, .held_out = &held_out}));
    std::set<std::string> sources;
    for (const std::string& example : valid) sources.insert(example.substr(3, 4));
    EXPECT_EQ(valid.size(), 25);
    EXPECT_EQ(sources.size(), 25);
    for (const std::string& example : documents_of(train)) {
      for (const std::string& source : sources) EXPECT_THAT(example, Not(HasSubstr(source)));
    }
    EXPECT_GT(train.total(&InputReport::overlapping), 0);
    EXPECT_EQ(train.total(&InputReport::examples) + train.total(&InputReport::overlapping) + 25, both ? 600 : 300);
  }
  EXPECT_THAT([&] { HeldOut(tokenize(), 1000); }, rejects("--valid-split is 1000", "lower it"));
}

TEST_F(Datasets, TheTokenizersSampleHasBothLanguagesAndThePromptFromAllOfTheData) {
  std::string text = "en,de\n";
  for (int i = 0; i < 10'000; ++i) text += fmt::format("e{:04},d{:04}\n", i, i);
  add("a.csv", text);
  const std::vector<std::string> sample = sample_text(inputs(), translation_, 14'000);
  EXPECT_THAT(sample.size(), AllOf(::testing::Ge(700), ::testing::Le(1000)));
  std::map<char, int> thousands;
  for (const std::string& one : sample) {
    ASSERT_THAT(one, ::testing::MatchesRegex("de:e[0-9]{4}>d[0-9]{4}"));
    ++thousands[one[4]];
  }
  for (char digit = '0'; digit <= '9'; ++digit) EXPECT_GT(thousands[digit], 45);
}

TEST_F(Datasets, AnEntryInVersionOneIsReadAsItIs) {
  const fs::path fixture = fs::path(OCTAVO_FIXTURES) / "example-cache-v1";
  fs::copy(fixture / "cache", at("c"), fs::copy_options::recursive);
  tokenizer_ = Tokenizer::load(fs::path(OCTAVO_FIXTURES) / "token-cache-v1");
  settings_ = {.train = {{fixture / "rows.jsonl"}}, .rows = {.skip_bad_rows = true}};
  ::testing::internal::CaptureStderr();
  const Dataset data = select({.length = 64});
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr("1 bad row"), HasSubstr("rows.jsonl, line 4"), HasSubstr("1 row with text in only one")));
  EXPECT_THAT(documents_of(data), UnorderedElementsAre("a| tide$", "ebb,| flow$", "de:sea>|Meer$"));
  EXPECT_THAT(summarize(tokenize()).pairs, ElementsAre(LanguagePair{"en", "de"}));
  const std::vector<std::string> entries = names_in(fixture / "cache/examples-v1");
  ASSERT_EQ(names_in(at("c/examples-v1")), entries);
  EXPECT_THAT(names_in(at("c/examples-v1") / entries.front()), ElementsAre("tokens.bin")) << "a build leaves its lock";
  EXPECT_FALSE(fs::exists(at("c/examples-v2")));
}

TEST_F(Datasets, AnEntryInVersionTwoIsReadAsItIs) {
  const fs::path fixture = fs::path(OCTAVO_FIXTURES) / "example-cache-v2";
  fs::copy(fixture / "cache", at("c"), fs::copy_options::recursive);
  tokenizer_ = Tokenizer::load(fs::path(OCTAVO_FIXTURES) / "token-cache-v1");
  settings_ = {.train = {{fixture / "rows.jsonl"}}};
  const Dataset data = select({.length = 64});
  EXPECT_EQ(data.total(&InputReport::examples), 2);
  EXPECT_EQ(data.total(&InputReport::rendered_chats), 1);
  const std::vector<std::string> entries = names_in(fixture / "cache/examples-v2");
  ASSERT_EQ(names_in(at("c/examples-v2")), entries);
  EXPECT_THAT(names_in(at("c/examples-v2") / entries.front()), ElementsAre("tokens.bin")) << "a build leaves its lock";
}

TEST_F(Datasets, AnEntryInVersionOneIsPassedOverWhereTheRulesHaveChanged) {
  add("a.csv", "en,de\na,b\n");
  add("b.jsonl", R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})");
  add("c.jsonl", R"({"text": "a"})");
  add("d.jsonl", R"({"prompt": "a", "completion": "b<|endoftext|> <|endoftext|>"})");
  add("e.jsonl", R"({"text": "a<|endoftext|>\n"})");
  const auto count_rebuilt = [&] {
    fs::remove_all(at("c"));
    tokenize();
    fs::rename(at("c/examples-v2"), at("c/examples-v1"));
    tokenize();
    return std::ranges::count_if(fs::directory_iterator(at("c/examples-v2")),
                                 [](const auto& one) { return one.is_directory(); });
  };
  EXPECT_EQ(count_rebuilt(), 4);
  tokenizer_ = tokenizer_.with_chat_template(
      "{% for m in messages %}{{ m.role + m.content + eos_token }}{% endfor %}{% if add_generation_prompt "
      "%}assistant{% endif %}");
  EXPECT_EQ(count_rebuilt(), 5) << "a text may be a rendered chat";
}

}  // namespace
}  // namespace octavo::testing
