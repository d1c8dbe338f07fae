#include "text/tokenizer/tokenizer.h"

#include <nlohmann/json.hpp>

#include "io/file.h"
#include "io/helpers.h"
#include "text/random_text.h"
#include "text/tokenizer/bpe_trainer.h"

namespace octavo::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using TokenizerFiles = FolderTest;

constexpr const char* kFile = R"({
  "added_tokens": [{"id": 10, "content": "<|endoftext|>", "special": true, "normalized": false},
                   {"id": 11, "content": "c c", "special": false, "normalized": true}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "decoder": {"type": "ByteLevel"},
  "model": {"type": "BPE", "merges": ["b c", "a b", "a a", "Ġ a", "1 1"],
            "vocab": {"a": 0, "b": 1, "c": 2, "Ġ": 3, "1": 4, "bc": 5, "ab": 6, "aa": 7, "Ġa": 8, "11": 9}}
})";

/// The file above, after a JSON merge patch.
Tokenizer patched(std::string_view patch = "{}") {
  nlohmann::json file = nlohmann::json::parse(kFile);
  file.merge_patch(nlohmann::json::parse(patch));
  return Tokenizer::from_json(file.dump(), "t.json");
}

TEST(Tokenizer, MergesByRankThenFromTheLeftWithinWords) {
  const Tokenizer tokenizer = patched();
  EXPECT_THAT(tokenizer.encode("abc"), ElementsAre(0, 5));
  EXPECT_THAT(tokenizer.encode("aaa"), ElementsAre(7, 0));
  EXPECT_THAT(tokenizer.encode("a  a111"), ElementsAre(0, 3, 8, 9, 4));
  EXPECT_THAT(tokenizer.encode("axb"), ElementsAre(6)) << "a byte with no token is dropped";
  EXPECT_THAT(tokenizer.encode(""), IsEmpty());
}

TEST(Tokenizer, KeepsItsCachedWordsApartFromAnothers) {
  const Tokenizer first = patched();
  const Tokenizer second = patched(R"({"model": {"merges": [["a", "b"], ["b", "c"]]}})");
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_THAT(first.encode("abc"), ElementsAre(0, 5));
    EXPECT_THAT(second.encode("abc"), ElementsAre(6, 2));
  }
}

TEST(Tokenizer, RunsPreTokenizersInTurn) {
  const Tokenizer tokenizer = patched(R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Digits", "individual_digits": true}, {"type": "ByteLevel"}]}})");
  EXPECT_THAT(tokenizer.encode("aa11 a"), ElementsAre(7, 4, 4, 8));
}

TEST(Tokenizer, MatchesSpecialTokensOnlyWhenAsked) {
  const Tokenizer tokenizer = patched();
  EXPECT_THAT(tokenizer.encode("a<|endoftext|>bc c"), ElementsAre(0, 10, 1, 11));
  EXPECT_THAT(tokenizer.encode_plain("a<|endoftext|>bc c"), ElementsAre(0, 1, 11));
}

TEST(Tokenizer, DecodesWithoutSpecialOrUnknownIds) {
  const Tokenizer tokenizer = patched();
  EXPECT_EQ(tokenizer.size(), 12);
  EXPECT_EQ(tokenizer.decode(std::vector{6, 10, 8, 12, -1, 11}), "ab ac c");
  EXPECT_EQ(tokenizer.token_text(10), "<|endoftext|>");
  EXPECT_EQ(tokenizer.token_text(12), "");
}

TEST(Tokenizer, EncodesWordsOfMegabytes) {
  EXPECT_EQ(patched().encode(std::string(2'000'000, 'a')), std::vector(1'000'000, 7));
  EXPECT_EQ(patched().encode(std::string(2'000'000, ' ') + 'b').size(), 2'000'001);
}

TEST(Tokenizer, RefusesInvalidUtf8) {
  EXPECT_THAT([] { patched().encode("a\nb\xe9"); }, rejects("line 2", "0xe9", "iconv"));
}

