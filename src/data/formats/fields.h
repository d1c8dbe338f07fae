#pragma once

// Which fields of a record make a row.

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/record.h"
#include "data/rows.h"

namespace octavo {

/// `columns` can rename all but `tools` and `chat_template_kwargs`.
enum class Field {
  text,
  prompt,
  completion,
  messages,
  translation,
  input_ids,
  source,
  target,
  system,
  tools,
  chat_template_kwargs,
  labels,
  attention_mask,
  completion_mask,
  assistant_masks,
  formality,
  context,
  terms,
  chosen,
  rejected
};
constexpr size_t kFieldCount = static_cast<size_t>(Field::rejected) + 1;

enum class Shape { text, completion, messages, translation, source_target, languages, preference, prompt, ids };

/// Points into a record.
struct RowFields {
  Shape shape = Shape::text;
  std::array<Value*, kFieldCount> named{};
  std::vector<Value*> languages;

  /// Null if the record has none.
  Value* operator[](Field field) const { return named[static_cast<size_t>(field)]; }
};

/// For a message: the value of --columns that may suit fields of these names.
std::string suggest_columns(std::span<const std::string_view> names);

class FieldNames {
 public:
  /// Refuses `columns` that rename no usual field.
  explicit FieldNames(const RowOptions& options);

  /// Joins the fields that `columns` joins. A record that is of no shape, or could be of two, is a BadRow.
  RowFields find(Value& record) const;

  /// Whether a table's row of these cells names fields.
  bool is_header(std::span<const std::string> cells) const;
  /// Whether it does so if no other row does. A title may start with "Source" too.
  bool may_be_header(std::span<const std::string> cells) const;
  /// Whether `columns` names any field, so that a table needs a header.
  bool has_renamed() const;
  /// Whether a row could be made of this field.
  bool is_known(std::string_view name) const;
  /// The same for all names of one field, such as German and de. Empty for one that is not known.
  std::string meaning_of(std::string_view name) const;
  /// A reward gets every field of a prompt, and a translation may name its languages.
  bool is_needed(std::string_view name) const;
  /// Whether a list of objects under this name belongs to one row.
  bool is_part_of_chat(std::string_view name) const;

 private:
  std::optional<Field> field_of(std::string_view folded, bool renaming) const;
  bool is_language(std::string_view name) const;
  bool is_chosen_language(std::string_view name) const;
  /// Adds those that count only for want of others: names of languages, and codes that are words too.
  void add_likely_languages(Value& record, RowFields& fields) const;
  /// Whether `columns` is meant for this record.
  bool renames(const Value& record) const;
  bool is_part(std::string_view folded) const;
  void join_parts(Field field, Value& record) const;
  /// A row may lack a system message or a part, unless it has a field that `columns` may have misspelt.
  void check_absence(Field field, std::string_view name, const Value& record) const;
  /// Many sets have a `source` that says where a row is from, so this takes two languages and no doubt about which
  /// field is the text.
  bool is_source_alone(const RowFields& fields, const Value& record) const;
  Shape choose_shape(const RowFields& fields, const Value& record, bool renaming) const;

  std::array<std::string, kFieldCount> renamed_;             ///< folded; empty for the usual name
  std::array<std::vector<std::string>, kFieldCount> parts_;  ///< of a name such as instruction+input
  RowUse use_;
  std::vector<std::string> languages_;  ///< the user's, folded
};

}  // namespace octavo
