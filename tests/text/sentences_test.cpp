
#include <gtest/gtest.h>

#include <random>

#include "text/characters.h"
#include "translate/pieces.h"

namespace octavo::testing {
namespace {

std::string joined(const std::vector<std::string_view>& pieces) {
  std::string text;
  for (const std::string_view piece : pieces) text.append(text.empty() ? "" : "|").append(piece);
  return text;
}

/// A bar marks each end of a sentence, and stands for `gap`.
void expect_sentences(std::string_view language, std::string_view gap, std::initializer_list<std::string_view> cases) {
  for (const std::string_view marked : cases) {
    std::string text;
    for (const char byte : marked) text += byte == '|' ? gap : std::string_view(&byte, 1);
    EXPECT_EQ(joined(split_sentences(text, language)), marked);
  }
}

TEST(Sentences, InEnglish) {
  expect_sentences("en", " ",
                   {"It rains.|Does it?!|Yes!|42 do.",
                    "Mr. Ito met Dr. Ng on St. Mark's Rd. at 5 p.m.|They paid $3.50, e.g. Tom did.",
                    "J. R. R. Tolkien left the U.S. Army.|So did I.|Then A. A. Milne wrote.",
                    "See No. 5 and fig. 2.|I said no.|Nobody came.|It is Tom's.|Mary can't.|Bob is 30.|Ann is not.",
                    "Wait... what?|Well . . . Tom knows…|He does.",
                    "\"Stop! Go back.\" she said.|\"Why?\"|(Nobody knew. Or cared.)|He said 'no.'|It ended (at last).",
                    "A stray ( bracket.|A 5\" nail.|Go to example.org.|Buy pears, etc.|Then rest.",
                    "1. Open the lid.|2. Look in.", "no capitals here.|none at all"});
}

TEST(Sentences, InGermanAndFrench) {
  expect_sentences("de", " ",
                   {"Am 3. Oktober kam z. B. Prof. Dr. Müller.|Er wurde 30.|Das war 1990.|Tom blieb.",
                    "Ludwig XIV. Bourbon wohnt Hauptstr. 5 bzw. Nr. 7.|Äpfel usw. Gibt es ca. 3,5 Mio. Stück?",
                    "„Komm! Schnell!“, rief sie.|»Nein. Nie.«|Er ging."});
  expect_sentences("fr", " ", {"M. Roy dit : « Viens. Vite ! »|Elle vient ?|Oui !"});
}

TEST(Sentences, InJapaneseAndChinese) {
  expect_sentences(
      "ja", "",
      {"雨だ。|本当？|はい！！|円周率は３．１４だ．|元気?|うん。",
       "「行こう。早く！」と彼は言った。|「なぜ？」|「さあ。」|彼は笑った。", "閉じない「括弧。|次の文。"});
  expect_sentences("zh", "", {"他来了。|“你好。再见！”|我们走吧？"});
}

TEST(Sentences, InOtherLanguagesAndInLists) {
  expect_sentences("es", " ", {"Vive en EE. UU. desde mayo.|Vuelve."});
  expect_sentences("ru", " ", {"Он живёт на ул. Мира.|Она тоже."});
  expect_sentences("de", " ", {"Wir fragten Dr. med. Huber danach."});
  expect_sentences("en", " ", {"• 2. Open the box.|Steps: 1. Open the lid 2. Look in"});
  expect_sentences("my", " ", {"မနက်ဖြန် လာမယ်။|ဒီနေ့ မလာဘူး။"});
  expect_sentences("km", " ", {"ខ្ញុំនៅផ្ទះ។|គាត់នៅសាលា។"});
  expect_sentences("el", " ", {"Πού είσαι;|Είμαι στο σπίτι."});
}

TEST(Pieces, AreLinesOrParagraphs) {
  const std::string_view text = " a\r\nb \n \n\tc\rd\n";
  EXPECT_EQ(joined(split_lines(text)), "a|b|c|d");
  EXPECT_EQ(joined(split_paragraphs(text)), "a\r\nb|c\rd");
}

TEST(Pieces, AreCutAtClausesThenWordsThenCharacters) {
  EXPECT_EQ(joined(split_to_fit("one two, three four five six", 24)), "one two,|three four five six");
  EXPECT_EQ(joined(split_to_fit("one two three four", 14)), "one two|three four");
  EXPECT_EQ(joined(split_to_fit("雨だが、私は外へ行く", 24)), "雨だが、|私は外へ行く");
  EXPECT_EQ(joined(split_to_fit("abe\u0301cd", 4)), "ab|e\u0301|cd");
  EXPECT_EQ(joined(split_to_fit("雨だ", 0)), "雨|だ");
}

TEST(Pieces, LeaveOutOnlyWhiteSpace) {
  const std::vector<std::string_view> parts{" ", " ", "\n", ".",  "?",  "。", "\"", "「",  "」",
                                            "(", ")", "»",  "Dr", "雨", "3",  "a",  "The", "\u3000"};
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string text;
    for (size_t count = random() % 30; count > 0; --count) text += parts[random() % parts.size()];
    for (const auto& pieces : {split_sentences(text, "de"), split_paragraphs(text), split_to_fit(text, round % 20)}) {
      std::string_view rest = text;
      for (const std::string_view piece : pieces) {
        ASSERT_TRUE(!piece.empty() && piece == trim(piece) && piece.data() == trim_start(rest).data()) << text;
        rest = trim_start(rest).substr(piece.size());
      }
      ASSERT_EQ(trim(rest), "") << text;
    }
  }
}

TEST(Sentences, DoNotEndInALongRunOfMarks) {
  for (const std::string_view unit : {".", "(", ". ", "a.", "() "}) {
    std::string text;
    while (text.size() < 200'000) text += unit;
    EXPECT_EQ(split_sentences(text, "en").size(), 1) << unit;
  }
}

}  // namespace
}  // namespace octavo::testing
