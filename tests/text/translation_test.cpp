#include "translate/translation.h"

#include "io/helpers.h"
#include "text/chat/completion.h"
#include "text/tokenizer/bpe_trainer.h"
#include "translate/languages.h"

namespace octavo::testing {
namespace {

using ::testing::ElementsAre;

TEST(Languages, HaveOneSpellingAndAName) {
  for (const char* code : {"de", "DE", "de-DE", "deu", "deu_Latn"}) EXPECT_EQ(canonical_language(code), "de");
  EXPECT_EQ(language_name(canonical_language("pt_BR")), "Portuguese (BR)");
  EXPECT_EQ(language_name(canonical_language("zh-Hans-CN")), "Chinese");
  EXPECT_EQ(language_name(canonical_language("Digits")), "digits");
}

TEST(TranslationTemplate, SpacesAtItsEndBelongToTheAnswer) {
  const auto filled = [](std::string_view pattern) {
    const Translation::Filled parts = Translation::with_pattern(pattern, false).fill({"EN", "de"}, "{to} ");
    return parts.text.bytes() + '|' + parts.lead;
  };
  EXPECT_EQ(filled(""), "English: {to} \nGerman:| ");
  EXPECT_EQ(filled("{source}="), "{to} =| ");
  EXPECT_EQ(filled("{source}={target}"), "{to} =|");
  EXPECT_EQ(filled("{{{from_code}}}{source}\n"), "{en}{to} \n|");
}

TEST(TranslationTemplate, IsRefusedWithoutItsSourceOrWithAnUnknownField) {
  EXPECT_THAT([] { Translation::with_pattern("{to}:", false); }, rejects("{source} once"));
  EXPECT_THAT([] { Translation::with_pattern("{source}{source}", false); }, rejects("{source} once"));
  EXPECT_THAT([] { Translation::with_pattern("{source} {target}.", false); }, rejects("has {target}", "very end"));
  EXPECT_THAT([] { Translation::with_pattern("{source} {lang", false); }, rejects("has {lang;"));
}

TEST(TranslationTemplate, ASavedNameWinsOverTheTable) {
  Translation translation = Translation::with_pattern("", false);
  translation.names["de"] = "Deutsch";
  translation.add({"eng", "de-DE"});
  EXPECT_TRUE(translation.knows({"en", "DE"}));
  EXPECT_FALSE(translation.knows({"de", "en"}));
  EXPECT_EQ(translation.fill({"en", "de"}, "a").text.bytes(), "English: a\nDeutsch:");
}

TEST(TranslationPairs, AreResolvedWhereOnlyOneFits) {
  Translation translation;
  for (const LanguagePair& pair : {LanguagePair{"de", "en"}, {"en", "de"}, {"en", "de-ch"}, {"en", "zh"}})
    translation.add(pair);
  EXPECT_EQ(translation.resolve({"", "EN-GB"}), (LanguagePair{"de", "en"}));
  EXPECT_EQ(translation.resolve({"DE", ""}), (LanguagePair{"de", "en"}));
  EXPECT_EQ(translation.resolve({"", "de"}), (LanguagePair{"en", "de"}));
  EXPECT_EQ(translation.resolve({"en-US", "de-CH"}), (LanguagePair{"en", "de-ch"}));
  EXPECT_THAT([&] { translation.resolve({"en", ""}); }, rejects("de to en, en to de", "name the source"));
  EXPECT_THAT([&] { translation.resolve({"", "zh-Hant"}); }, rejects("translate to zh-Hant, only de to en"));
}

TEST(TranslationPairs, NoScriptStandsForAnother) {
  const auto means = [](const char* asked, const char* known) {
    Translation translation;
    translation.add({"en", known});
    try {
      return translation.resolve({"", asked}).to == known;
    } catch (const InputError&) {
      return false;
    }
  };
  using Codes = std::pair<const char*, const char*>;
  for (const auto& [asked, known] :
       {Codes{"ZH-HANS", "zh-hant"}, {"zh-CN", "zh-tw"}, {"zh-TW", "zh"}, {"sr-Cyrl", "sr-latn"}, {"sr-Latn", "sr"}})
    EXPECT_FALSE(means(asked, known)) << asked;
  for (const auto& [asked, known] :
       {Codes{"ZH-HANT", "zh-tw"}, {"zh_TW", "zh-hant"}, {"zh", "zh-hant"}, {"zh-SG", "zh"}, {"en-US", "en-gb"}})
    EXPECT_TRUE(means(asked, known)) << asked;
}

TEST(TranslationPrompts, TrainOnASourceInTheFormThatIsTranslated) {
  const TranslationPrompts prompts(train_bpe(std::vector<std::string>{"a"}, 257), Translation::with_pattern("", false));
  EXPECT_EQ(prompts.example({"de", "en"}, "Gru\u0308n", "Green").ids,
            prompts.example({"de", "en"}, "Gr\u00fcn", "Green").ids);
}

TEST(TranslationPrompts, SpecialTokensCountOnlyInTheTemplate) {
  const TranslationPrompts prompts(train_bpe(std::vector<std::string>{"a"}, 257),
                                   Translation::with_pattern("{source}<|endoftext|>{target}", false));
  const std::vector<int32_t> prompt = prompts.prompt({}, "<|endoftext|>");
  EXPECT_EQ(prompt.size(), 13 + 1);
  EXPECT_EQ(prompt.back(), 256);
  const MarkedIds example = prompts.example({}, "<|endoftext|>", "<|endoftext|>");
  EXPECT_EQ(std::vector(example.ids.begin(), example.ids.begin() + 14), prompt);
  EXPECT_EQ(std::count(example.is_answer.begin(), example.is_answer.end(), true), 13 + 1);
}

TEST(Completion, ATokenNeverSpansThePromptAndItsAnswer) {
  const Tokenizer tokenizer = train_bpe(std::vector<std::string>{"ab ab ab"}, 258);
  const int32_t a = tokenizer.encode("a").front();
  const int32_t b = tokenizer.encode("b").front();
  EXPECT_THAT(encode_completion(tokenizer, "a", "b").ids, ElementsAre(a, b, 256));
  EXPECT_THAT(encode_completion(tokenizer, "b", "ab<|endoftext|>").ids, ElementsAre(b, 257, 256));
  const MarkedIds unprompted = encode_completion(tokenizer, "", "ab");
  EXPECT_THAT(unprompted.ids, ElementsAre(256, 257, 256));
  EXPECT_THAT(unprompted.is_answer, ElementsAre(false, true, true));
}

}  // namespace
}  // namespace octavo::testing
