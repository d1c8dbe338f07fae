#include <nlohmann/json.hpp>

#include "io/file.h"
#include "io/helpers.h"
#include "io/json.h"
#include "text/nfc.h"
#include "text/random_text.h"
#include "text/tokenizer/bpe_trainer.h"
#include "text/tokenizer/token_counter.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo::testing {
namespace {

using nlohmann::json;
using ::testing::ElementsAre;
using SavedSettings = FolderTest;

/// Llama 2's form. One merge reaches across a space.
constexpr const char* kLlama2 = R"({
  "added_tokens": [{"id": 1, "content": "<s>", "special": true, "normalized": false},
                   {"id": 13, "content": "bb", "special": false, "normalized": true}],
  "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
                     "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
  "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true,
            "merges": ["▁ a", "b ▁", "▁ ▁"],
            "vocab": {"<unk>": 0, "<s>": 1, "<0xC3>": 2, "<0xA9>": 3, "▁": 4, "a": 5, "b": 6, "▁a": 7, "b▁": 8,
                      "▁▁": 9, "<": 10, "s": 11, ">": 12}}
})";

Tokenizer patched(std::string_view text, std::string_view patch) {
  json file = json::parse(text);
  file.merge_patch(json::parse(patch));
  return Tokenizer::from_json(file.dump(), "t.json");
}

Tokenizer llama2(std::string_view patch = "{}") { return patched(kLlama2, patch); }

Tokenizer metaspace(const std::string& scheme, bool split) {
  const json step = {{"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", split}};
  return llama2(json{{"normalizer", nullptr}, {"pre_tokenizer", step}}.dump());
}

std::string text_of(const std::vector<std::string>& parts) {
  std::string text;
  for (uint64_t i = 0; i < 1000; ++i) text += parts[random_bits(1, i) % parts.size()];
  return text;
}

void expect_unnoticed_cuts(const Tokenizer& tokenizer, const std::string& text) {
  const std::vector<int32_t> whole = tokenizer.encode(text);
  int cuts = 0;
  for (size_t cut = tokenizer.last_cut(text); cut > 0; cut = tokenizer.last_cut(text.substr(0, cut)), ++cuts) {
    std::vector<int32_t> ids = tokenizer.encode(text.substr(0, cut));
    std::ranges::copy(tokenizer.encode(text.substr(cut), {.after_cut = true}), std::back_inserter(ids));
    ASSERT_EQ(ids, whole) << cut;
  }
  EXPECT_GT(cuts, 50);
}

TEST(Families, Llama2MarksSpacesAndFallsBackToBytes) {
  EXPECT_THAT(llama2().encode("a é"), ElementsAre(1, 7, 4, 2, 3));
  EXPECT_THAT(llama2().encode("a海海a"), ElementsAre(1, 7, 0, 5));
  EXPECT_THAT(llama2().encode("<s>a", {.add_begin = false}), ElementsAre(1, 7));
  EXPECT_THAT(llama2().encode(""), ElementsAre(1));
}

TEST(Families, OnlyTheSpaceThatStartsATextIsStripped) {
  EXPECT_EQ(llama2().decode(std::vector{1, 9, 5, 7, 2, 3}), " a aé");
  EXPECT_EQ(llama2().decode(llama2().encode("a bb")), "a bb") << "the added token takes the space before it";
  IncrementalDecoder decoder(llama2());
  EXPECT_EQ(decoder.add(std::vector{1}), "");
  EXPECT_EQ(decoder.add(std::vector{4}), "");
  EXPECT_EQ(decoder.add(std::vector{7}), " a");
}

TEST(Families, SentencePieceCutsOnlyWhereTheIdsStayTheSame) {
  const std::string text = text_of({"a", "a", "b", "b", " ", " ", "▁", "é", "海", "<s>", "s"});
  expect_unnoticed_cuts(llama2(), text);
  expect_unnoticed_cuts(llama2(R"({"model": {"unk_token": null}})"), text);
  for (const char* scheme : {"always", "first", "never"}) {
    for (const bool split : {false, true}) expect_unnoticed_cuts(metaspace(scheme, split), text);
  }
  EXPECT_EQ(llama2().last_cut("aa\xe2\x96"), 1) << "the last character is not yet known";
}

