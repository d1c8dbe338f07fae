#include "data/formats/translation_rows.h"

#include <algorithm>

#include "data/formats/chat_rows.h"
#include "data/formats/language_codes.h"
#include "data/formats/names.h"
#include "translate/languages.h"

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

/// Whether `from` and `to` are languages, since other sets keep times or origins there. Beside a well-known code, a
/// rare one such as `kab` counts too.
bool are_languages(std::string_view from, std::string_view to) {
  const bool has_code = is_language_code(from) || is_language_code(to);
  for (const std::string_view name : {from, to}) {
    const std::string folded = fold_language(name);
    const bool may_be_code = folded.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
    if (is_language_name(folded) || (has_code && !may_be_code))
      reject_row("the row names the language {}; write its code, such as en, or remove the field", quote(name));
  }
  return has_code;
}

/// The text of the field `from` or `to`, unless `columns` has another use for it.
std::string_view own_language(const RowFields& fields, Value& record, std::string_view name) {
  const Value* field = find_field(record, name);
  if (field == nullptr || !field->is_text() || std::ranges::find(fields.named, field) != fields.named.end()) return {};
  return trim(field->text);
}

Formality read_formality(const Value& field) {
  const std::string word = field.is_text() ? fold_name(field.text) : "";
  if (is_one_of(word, " more prefer_more formal ")) return Formality::more;
  if (is_one_of(word, " less prefer_less informal ")) return Formality::less;
  if (is_one_of(word, " default neutral ")) return Formality::usual;
  reject_row("the field {} is {}; make it more, less or empty, or rename it if it means something else",
             quote(field.name), field.is_text() ? quote(field.text) : std::string(field.describe()));
}

/// A text, or a list of the sentences before.
std::string read_context(Value& field) {
  if (field.kind != Value::Kind::list) return field.take_text();
  std::string context;
  for (Value& sentence : field.items) {
    sentence.name = field.name;
    context += (context.empty() ? "" : " ") + sentence.take_text();
  }
  return context;
}

std::vector<content::Term> read_row_terms(Value& field) {
  unpack_json(field, '{');
  if (field.kind != Value::Kind::object) {
    reject_row(
        R"(the field {} is {}; make it an object such as {{"ferry": "Fähre"}}, or rename it if it means something else)",
        quote(field.name), field.describe());
  }
  std::vector<content::Term> terms;
  for (Value& term : field.items) {
    if (term.kind == Value::Kind::null) continue;  // a Parquet file gives each row the keys of all
    try {
      content::check_term(terms.emplace_back(content::Term{term.name, term.take_text()}));
    } catch (const InputError& error) {
      throw BadRow(error.what());
    }
  }
  return terms;
}

/// It leaves the fields as they are, for a reward.
Guidance read_guidance(const RowFields& fields) {
  const auto given = [&](Field name) {
    return fields[name] == nullptr || fields[name]->is_blank() ? std::nullopt : std::optional(*fields[name]);
  };
  Guidance guidance;
  if (const std::optional<Value> field = given(Field::formality)) guidance.formality = read_formality(*field);
  if (std::optional<Value> field = given(Field::context)) guidance.context = read_context(*field);
  if (std::optional<Value> field = given(Field::terms)) guidance.terms = read_row_terms(*field);
  return guidance;
}

}  // namespace

void TranslationRows::add_languages(const RowFields& fields, Value& record, TranslationRow& row) const {
  std::string_view from = own_language(fields, record, "from");
  std::string_view to = own_language(fields, record, "to");
  // `pairs` writes whatever its model calls a language.
  if (options_.use != RowUse::preferences && !are_languages(from, to)) from = to = {};
  row.has_own_languages = !from.empty() || !to.empty();
  row.from = from.empty() ? options_.from : tidy_language(from);
  row.to = to.empty() ? options_.to : tidy_language(to);
  if (row.from.empty() || row.to.empty())
    reject("the row has a source, but does not say its languages; name them with --from and --to");
  if (from.empty() != to.empty() && canonical_language(row.from) == canonical_language(row.to))
    reject_row("the row names one language, and so goes from {0} to {0}; give it both 'from' and 'to'", row.from);
}

bool TranslationRows::is_asked_for(std::string_view from, std::string_view to) const {
  const auto fits = [](std::string_view own, std::string_view asked) {
    if (asked.empty() || own == asked) return true;
    const std::string folded = fold_language(own);
    const std::string wanted = fold_language(as_language_code(asked));
    return folded == wanted || is_variant(folded, wanted);
  };
  return options_.languages_are_assumed || (fits(from, options_.from) && fits(to, options_.to));
}

std::optional<TranslationRow> TranslationRows::read_sides(const RowFields& fields, Value& record) const {
  Value* target = fields[Field::target];
  if (fields[Field::source]->is_blank()) return std::nullopt;
  TranslationRow row{.source = fields[Field::source]->take_text()};
  if (target != nullptr && !target->is_blank() && !(as_prompts() && target->kind == Value::Kind::list)) {
    row.target = target->take_text();
  } else if (as_prompts()) {
    row.other_targets = find_references(fields, record);
  }
  if (!row.other_targets.empty()) {
    row.target = std::move(row.other_targets.front());
    row.other_targets.erase(row.other_targets.begin());
  }
  if (row.target.empty() && target != nullptr) return std::nullopt;
  add_languages(fields, record, row);
  row.guidance = read_guidance(fields);
  if (is_asked_for(row.from, row.to)) return row;
  if (row.target.empty() || !is_asked_for(row.to, row.from)) return std::nullopt;
  return row.reversed();
}

std::optional<TranslationRow> TranslationRows::read(const RowFields& fields, Value& record) {
  std::optional<TranslationRow> row = fields.shape == Shape::source_target ? read_sides(fields, record)
                                      : fields.shape == Shape::languages
                                          ? direction_.pick(fields.languages)
                                          : direction_.pick(texts_by_language(*fields[Field::translation]));
  if (row && fields.shape != Shape::source_target) row->guidance = read_guidance(fields);
  if (row && as_prompts()) row->other_fields = pass_on(record, sides_of(fields));
  return row;
}

std::optional<PreferenceRow> TranslationRows::read_preference(const RowFields& fields, Value& record) const {
  TranslationRow chosen{.source = fields[Field::source]->take_text()};
  add_languages(fields, record, chosen);
  if (!is_asked_for(chosen.from, chosen.to)) return std::nullopt;
  chosen.guidance = read_guidance(fields);
  TranslationRow rejected = chosen;
  chosen.target = fields[Field::chosen]->take_text();
  rejected.target = fields[Field::rejected]->take_text();
  return PreferenceRow{std::move(chosen), std::move(rejected)};
}

}  // namespace octavo
