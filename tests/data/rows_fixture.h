#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "data/rows.h"
#include "io/helpers.h"

namespace octavo::testing {

using Lines = std::vector<std::string>;

/// Gives each row as a line, such as "en>de: Yes | Ja".
class RowsTest : public FolderTest {
 protected:
  Lines read(std::string_view name, std::string_view bytes) {
    return read_all(*RowReader::open(put(at(name), bytes), options));
  }

  /// The message with which the file is refused.
  std::string refusal(std::string_view name, std::string_view bytes) {
    try {
      return "accepted, with " + std::to_string(read(name, bytes).size()) + " rows";
    } catch (const InputError& error) {
      return error.what();
    }
  }

  Lines read_all(RowReader& reader) {
    Lines lines;
    while (const std::optional<DataRow> row = reader.next()) {
      lines.push_back(std::visit([](const auto& one) { return show(one); }, *row));
      last_place = reader.place();
    }
    counts = reader.counts();
    return lines;
  }

  RowOptions options;
  RowCounts counts;
  std::string last_place;

 private:
  static std::string show(const PreferenceRow& /*row*/) { return "a preference"; }
  static std::string show(const PromptRow& row) { return row.fields; }
  static std::string show(const IdsRow& /*row*/) { return "ids"; }
  static std::string show(const TextRow& row) { return row.text; }
  static std::string show(const CompletionRow& row) { return row.prompt + " | " + row.completion; }
  static std::string show(const TranslationRow& row) {
    return row.from + ">" + row.to + ": " + row.source + " | " + row.target;
  }
  static std::string show(const ChatRow& row) {
    std::string line = std::to_string(row.prompt_messages);
    for (const Message& message : row.chat.messages)
      line += " " + message.role + ":" + message.content + message.extras;
    return line + row.chat.variables;
  }
};

/// These two make one plain assertion each, which keeps the tests quick to compile.
inline void expect_rows(const Lines& rows, const Lines& expected) { EXPECT_EQ(rows, expected); }

inline void expect_parts(const std::string& message, const Lines& parts) {
  for (const std::string& part : parts) EXPECT_NE(message.find(part), std::string::npos) << part << " in: " << message;
}

inline std::string repeat(std::string_view text, size_t times) {
  std::string repeated;
  for (size_t i = 0; i < times; ++i) repeated += text;
  return repeated;
}

}  // namespace octavo::testing
