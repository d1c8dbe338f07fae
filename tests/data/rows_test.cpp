// What fields mean in any format, and JSON and parallel text.

#include "data/rows_fixture.h"

namespace octavo::testing {
namespace {

using Fields = RowsTest;
using Chats = RowsTest;
using Languages = RowsTest;
using Json = RowsTest;

TEST_F(Fields, SuffixesMatchInAnyCaseAndThroughCompression) {
  for (const char* name : {"a.jsonl", "a.NDJSON", "a.Json.GZ", "a.csv.zst", "a.tsv.zstd", "a.TMX", "a.parquet"}) {
    EXPECT_TRUE(holds_rows(name)) << name;
  }
  for (const char* name : {"a.txt", "a.gz", "a.txt.gz", "csv", "a.csv.xz"}) EXPECT_FALSE(holds_rows(name)) << name;
  expect_parts(refusal("a.txt", "x"), {"a.txt", ".jsonl"});
}

TEST_F(Fields, NamesMatchInAnyCaseAndOthersAreIgnored) {
  expect_rows(read("a.jsonl", R"({" Text ": " a\n", "source": "web", "id": 7}
                                 {"text": ""}
                                 {"PROMPT": "b", "completion": " c", "text": null})"),
              {" a\n", "b |  c"});
}

TEST_F(Fields, ColumnsRenameAndChoose) {
  options.columns = {{"prompt", "Übung"}, {"completion", "text"}};
  expect_rows(read("a.jsonl", R"({"ÜBUNG": "a", "text": "b", "prompt": "x", "messages": []})"), {"a | b"});
  expect_rows(read("a.csv", "übung,text\na,b\n"), {"a | b"});
  expect_rows(read("usual.jsonl", R"({"prompt": "a", "completion": "b"})"), {"a | b"});
  options.columns = {{"text", "bdoy"}};
  expect_parts(refusal("a.jsonl", R"({"body": "a", "text": "b"})"), {"line 1", "'body'", "none named 'bdoy'"});
  options.columns = {{"answer", "a"}};
  expect_parts(refusal("a.jsonl", ""), {"--columns answer=a", "'completion'"});
  options.columns = {{"prompt", "a"}, {"completion", "A"}};
  expect_parts(refusal("a.jsonl", ""), {"twice"});
}

TEST_F(Fields, ARowOfNoShapeOrOfTwoIsRefused) {
  const auto refused = [&](std::string_view row, const Lines& parts) { expect_parts(refusal("a.jsonl", row), parts); };
  refused(R"({"q": "a", "r": "b"})", {"a.jsonl, line 1", "'q' and 'r'", "--columns"});
  refused(R"({"prompt": "a"})", {"a prompt with no completion"});
  refused(R"({"prompt": "a", "chosen": "b", "rejected": "c"})", {"preference", "completion=chosen"});
  refused(R"({"prompt": "a", "completion": "b", "text": "ab"})", {"two ways", "--columns"});
  refused(R"({"prompt": "a", "text": "b"})", {"completion=text"});
  refused(R"({"text": "a", "Text": "b"})", {"both 'text' and 'Text'"});
  refused(R"({"text": 5})", {"'text' is a number"});
  refused(R"({"text": null})", {"'text' is null"});
  refused(R"({"prompt": "a", "completion": " "})", {"'completion' is empty"});
  refused(R"("a")", {"the row is text"});
}

TEST_F(Fields, TextDoesNotWinOverAnotherSide) {
  expect_parts(refusal("a.jsonl", R"({"text": "a", "completion": "b"})"), {"prompt=text", "text=text"});
  expect_parts(refusal("a.jsonl", R"({"text": "a", "target": "b"})"), {"source=text", "text=text"});
  options = {.from = "en", .to = "fr"};
  expect_rows(read("a.jsonl", R"({"text": "a", "target": 1})"), {"a"});
  expect_parts(refusal("a.tsv", "Text\tTexte\nClose\tFermer\n"), {"'Text' and 'Texte'", "source,target"});
  expect_parts(refusal("a.tsv", "a\tb\nc\td\n\nText\tTexte\ne\tf\n"), {"line 4 looks like a header"});
  options.columns = {{"text", "text"}};
  expect_rows(read("a.csv", "text,url\na,b\n"), {"a"});
}

TEST_F(Fields, ColumnsJoinFields) {
  const std::string table = "instruction,input,output\na,b,c\nd, ,e\n";
  const std::string row = R"({"input": "b", "Instruction": "a", "output": "c"})";
  expect_parts(refusal("a.csv", table), {"prompt=instruction+input completion=output"});
  expect_parts(refusal("a.jsonl", row), {"prompt=instruction+input completion=output"});
  options.columns = {{"prompt", "instruction+input"}, {"completion", "output"}};
  expect_rows(read("a.csv", table), {"a\n\nb | c", "d | e"});
  expect_rows(read("a.jsonl", row + "\n" + R"({"instruction": "d", "output": "e"})"), {"a\n\nb | c", "d | e"});
  options.columns["prompt"] = "instruction+inptu";
  expect_parts(refusal("a.jsonl", row), {"none named 'inptu'"});
  options.columns = {{"text", "c++"}};
  expect_rows(read("a.csv", "c,c++\na,b\n"), {"b"});
}

TEST_F(Chats, ASystemFieldComesBeforeAPrompt) {
  const Lines rows{"2 system:s user:a assistant:b", "1 user:c assistant:d"};
  expect_rows(read("a.csv", "system,prompt,completion\ns,a,b\n,c,d\n"), rows);
  options.columns = {{"system", "rules"}};
  expect_rows(read("a.csv", "rules,prompt,completion\ns,a,b\n,c,d\n"), rows);
  expect_parts(refusal("a.csv", "rule,prompt,completion\ns,a,b\n"), {"none named 'rules'"});
}

TEST_F(Chats, PartsAreJoinedAndOtherFieldsPassedOnInOrder) {
  expect_rows(read("a.json", R"({"messages": [
      {"role": "User", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}], "name": null},
      {"role": "assistant", "content": null, "tool_calls": [{"z": 1.50, "a": [true, null, "é\n"]}]}],
      "tools": [{"name": "f"}]})"),
              {R"(0 user:ab assistant:{"tool_calls":[{"z":1.50,"a":[true,null,"é\n"]}]}{"tools":[{"name":"f"}]})"});
}

