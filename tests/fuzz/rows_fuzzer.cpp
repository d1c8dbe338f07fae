// The first byte chooses the format and the options, and the rest is the file.

#include <array>
#include <variant>

#include "data/rows.h"
#include "fuzz/fuzz_target.h"
#include "io/file.h"
#include "support/temp_dir.h"
#include "text/utf8.h"
#include "translate/noise.h"

namespace octavo::testing {
namespace {

void require_text(std::string_view text) {
  if (find_invalid_utf8(text) || text.empty()) fail("a row's text is empty or no UTF-8");
}

void check(const TextRow& row) { require_text(row.text); }
void check(const CompletionRow& row) { require_text(row.prompt + row.completion); }

void check(const TranslationRow& row) {
  for (const std::string& text : {row.from, row.to, row.source, row.target}) require_text(text);
  check_pair(LanguagePair{row.from, row.to}.canonical(), row.source, row.target);
}

void check(const ChatRow& row) {
  if (row.prompt_messages >= row.chat.messages.size()) fail("a chat has no answer");
  for (const Message& message : row.chat.messages) require_text(message.role + message.content + message.extras);
}

void check(const IdsRow& row) {
  if (row.tokens.ids.size() != row.tokens.is_answer.size()) fail("a row's ids and labels differ in number");
}

void check(const auto& /*row*/) { fail("a preference or a prompt was read as an example"); }

}  // namespace

void fuzz(std::string_view input) {
  static const TempDir folder;
  constexpr std::array kNames{"a.en", "a.jsonl", "a.json", "a.csv", "a.tsv", "a.tmx", "a.xlf", "a.po"};
  if (input.empty()) return;
  const auto choice = static_cast<uint8_t>(input.front());
  const std::filesystem::path path = folder.path() / kNames[choice % kNames.size()];
  std::filesystem::remove(path);  // emptying a file would wait for the disk
  FileWriter(path).write(input.substr(1));

  RowOptions options{.skip_bad_rows = (choice & 8) != 0};
  if ((choice & 16) != 0) options.from = "en";
  if ((choice & 32) != 0) options.to = "de";
  if ((choice & 128) != 0) options.columns = {{"prompt", "q"}};
  const auto reader = holds_rows(path) ? RowReader::open(path, options) : RowReader::open_parallel(path, path, options);
  while (const std::optional<DataRow> row = reader->next()) std::visit([](const auto& one) { check(one); }, *row);
}

}  // namespace octavo::testing