TEST(Families, NoCutPartsATokenFromWhatItLooksAt) {
  const std::string text = text_of({"a", "a", "b", " ", " ", "\n", "é", "<s>", "<s>", "s"});
  for (const char* flag : {"lstrip", "rstrip", "single_word"}) {
    for (const bool normalized : {false, true}) {
      const json token = {{"id", 1}, {"content", "<s>"}, {"normalized", normalized}, {flag, true}};
      expect_unnoticed_cuts(llama2(json{{"added_tokens", json::array({token})}}.dump()), text);
    }
  }
}

TEST(Families, SpecialTokensThatOverlapAnInsertionStayText) {
  const auto around = [](std::string before, std::string_view after) {
    return TracedText(TracedText(std::move(before)).append(TracedText("s", 0)).append(after));
  };
  EXPECT_THAT(llama2().encode_traced(around("<s>a<", ">a<s>")), ElementsAre(1, 7, 10, 11, 12, 5, 1));
  const Tokenizer normalized =
      llama2(R"({"added_tokens": [{"id": 1, "content": "<s>", "special": true, "normalized": true}]})");
  EXPECT_THAT(normalized.encode_traced(around("<s> <", "> <s>")), ElementsAre(1, 4, 10, 11, 12, 1));
}

TEST(Families, InsertionsMoveWithEachStepOfTheNormalizer) {
  const Tokenizer tokenizer = llama2(R"({
      "added_tokens": [{"id": 1, "content": "<s>", "special": true, "normalized": true}],
      "normalizer": {"normalizers": [{"type": "NFKC"}, {"type": "Lowercase"},
                                     {"type": "Replace", "pattern": {"Regex": "b+"}, "content": ""}]}})");
  const auto between_tokens = [&](std::string inserted) {
    return tokenizer.encode_traced(TracedText("bb<S>").append(TracedText(std::move(inserted), 0)).append("bb<s>"));
  };
  EXPECT_THAT(between_tokens("＜Ｓb＞"), ElementsAre(1, 10, 11, 12, 1));
  EXPECT_THAT(between_tokens("bbb"), ElementsAre(1, 1));
  EXPECT_THAT(between_tokens("\u0301\u0323"), ElementsAre(1, 0, 1));
}

TEST(Families, AMergeOfAFallbackByteIsNeverCut) {
  const Tokenizer tokenizer = llama2(R"({"added_tokens": [{"id": 1, "content": "<s>"}],
      "model": {"vocab": {"<0xA9>a": 13}, "merges": ["<0xA9> a"]}})");
  EXPECT_THAT(tokenizer.encode("éa"), ElementsAre(1, 4, 2, 13));
  expect_unnoticed_cuts(tokenizer, text_of({"a", "b", "é", " "}));
}

TEST(Families, TokensAreCountedWhereOnlyAddedTokensAllowACut) {
  const Tokenizer tokenizer = llama2(R"({"pre_tokenizer": {"type": "FixedLength", "length": 3}})");
  const TracedText text(text_of({"a", "a", "b", " ", "<s>"}));
  const std::vector<int32_t> ids = tokenizer.encode_traced(text);
  ASSERT_EQ(tokenizer.last_cut(text.bytes()), 0);
  TokenCounter counter(tokenizer, text, ids);
  for (size_t offset = 0; offset <= text.size(); offset += 7) {
    const std::vector<int32_t> own = tokenizer.encode_traced(text.part(0, offset));
    ASSERT_EQ(counter.count_before(offset), std::ranges::mismatch(own, ids).in1 - own.begin()) << offset;
  }
}

