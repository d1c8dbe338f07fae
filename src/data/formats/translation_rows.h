#pragma once

#include "data/formats/direction.h"
#include "data/formats/fields.h"

namespace octavo {

/// Makes translations of one file's records.
class TranslationRows {
 public:
  explicit TranslationRows(const RowOptions& options) : direction_(options), options_(options) {}

  /// Of the shapes `source_target`, `languages` and `translation`. Nothing if it lacks a side that it needs.
  std::optional<TranslationRow> read(const RowFields& fields, Value& record);
  /// Of the shape `preference`, with a `source`. Nothing if it does not go as the user says.
  std::optional<PreferenceRow> read_preference(const RowFields& fields, Value& record) const;

  /// See Direction.
  std::string explain_absence() const { return direction_.explain_absence(); }

 private:
  bool as_prompts() const { return options_.use == RowUse::prompts; }
  /// They are in the fields `from` and `to`, or else the user's.
  void add_languages(const RowFields& fields, Value& record, TranslationRow& row) const;
  /// Whether the user's languages, if any, allow this direction.
  bool is_asked_for(std::string_view from, std::string_view to) const;
  std::optional<TranslationRow> read_sides(const RowFields& fields, Value& record) const;

  Direction direction_;
  RowOptions options_;
};

}  // namespace octavo