TEST(Tokenizer, CutsOnlyWhereTheIdsStayTheSame) {
  const Tokenizer tokenizer = train_bpe(std::vector{random_text(50'000, 1)}, 1000);
  const std::string text = random_text(1500, 2);
  const std::vector<int32_t> whole = tokenizer.encode(text);
  int cuts = 0;
  for (size_t cut = tokenizer.last_cut(text); cut > 0; cut = tokenizer.last_cut(text.substr(0, cut)), ++cuts) {
    std::vector<int32_t> ids = tokenizer.encode(text.substr(0, cut));
    std::ranges::copy(tokenizer.encode(text.substr(cut)), std::back_inserter(ids));
    ASSERT_EQ(ids, whole) << cut;
  }
  EXPECT_GT(cuts, 50);
  EXPECT_EQ(patched().last_cut("a c "), 1) << "the second space may be inside an added token";
}

TEST(Tokenizer, RefusesByNameWhatItCannotHonour) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"model": {"type": "Unigram"}})", "Unigram"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"normalizer": {"type": "Uppercase"}})", "the normalizer Uppercase"},
      {R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "/////w=="}})", "damaged"},
      {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "the pre_tokenizer UnicodeScripts"},
      {R"({"post_processor": {"type": "TemplateProcessing", "single": []}})", "has the text 0 times"},
      {R"({"decoder": {"type": "CTC"}})", "the decoder CTC"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "."}, "content": ""}})", "normalized to nothing"},
      {R"({"model": null})", "no `model`"},
      {R"({"model": {"vocab": 1}})", "not a valid tokenizer.json"},
      {R"({"model": {"vocab": {"a": -1}}})", "the id of `a`"},
      {R"({"model": {"vocab": {"a": 4000000000}}})", "the id of `a`"},
      {R"({"model": {"vocab": {"a": 1}}})", "both have the id 1"},
      {R"({"model": {"merges": ["c a"]}})", "needs `ca`"},
      {R"({"model": {"merges": ["a"]}})", "not a pair"},
      {R"({"added_tokens": [{"id": 20, "content": "<m>"}]})", "should have 10"},
      {R"({"added_tokens": [{"id": 10, "content": ""}]})", "empty"},
  };
  for (const auto& one : cases) EXPECT_THAT([&] { patched(one.first); }, rejects("t.json", one.second));
}

TEST_F(TokenizerFiles, TheConfigNamesTheEndTokenAndSavingKeepsIt) {
  const std::filesystem::path file = put(at("in/tokenizer.json"), std::string("\xef\xbb\xbf") + kFile);
  const Tokenizer bare = Tokenizer::load(file);
  EXPECT_EQ(bare.end_token(), 10);
  EXPECT_EQ(patched(R"({"added_tokens": []})").end_token(), std::nullopt);

  put(at("in/tokenizer_config.json"), R"({"eos_token": {"content": "c c"}})");
  const Tokenizer configured = Tokenizer::load(file);
  EXPECT_EQ(configured.end_token(), 11);
  EXPECT_NE(configured.fingerprint(), bare.fingerprint());

  configured.save(at("out"));
  EXPECT_EQ(read_file(at("out/tokenizer.json")), kFile);
  EXPECT_EQ(Tokenizer::load(at("out")).end_token(), 11);
  EXPECT_EQ(Tokenizer::load(at("out")).fingerprint(), configured.fingerprint());
}

TEST_F(TokenizerFiles, AVocabularyAndMergesNeedAKnownClass) {
  put(at("vocab.json"), R"({"a": 0, "b": 1, "ab": 2})");
  put(at("merges.txt"), "#version: 0.2\r\na b\r\n");
  EXPECT_THAT([&] { Tokenizer::load(folder()); }, rejects("tokenizer_class", "GPT2Tokenizer"));
  put(at("config.json"), R"({"model_type": "gpt2"})");
  EXPECT_THAT(Tokenizer::load(folder()).encode("ab<|endoftext|>"), ElementsAre(2, 3));
  put(at("merges.txt"), "a b\nab\n");
  EXPECT_THAT([&] { Tokenizer::load(folder()); }, rejects("merges.txt, line 2"));
}

TEST_F(TokenizerFiles, MissingPartsAreNamed) {
  EXPECT_THAT([&] { Tokenizer::load(folder()); }, rejects("has no tokenizer.json"));
  put(at("tokenizer.json"), kFile);
  put(at("tokenizer_config.json"), R"({"eos_token": "</s>"})");
  EXPECT_THAT([&] { Tokenizer::load(folder()); }, rejects("tokenizer_config.json", "</s>"));
}

}  // namespace
}  // namespace octavo::testing