TEST_F(Chats, ShareGptIsRead) {
  expect_rows(read("a.jsonl", R"({"system": "s", "conversations": [{"from": "human", "value": "a"}, )"
                              R"({"from": "gpt", "value": "b"}]})"),
              {"0 system:s user:a assistant:b"});
}

TEST_F(Chats, EitherSideOfACompletionMayBeMessages) {
  const std::string user = R"({"role": "user", "content": "a"})";
  const std::string assistant = R"({"role": "assistant", "content": "b"})";
  const auto row = [&](const std::string& prompt, const std::string& completion) {
    return read("a.jsonl", R"({"prompt": )" + prompt + R"(, "completion": )" + completion + "}");
  };
  expect_rows(row("[" + user + "," + assistant + "," + user + "]", R"("c")"),
              {"3 user:a assistant:b user:a assistant:c"});
  expect_rows(row(R"("a")", "[" + assistant + "]"), {"1 user:a assistant:b"});
  expect_rows(row(R"("a")", "[" + user + "," + assistant + "]"), {"1 user:a assistant:b"});
}

TEST_F(Chats, CellsMayHoldJson) {
  expect_rows(read("a.tsv",
                   "messages\n"
                   R"([{"role": "assistant", "content": "b"}])"),
              {"0 assistant:b"});
  expect_rows(read("a.tsv",
                   "prompt\tcompletion\n"
                   R"([{"role": "user", "content": "a"}])"
                   "\tb\n[1]\t[2]"),
              {"1 user:a assistant:b", "[1] | [2]"});
  expect_parts(refusal("a.tsv", "prompt\tcompletion\n[{'role': 'user'}]\tb"), {"line 2", "'prompt', invalid JSON"});
}

