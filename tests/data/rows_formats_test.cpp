// Tables and translation memories. tests/python/data/test_rows.py has Parquet.

#include "data/rows_fixture.h"

namespace octavo::testing {
namespace {

using Tables = RowsTest;

TEST_F(Tables, EveryWayOfSavingGivesTheCleanRows) {
  for (const char* table : {
           "prompt,completion\n\"a, b; c\",d\ne,f\n",
           "\ufeff\"Prompt\";\"COMPLETION \"\r\n\"a, b; c\";d\r\n\r\n;\r\ne;f",
           "prompt\tcompletion\na, b; c\td\n\t\ne\tf\n",
           "sep=|\nprompt|completion\na, b; c|d\ne|f\n",
           "Prompts, May\nprompt,completion\n\"a, b; c\",d\ne,f\n",
           "Text;\n;\nby Ann;\nprompt;completion\n\"a, b; c\";d\ne;f\n",
           "# from: me, today\n# to: you, later\nprompt,completion\n\"a, b; c\",d\ne,f\n",
           ",completion,prompt,,\n0,d,\"a, b; c\",,\n1,f,e,,a remark\n,,,,\n",
           "prompt, completion\n\"a, b; c\", \"d\"\ne, f\n",
           "prompt,completion\n\"a, b; c\",d,\n\ufeffprompt,completion\ne,f\n",
       }) {
    SCOPED_TRACE(table);
    for (const char* name : {"a.csv", "a.TSV"}) expect_rows(read(name, table), {"a, b; c | d", "e | f"});
  }
  for (const char* table : {"", "\n;;\n", "text\n", "sep=;\n"}) expect_rows(read("a.csv", table), {});
}

TEST_F(Tables, CellsKeepTheirSpacesQuotesAndLineBreaks) {
  expect_rows(read("a.csv", "prompt,completion\r\n\"a\r\n\r\n\"\"b\"\"\", c \r\n5\" disk,d\r\n"),
              {"a\n\n\"b\" |  c ", "5\" disk | d"});
  expect_parts(last_place, {"a.csv, line 5"});
  expect_rows(read("a.csv", "text\na, b; c\n\"d\ne\"\ntext\n"), {"a, b; c", "d\ne"});
}

TEST_F(Tables, TheFileShowsWhetherQuotesBetweenTabsAreText) {
  const auto rows = [&](const std::string& body) { return read("a.tsv", "prompt\tcompletion\n" + body); };
  expect_rows(rows("\"a\"\tb\n\"c,\" d\te\n"), {"\"a\" | b", "\"c,\" d | e"});
  expect_rows(rows("\"a\tb\nc\td\"\n"), {"\"a | b", "c | d\""});
  expect_rows(rows("\"a\"\tb\n"), {"\"a\" | b"});
  expect_rows(rows("\"a, b\"\tc\nd, e\tf\n"), {"\"a, b\" | c", "d, e | f"});
  expect_rows(rows("\"a, b\"\tc\n"), {"\"a, b\" | c"});
  expect_rows(rows("\"a\"\tb\n\"\"\"c\"\"\"\td\n"), {"a | b", "\"c\" | d"});
  expect_rows(rows("\"a\nb\"\t\"c\td\"\n"), {"a\nb | c\td"});
  expect_rows(read("a.tsv", "\"prompt\"\t\"completion\"\n\"a\"\t\"b\"\n"), {"a | b"});
  expect_parts(refusal("a.tsv", "prompt\tcompletion\na\t\"b\nc\td\"\n"), {"line 2", "does not show"});
}

TEST_F(Tables, TwoUnnamedColumnsAreSourceAndTarget) {
  options = {.from = "en", .to = "de"};
  const Lines rows{"en>de: No, he, too | Nein", "en>de: text | Wortlaut"};
  expect_rows(read("a.tsv", "No, he, too\tNein\ntext\tWortlaut\n"), rows);
  expect_rows(read("a.csv", "\"No, he, too\",Nein\ntext,Wortlaut\n"), rows);
  expect_rows(read("a.csv", "Yes;Ja\nOh, no;Ach\n"), {"en>de: Yes | Ja", "en>de: Oh, no | Ach"});
  expect_parts(refusal("a.csv", "a, b;c\nd;e, f\n"), {"commas or semicolons"});
  expect_parts(refusal("a.csv", "Our words\nEnglish;Wolof\nYes;Waaw\n"),
               {"line 2", "'English' and 'Wolof'", "--columns"});
  expect_parts(refusal("a.csv", "question,answer\na,b\n"), {"line 1", "'question' and 'answer'", "--columns"});
  expect_parts(refusal("a.tsv", "a\tb\tc\n"), {"line 1", "'a', 'b' and 'c'"});
  expect_parts(refusal("a.tsv", "Well, then\nOh, dear\n"), {"line 1", "no header"});
  expect_parts(refusal("a.tsv", "I\tich\nwe\twir\nit\tes\n"), {"line 3 looks like a header"});
}

TEST_F(Tables, AnUnknownHeaderIsNoPair) {
  options = {.from = "en", .to = "de"};
  expect_parts(refusal("a.csv", "Exported 2024;\n;\nZiel;Quelle\nJa;Yes\n"), {"line 3", "'Ziel' and 'Quelle'"});
  expect_parts(refusal("a.csv", "Exported,May\nPolish,Czech\nTak,Ano\n"), {"no row has text", "'Polish' and 'Czech'"});
  expect_parts(refusal("a.csv", "isiJalimane,isiNgisi\nJa.,Yes.\nNein.,No.\n"), {"line 1", "'isiJalimane' and"});
  expect_parts(refusal("a.csv", "German text,English text\nJa,Yes\n"), {"line 1", "--columns"});
  expect_rows(read("a.tsv", "I speak English\tAnswer me!\n"), {"en>de: I speak English | Answer me!"});
}

TEST_F(Tables, AHeaderMayNameItsLanguages) {
  expect_rows(read("a.csv", "My list,,\nid,English (UK),Deutsch\n1,Yes,Ja\n"), {"en-GB>de: Yes | Ja"});
  expect_rows(read("a.csv", "英语,Chinese (Traditional)\nYes,是\n"), {"en>zh-Hant: Yes | 是"});
  expect_rows(read("a.csv", "eng,ind\nYes,Ya\n"), {"eng>ind: Yes | Ya"});
  expect_rows(read("a.csv", "ind,en,de,French\n0,Yes,Ja,to do\n"), {"en>de: Yes | Ja"});
  options = {.from = "en", .to = "de"};
  expect_rows(read("a.csv", "Französisch,ALLEMAND,inglés\nOui,Ja,Yes\n"), {"en>de: Yes | Ja"});
  expect_rows(read("a.csv", "en,de\nGerman,Deutsch\n"), {"en>de: German | Deutsch"});
}

TEST_F(Tables, ALaterHeaderGovernsTheRowsBelowIt) {
  expect_rows(read("a.csv", "en,de\na,b\n\ufeffDE,English\nd,c\nid,de,en\n1,f,e\n"),
              {"en>de: a | b", "en>de: c | d", "en>de: e | f"});
  expect_rows(read("a.csv", "prompt,completion\na,b\ncompletion,prompt\nd,c\n"), {"a | b", "c | d"});
  expect_rows(read("a.csv", "en,de,note\na,b,x\nde,en,remark\nd,c,y\n"), {"en>de: a | b", "en>de: c | d"});
  expect_rows(read("a.csv", "l1,l2,en,de\nen,de,a.,b.\nen,de,c,d\nen,de,German,Deutsch\n"),
              {"en>de: a. | b.", "en>de: c | d", "en>de: German | Deutsch"});
  expect_rows(read("a.csv", "en,de\nwe,wir\nit,es\n"), {"en>de: we | wir", "en>de: it | es"});
  options.skip_bad_rows = true;
  expect_parts(refusal("a.csv", "en,de\nYes.,Ja.\nen,fr\nYes.,Oui.\n"), {"line 3", "'en' and 'fr'", "another table"});
}

TEST_F(Tables, ATextFileIsATableIfItStartsAsOne) {
  const auto is_table = [&](std::string_view text) { return is_text_table(put(at("a.txt"), text), options); };
  expect_rows(read("a.txt", "Our words\n\nEnglish\tGerman\nYes\tJa\n"), {"en>de: Yes | Ja"});
  expect_rows(read("a.txt", "en\tde\n\tJa\nNo\t\nOh\tAch\n"), {"en>de: Oh | Ach"});
  expect_rows(read("a.txt", "prompt;completion\na;b\n"), {"a | b"});
  for (const char* prose : {"text\nand more\n", "English, German\nand more, too\n", "Yes\tJa\n", "\tIt was.\n\tSo.\n"})
    EXPECT_FALSE(is_table(prose)) << prose;
  options = {.from = "en", .to = "de"};
  expect_rows(read("a.txt", "Yes\tJa\n"), {"en>de: Yes | Ja"});
  EXPECT_FALSE(is_table("\tIt was.\n\tSo.\n"));
}

TEST_F(Tables, ARowOfAnotherWidthIsRefused) {
  expect_parts(refusal("a.csv", "en,de\na,b\nc, d,e\n"), {"line 3", "3 cells", "2 named columns", "quotes"});
  expect_parts(refusal("a.csv", "en,de\na,b\nc\n"), {"line 3", "1 cell "});
  expect_parts(refusal("a.csv", "en,de,note\na,b,\nc, d,e,\n"), {"line 3", "4 cells"});
  expect_parts(refusal("a.csv", "en,de\na,b\n" + repeat(",", 1 << 21)), {"line 3", "more than 1,048,576 cells"});
}

TEST_F(Tables, AnUnclosedQuoteCostsOnlyItsRow) {
  const std::string table = "prompt,completion\n\"a,b\nc,d\n\"e\nf\",g\nh,\"i\nj,k\n";
  expect_parts(refusal("a.csv", table), {"a.csv, line 2", "quote"});
  options.skip_bad_rows = true;
  expect_rows(read("a.csv", table), {"c | d", "e\nf | g", "j | k"});
  EXPECT_EQ(counts.bad, 2);
  expect_parts(last_place, {"line 7"});
  // Each of these lines opens a quote that no later one closes.
  expect_rows(read("a.csv", "prompt,completion\n" + repeat("a\",\"b\n", 20'000) + "c,d\n"), {"c | d"});
  EXPECT_EQ(counts.bad, 20'000);
}

class Memories : public RowsTest {
 protected:
  static std::string variant(const std::string& language, const std::string& text) {
    return "<tuv xml:lang='" + language + "'><note>n</note><seg>" + text + "</seg></tuv>";
  }
  static std::string unit(const std::string& german) {
    return "<tu>" + variant("de-DE", german) + variant("EN-us", "a") + "</tu>\n";
  }
  static std::string memory(const std::string& units) {
    return "<tmx version='1.4'><header srclang='en'/><body>\n" + units + "</body></tmx>\n";
  }
};

TEST_F(Memories, InlineCodesStayWhereATranslationWouldKeepThem) {
  const std::string text =
      "<bpt i='1'>&lt;a title='<sub>x<hi>y</hi></sub>'&gt;</bpt>b<ept i='1'>&lt;/a&gt;</ept> <hi>c<ph>%s</ph></hi>"
      "<it pos='begin'>\\b</it><ut>\\i</ut><ph/> &amp;&#228;<![CDATA[<d>]]><!-- e -->";
  expect_rows(read("a.tmx", memory(unit(text))), {"en-US>de-DE: a | <a title=''>b</a> c%s{1} &ä<d>"});
}

TEST_F(Memories, OneSidedUnitsAreDroppedAndCounted) {
  options = {.from = "de", .to = "en"};
  const std::string old = "<tu><tuv lang='EN'><seg>c</seg></tuv><tuv lang='DE'><seg>d</seg></tuv></tu>";
  expect_rows(read("a.tmx", memory("<tu>" + variant("en", "x") + "</tu>\n" + unit("<ut>x</ut> ") + unit("b") + old)),
              {"de>en: b | a", "de>en: d | c"});
  EXPECT_EQ(counts.one_sided, 2);
  expect_parts(last_place, {"a.tmx, line 5"});
}

TEST_F(Memories, TheDeclaredEncodingCountsUnlessItIsAnotherFormOfUnicode) {
  const auto declared = [](const std::string& encoding, const std::string& text) {
    return "<?xml version='1.0' encoding='" + encoding + "'?>" + memory(unit(text));
  };
  expect_rows(read("a.tmx", declared("ISO-8859-1", "\xe4")), {"en-US>de-DE: a | ä"});
  expect_rows(read("a.tmx", declared("windows-1252", "\x80\xe4")), {"en-US>de-DE: a | €ä"});
  expect_rows(read("a.tmx", declared("UTF-16", "ä")), {"en-US>de-DE: a | ä"});
  expect_rows(read("a.tmx", declared("Shift_JIS", "\x8a\x43")), {"en-US>de-DE: a | 海"});
  expect_parts(refusal("a.tmx", declared("Klingon", "a")), {"a.tmx, line 1", "'Klingon' is unknown"});
  options.encoding = "koi8-r";
  expect_rows(read("a.tmx", declared("UTF-8", "\xd1")), {"en-US>de-DE: a | я"});
  expect_rows(read("a.tmx", declared("ISO-8859-1", "\xe4")), {"en-US>de-DE: a | ä"});
}

TEST_F(Memories, EntitiesAreSmallAndOfThisFile) {
  const auto with = [](const std::string& entities) {
    return "<!DOCTYPE tmx SYSTEM 'tmx14.dtd' [" + entities + "]>" + memory(unit("&x;"));
  };
  expect_rows(read("a.tmx", with("<!ENTITY x 'b'>")), {"en-US>de-DE: a | b"});
  expect_parts(refusal("a.tmx", with("")), {"line 2", "does not define the entity 'x'"});
  expect_parts(refusal("a.tmx", with("<!ENTITY y 'b'><!ENTITY x '&y;&y;'>")), {"entity 'x' is not plain text"});
  expect_parts(refusal("a.tmx", with("<!ENTITY x SYSTEM '" + put(at("b.txt"), "b").string() + "'>")),
               {"entity 'x' is not plain text"});
}

TEST_F(Memories, BrokenXmlIsRefusedEvenWhenSkipping) {
  options.skip_bad_rows = true;
  expect_rows(read("a.tmx", memory("<tu><tuv><seg>x</seg></tuv></tu><tu><seg>y</seg></tu>" + unit("b"))),
              {"en-US>de-DE: a | b"});
  EXPECT_EQ(counts.bad, 2);
  expect_parts(refusal("a.tmx", memory(unit("b") + unit("b & c"))), {"a.tmx, line 3", "invalid XML"});
  expect_parts(refusal("a.tmx", "<tmx><body>" + unit("b")), {"ends early"});
  expect_parts(refusal("a.tmx", "<xliff/>"), {"'xliff', not 'tmx'"});
  expect_parts(refusal("a.tmx", memory(unit(repeat("<hi>", 200)))), {"nested more than 128"});
  expect_parts(refusal("a.tmx", "<tmx><!--" + std::string(5 << 20, 'a')), {"longer than 4 MiB"});
}

using ParquetModule = RowsTest;

TEST_F(ParquetModule, ItsAbsenceIsExplained) {
  // It lies beside octavo, not beside this program.
  expect_parts(refusal("a.parquet", "PAR1"), {"a.parquet needs the Parquet module", "./quickstart"});
  expect_parts(refusal("a.parquet.gz", ""), {"unpack it"});
}

}  // namespace
}  // namespace octavo::testing
