#pragma once

// The rows of users' files, whatever format they were saved in.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "text/chat/chat.h"
#include "translate/guidance.h"

namespace octavo {

struct TextRow {
  std::string text;
};

/// Tokenized already.
struct IdsRow {
  MarkedIds tokens;
};

struct CompletionRow {
  std::string prompt;
  std::string completion;
};

/// From `messages`, or from a `prompt` and a `completion` of which either is a list of messages.
struct ChatRow {
  Chat chat;
  size_t prompt_messages = 0;  ///< the first so many are the prompt, and no answer even if the assistant's
};

struct TranslationRow {
  std::string from;  ///< as the row names it, or else the user, or else the file
  std::string to;
  std::string source;
  std::string target;                      ///< empty only in a prompt
  bool has_own_languages = false;          ///< from its fields `from` and `to`
  std::vector<std::string> other_targets;  ///< of a prompt
  std::string other_fields;                ///< likewise: a JSON object, or empty
  Guidance guidance;
  /// What the model sees in place of the source and the target, in an example that Octavo has made.
  std::optional<std::pair<std::string, std::string>> shown;

  /// Guidance is for one direction, so the reverse has none.
  TranslationRow reversed() const { return {to, from, target, source, has_own_languages, {}, other_fields}; }
  Cues cues() const { return guidance.cues() | (shown ? kTagsCue : 0); }
};

using AnsweredRow = std::variant<CompletionRow, ChatRow, TranslationRow>;

/// Two answers to one prompt.
struct PreferenceRow {
  AnsweredRow chosen;
  AnsweredRow rejected;
};

/// What a model is to answer by itself.
struct PromptRow {
  std::variant<std::string, Chat> prompt;
  std::vector<std::string> references;  ///< right answers, if the row has any
  std::string fields;                   ///< the whole row as a JSON object
};

using DataRow = std::variant<TextRow, CompletionRow, ChatRow, TranslationRow, PreferenceRow, PromptRow, IdsRow>;

inline DataRow as_row(AnsweredRow row) {
  return std::visit([](auto& one) { return DataRow(std::move(one)); }, row);
}

/// Of a row that is an example.
size_t text_bytes_of(const DataRow& row);

/// What the rows are read for. Translations serve as examples and as prompts.
enum class RowUse : uint8_t { examples, preferences, prompts };

struct RowOptions {
  std::map<std::string, std::string> columns;  ///< from a field's usual name to its name in the file
  std::string from;                            ///< empty where the file is to say
  std::string to;
  bool skip_bad_rows = false;
  RowUse use = RowUse::examples;
  std::string encoding;                ///< of plain text too; see TextDecoder
  bool languages_are_assumed = false;  ///< `from` and `to` are what a model was trained on, and not the user's
};

struct RowCounts {
  int64_t bad = 0;        ///< skipped under `skip_bad_rows`
  int64_t one_sided = 0;  ///< translations that lack a language or are not those asked for; always dropped
  std::string first_bad;  ///< its place and cause
};

/// Whether the suffix is that of a format with rows, compressed or not.
bool holds_rows(const std::filesystem::path& path);

/// Whether the suffix is that of CSV or TSV, or of no format with rows.
bool may_be_table(const std::filesystem::path& path);

/// Whether a file that is not named as rows starts as a table does. Spreadsheets save tables with tabs as .txt.
bool is_text_table(const std::filesystem::path& path, const RowOptions& options);

/// Streams rows in constant memory. It prints nothing. Bad input is an InputError that names the file and the line.
class RowReader {
 public:
  static std::unique_ptr<RowReader> open(const std::filesystem::path& path, const RowOptions& options);
  /// Line-aligned parallel text. The languages default to the files' suffixes. Prompts need no `target`.
  static std::unique_ptr<RowReader> open_parallel(const std::filesystem::path& source,
                                                  const std::filesystem::path& target, const RowOptions& options);

  virtual ~RowReader() = default;

  /// Nothing at the end.
  virtual std::optional<DataRow> next() = 0;
  /// Of the row that `next` gave last: "pairs.csv, line 12".
  virtual std::string place() const = 0;
  virtual const RowCounts& counts() const = 0;
};

}  // namespace octavo