TEST_F(Chats, BrokenMessagesAreRefused) {
  const auto refused = [&](const std::string& messages, const std::string& cause) {
    expect_parts(refusal("a.jsonl", R"({"messages": )" + messages + "}"), {"line 1", cause});
  };
  refused(R"("hello")", "make it a list");
  refused(R"(["hello"])", "message 1 is text");
  refused(R"([{"content": "a"}])", "no 'role'");
  refused(R"([{"role": "assistant"}])", "no 'content'");
  refused(R"([{"role": "user", "content": "a"}])", "no answer");
  refused(R"([{"role": "user", "content": [{"type": "image"}]}])", "text alone");
}

TEST_F(Languages, TheFirstPairSetsTheDirection) {
  expect_rows(read("a.jsonl", R"({"translation": {"de": "x"}}
                                 {"translation": {"EN": "a", "de_at": "b"}}
                                 {"translation": {"de_AT": "d", "en": "c"}}
                                 {"id": 4, "de-AT": "f", "en": "e"}
                                 {"translation": {"en": " ", "de_AT": "y"}})"),
              {"en>de_AT: a | b", "en>de_AT: c | d", "en>de_AT: e | f"});
  EXPECT_EQ(counts.one_sided, 2);
}

TEST_F(Languages, AThirdNeedsAChoiceEvenWhenSkipping) {
  options.skip_bad_rows = true;
  expect_parts(refusal("a.csv", "en,de,fr\na,b,c\n"), {"line 2", "'en', 'de' and 'fr'", "--from and --to"});
  expect_parts(refusal("a.csv", "en,de,fr\na,b,\nc,,d\n"), {"line 3", "'fr'", "--from and --to"});
  expect_parts(refusal("a.csv", "source,target\na,b\n"), {"line 2", "--from and --to"});
}

TEST_F(Languages, ACodeMatchesItsRegionsAndAnExactOneWins) {
  options = {.from = "de", .to = "en"};
  expect_rows(read("a.csv", "EN-US,de-DE,fr\na,b,c\n"), {"de>en: b | a"});
  expect_rows(read("a.csv", "en,de-AT,DE,de_text\na,b,c,d\n"), {"de>en: c | a"});
  expect_rows(read("a.csv", "target,source\na,b\n"), {"de>en: b | a"});
  expect_parts(refusal("a.csv", "en,de-AT,de-CH\na,b,c\n"), {"both 'de-AT' and 'de-CH'", "--from"});
  expect_parts(refusal("a.csv", "en,fr\na,b\n"), {"no row has text in 'de'", "'en' and 'fr'"});
  options = {.from = "en", .to = "en-GB"};
  expect_rows(read("a.csv", "en-GB,en-US\na,b\n"), {"en>en-GB: b | a"});
  options = {.from = "id", .to = "English"};
  expect_rows(read("a.csv", "english,ID\na,b\n"), {"id>English: b | a"});
  options = {.to = "eng"};
  expect_rows(read("a.csv", "eng_Latn,nds_Latn\na,b\n"), {"nds_Latn>eng: b | a"});
}

TEST_F(Languages, CodesOfTwoAndThreeLettersMatch) {
  options = {.from = "en-US", .to = "de"};
  expect_rows(read("a.csv", "deu,eng_Latn,fra_Latn\na,b,c\n"), {"en-US>de: b | a"});
  options = {.from = "eng", .to = "ca"};
  expect_rows(read("a.csv", "en-GB,cat\na,b\n"), {"eng>ca: a | b"});
  expect_rows(read("a.csv", "en,cat,ca\na,b,c\n"), {"eng>ca: a | c"});
}

