#include "data/formats/translation_rows.h"

#include "data/formats/chat_rows.h"
#include "data/formats/language_codes.h"
#include "data/formats/names.h"

namespace octavo {
namespace {

std::vector<Value*> texts_by_language(Value& translation) {
  unpack_json(translation, '{');
  if (translation.kind != Value::Kind::object) {
    reject_row(R"(the field {} is {}; make it an object such as {{"en": "...", "de": "..."}}, or name two fields )"
               "with --columns source=FIELD target=FIELD",
               quote(translation.name), translation.describe());
  }
  std::vector<Value*> texts;
  texts.reserve(translation.items.size());
  for (Value& text : translation.items) texts.push_back(&text);
  return texts;
}

/// Those that hold its two texts.
std::vector<Value*> sides_of(const RowFields& fields) {
  if (fields.shape == Shape::languages) return fields.languages;
  if (fields.shape == Shape::translation) return {fields[Field::translation]};
  return {fields[Field::source], fields[Field::target]};
}

}  // namespace

TranslationRows::TranslationRows(const RowOptions& options)
    : direction_(options.from, options.to), from_(options.from), to_(options.to), use_(options.use) {}

TranslationRow TranslationRows::start_row(Value& record) const {
  TranslationRow row{from_, to_};
  for (const auto& [name, language] : {std::pair{"from", &row.from}, {"to", &row.to}}) {
    const Value* field = find_field(record, name);
    if (field == nullptr || !field->is_text() || field->is_blank()) continue;
    // Other sets keep times or origins there. `pairs` writes whatever its model calls a language.
    if (use_ != RowUse::preferences && !is_language_code(trim(field->text))) continue;
    *language = tidy_language(field->text);
    row.has_own_languages = true;
  }
  if (row.from.empty() || row.to.empty())
    reject("the row has a source, but does not say its languages; name them with --from and --to");
  return row;
}

std::optional<TranslationRow> TranslationRows::read_sides(const RowFields& fields, Value& record) const {
  TranslationRow row = start_row(record);
  Value* target = fields[Field::target];
  if (fields[Field::source]->is_blank()) return std::nullopt;
  row.source = fields[Field::source]->take_text();
  if (target != nullptr && !target->is_blank() && !(as_prompts() && target->kind == Value::Kind::list)) {
    row.target = target->take_text();
    return row;
  }
  if (!as_prompts()) return std::nullopt;
  const std::vector<std::string> references = find_references(fields, record);
  if (references.empty()) return target == nullptr ? std::optional(std::move(row)) : std::nullopt;
  row.target = references.front();
  row.other_targets.assign(references.begin() + 1, references.end());
  return row;
}

std::optional<TranslationRow> TranslationRows::read(const RowFields& fields, Value& record) {
  std::optional<TranslationRow> row = fields.shape == Shape::source_target ? read_sides(fields, record)
                                      : fields.shape == Shape::languages
                                          ? direction_.pick(fields.languages)
                                          : direction_.pick(texts_by_language(*fields[Field::translation]));
  if (row && as_prompts()) row->other_fields = pass_on(record, sides_of(fields));
  return row;
}

PreferenceRow TranslationRows::read_preference(const RowFields& fields, Value& record) const {
  TranslationRow chosen = start_row(record);
  chosen.source = fields[Field::source]->take_text();
  TranslationRow rejected = chosen;
  chosen.target = fields[Field::chosen]->take_text();
  rejected.target = fields[Field::rejected]->take_text();
  return {std::move(chosen), std::move(rejected)};
}

}  // namespace octavo