TEST(Families, ADecoderHoldsBackOnlyWhatLaterTokensCanChange) {
  const Tokenizer tokenizer = llama2(R"({"decoder": {"decoders": [
      {"type": "Fuse"}, {"type": "Replace", "pattern": {"String": "ab"}, "content": "!"}]}})");
  IncrementalDecoder decoder(tokenizer);
  EXPECT_EQ(decoder.add(std::vector{6}), "b");
  EXPECT_EQ(decoder.add(std::vector{7}), "▁");
  EXPECT_EQ(decoder.add(std::vector{6, 5}), "!");
  EXPECT_EQ(decoder.finish(), "a");
}

TEST(Families, QwenCutsOnlyWhereTheIdsStayTheSame) {
  const std::string text = text_of({"e", "\u0301", " ", " ", "\n", "\n", "\r", "\t", ".", "7", "'s", "\u2000"});
  json file = json::parse(train_bpe(std::vector{text}, 400).json());
  file["model"]["vocab"][".Ċ"] = file["model"]["vocab"].size();  // GPT-2's words never hold this pair
  file["model"]["merges"].push_back(". Ċ");
  expect_unnoticed_cuts(
      patched(file.dump(),
              R"json({"normalizer": {"type": "NFC"},
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Split", "behavior": "Isolated",
      "pattern": {"Regex": "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}|)json"
              R"json( ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|)json"
              R"json(\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}}, {"type": "ByteLevel", "use_regex": false}]}})json"),
      text);
}

TEST(Families, NfcReordersAndComposes) {
  EXPECT_EQ(to_nfc("the\u0302\u0323 \u212b\u1112\u1161\u11ab"), "th\u1ec7 \u00c5\ud55c");
  EXPECT_EQ(to_nfc("\ud558\u11a7"), "\ud558\u11a7");
}

TEST(Families, RefusesByNameWhatItCannotHonour) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"model": {"unk_token": "?"}})", "unk_token"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "__"}})", "not one character"},
      {R"({"pre_tokenizer": {"type": "Punctuation", "behavior": "Dropped"}})", "Dropped"},
      {R"({"pre_tokenizer": {"type": "FixedLength", "length": -1}})", "not a whole number"},
      {R"({"post_processor": {"special_tokens": {"<s>": {"ids": [99]}}}})", "unknown id 99"},
  };
  for (const auto& one : cases) EXPECT_THAT([&] { llama2(one.first); }, rejects("t.json", one.second));
}

TEST(Families, RefusesEndlessPipelines) {
  const json digits = {{"type", "Digits"}, {"individual_digits", true}};
  const json steps = {{"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", std::vector<json>(65, digits)}}}};
  EXPECT_THAT([&] { llama2(steps.dump()); }, rejects("over 64 steps"));
  const json ids = {{"post_processor", {{"special_tokens", {{"<s>", {{"ids", std::vector(257, 1)}}}}}}}};
  EXPECT_THAT([&] { llama2(ids.dump()); }, rejects("over 256 tokens"));
}

TEST_F(SavedSettings, KeepAllButWhatWouldChangeTheIds) {
  put(at("in/tokenizer.json"), kLlama2);
  put(at("in/chat_template.jinja"), "{{ a }}");
  put(at("in/tokenizer_config.json"), R"({"bos_token": {"content": "<s>", "lstrip": true}, "chat_template": "b",
      "add_eos_token": true, "tokenizer_class": "LlamaTokenizer", "added_tokens_decoder": {"14": {"content": "c"}}})");
  Tokenizer::load(at("in")).save(at("out"));
  const json saved = read_json(at("out/tokenizer_config.json"));
  EXPECT_EQ(saved["bos_token"], "<s>");
  EXPECT_EQ(saved["chat_template"], "b");
  EXPECT_EQ(saved["tokenizer_class"], "PreTrainedTokenizerFast");
  EXPECT_FALSE(saved.contains("add_eos_token"));
  EXPECT_FALSE(saved["added_tokens_decoder"].contains("14"));
  EXPECT_EQ(saved["added_tokens_decoder"]["13"]["content"], "bb");
  EXPECT_EQ(read_file(at("out/chat_template.jinja")), "{{ a }}");
}

}  // namespace
}  // namespace octavo::testing