TEST_F(Json, EveryLayoutGivesTheSameRowsUnderEitherSuffix) {
  const Lines rows{"a]}\"", "b\\"};
  const std::string a = R"("text": "a]}\"")";
  const std::string b = R"("text": "b\\")";
  for (const char* name : {"a.json", "a.jsonl"}) {
    expect_rows(read(name, "\ufeff\r\n{" + a + "}\r\n \r\n{" + b + "}"), rows);
    expect_rows(read(name, "[{" + a + "},{" + b + "}]"), rows);
    expect_rows(read(name, "[\n {\n" + a + "\n },\n {\n" + b + "\n }\n]\n"), rows);
    expect_rows(read(name, "{\n" + a + "\n}\n{\n" + b + "\n}\n"), rows);
    expect_rows(read(name, "{\n\"tags\": [\"[\"], \"data\": [{" + a + "}, {" + b + "}], \"source\": {\"n\": 2}}"),
                rows);
    expect_rows(read(name, "{\"spans\": [{}], " + a + "}\n{\"spans\": [{}], " + b + "}\n"), rows);
    expect_rows(read(name, ""), {});
  }
  expect_parts(refusal("a.json", R"({"train": [{}], "test": [{}]})"), {"several arrays", "'train' and 'test'"});
}

TEST_F(Json, RowsMayStraddleBlocks) {
  const Lines rows = read("a.json", R"({"rows": [)" +
                                        repeat(R"({"text": "\\\"}"},)"
                                               "\n",
                                               20'000) +
                                        R"({"text": "z"}]})");
  EXPECT_EQ(std::ranges::count(rows, "\\\"}"), 20'000);
  EXPECT_TRUE(last_place.ends_with("a.json, line 20001")) << last_place;
}

TEST_F(Json, BrokenRowsAreRefusedByLineOrSkippedAndCounted) {
  const std::string lines =
      "{\"text\": \"a\"}\n{\"text\": \"cut\n{\"text\": \"caf\xe9\"}\n{\"text\": 1}\n{\"text\": \"b\"}";
  const std::string array = "[{\"text\": \"a\"},\n{\n\"text\": oops},\n7, {\"text\": \"b\"}]";
  expect_parts(refusal("a.jsonl", "{\"text\": \"a\"}\n\n{\"text\": \"b\",}"),
               {"line 3", "invalid JSON", "--skip-bad-rows"});
  expect_parts(refusal("a.json", array), {"line 2", "invalid JSON on line 3"});
  options.skip_bad_rows = true;
  for (const char* name : {"a.jsonl", "a.json"}) {
    expect_rows(read(name, lines), {"a", "b"});
    EXPECT_EQ(counts.bad, 3);
    expect_parts(counts.first_bad, {"line 2", "invalid JSON"});
  }
  expect_rows(read("a.json", array), {"a", "b"});
  EXPECT_EQ(counts.bad, 2);
  expect_parts(refusal("a.json", R"([{"text": "a"},)"), {"ends inside its array"});
  expect_parts(refusal("a.json", "[\n{\"text\": [\"a\"},\n{\"text\": \"b\"}"), {"line 2", "never ends"});
}

TEST_F(Json, AStrayQuoteCostsOnlyItsLine) {
  const std::string array = "[\n{\"text\": \"a\"},\n{\"text\": \"5\" nail\"},\n{\"text\": \"b\"}\n]";
  options.skip_bad_rows = true;
  for (const std::string& file : {array, "{\"data\": " + array + "}"}) {
    expect_rows(read("a.json", file), {"a", "b"});
    EXPECT_EQ(counts.bad, 1);
    expect_parts(counts.first_bad, {"line 3", "invalid JSON"});
  }
}

TEST_F(Json, PythonsNumbersAreNull) {
  expect_rows(read("a.jsonl", R"({"text": "\"NaN\\", "a": NaN, "b": [Infinity, -Infinity]})"), {"\"NaN\\"});
  expect_parts(refusal("a.jsonl", R"({"text": NaN})"), {"'text' is null"});
}

TEST_F(Json, ColumnsAreRefusedAsSuch) {
  for (const char* file : {R"({"prompt": {"0": "a"}, "completion": {"0": "b"}})", R"({"text": ["a", "b"]})",
                           R"({"prompt": ["a"], "completion": ["b"]})"}) {
    expect_parts(refusal("a.json", file), {"holds columns", "orient=\"records\""});
  }
}

TEST_F(Json, LimitsCostOnlyTheirRow) {
  expect_parts(refusal("a.jsonl", "{\"text\": " + repeat("[", 100'000)), {"line 1", "nested more than 128"});
  expect_parts(refusal("a.jsonl", "{\"ids\": [" + repeat("0,", 1 << 20) + "0]}"), {"more than 1,048,576 values"});
  options.skip_bad_rows = true;
  expect_rows(read("a.jsonl", "{\"text\": \"" + std::string(64 << 20, 'a') + "\"}\n{\"text\": \"b\"}"), {"b"});
  expect_parts(counts.first_bad, {"line 1", "longer than 64 MiB"});
}

class Parallel : public RowsTest {
 protected:
  Lines pairs(std::string_view source, std::string_view target, const Lines& names = {"a.en", "a.de"}) {
    return read_all(*RowReader::open_parallel(put(at(names[0]), source), put(at(names[1]), target), options));
  }
};

TEST_F(Parallel, OneSidedPairsAreDroppedAndCounted) {
  expect_rows(pairs("\ufeffa\r\n\r\n \r\n\"c\t", "b\nx\n\nd\n\n\n"), {"en>de: a | b", "en>de: \"c\t | d"});
  EXPECT_EQ(counts.one_sided, 1);
  expect_parts(last_place, {"a.en and ", "a.de, line 4"});
}

TEST_F(Parallel, UnequalLengthsAreRefusedEvenWhenSkipping) {
  options.skip_bad_rows = true;
  EXPECT_THAT([&] { pairs("a\n", "b\n\nc\n"); }, rejects("a.en has 1 line", "a.de has 3 lines"));
  EXPECT_THAT([&] { pairs("a\nb", ""); }, rejects("a.en has 2 lines", "a.de has 0 lines"));
  expect_rows(pairs("\xff\na\n", "x\nb\n"), {"en>de: a | b"});
  EXPECT_EQ(counts.bad, 1);
}

TEST_F(Parallel, ALoneReturnEndsALineOnlyWhereThereIsNoLineFeed) {
  expect_rows(pairs("a\rb\nc\n", "x\r\ny\rz\r\n"), {"en>de: a\rb | x", "en>de: c | y\rz"});
  expect_rows(pairs("a\rb\r", "x\ny\n"), {"en>de: a | x", "en>de: b | y"});
}

TEST_F(Parallel, SuffixesNameTheLanguages) {
  expect_rows(pairs("a", "b", {"x.en-de.EN.txt.gz", "pt_br.TXT"}), {"en>pt_BR: a | b"});
  EXPECT_THAT([&] { pairs("a", "b", {"a.src", "a.tgt"}); }, rejects("a.src", "a.tgt", "--from and --to"));
  EXPECT_THAT([&] { pairs("a", "b", {"a.en", "b.en"}); }, rejects("two languages", "--from and --to", "b.en"));
  expect_rows(pairs("a", "b", {"a.eng", "a.kab"}), {"eng>kab: a | b"});
  EXPECT_THAT([&] { pairs("a", "b", {"a.eng", "a.ref"}); }, rejects("two languages"));
  options.to = "nds";
  expect_rows(pairs("a", "b"), {"en>nds: a | b"});
}

}  // namespace
}  // namespace octavo::testing
