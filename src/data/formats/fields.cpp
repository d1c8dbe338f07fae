#include "data/formats/fields.h"

#include <algorithm>
#include <set>

#include "data/formats/language_codes.h"
#include "data/formats/names.h"
#include "text/utf8.h"

namespace octavo {
namespace {

constexpr std::array<std::string_view, kFieldCount> kUsualNames{"text",
                                                                "prompt",
                                                                "completion",
                                                                "messages",
                                                                "translation",
                                                                "input_ids",
                                                                "source",
                                                                "target",
                                                                "system",
                                                                "tools",
                                                                "chat_template_kwargs",
                                                                "labels",
                                                                "attention_mask",
                                                                "completion_mask",
                                                                "assistant_masks",
                                                                "formality",
                                                                "context",
                                                                "terms",
                                                                "chosen",
                                                                "rejected"};

/// As the name of a column, these codes more often mean something else.
constexpr std::string_view kDoubtfulLanguages = " id no nr to ts bel cat ind lat mal mar nor tel ";

struct ShapeFields {
  Shape shape;
  Field first;
  Field last;  ///< the same, if it takes one
};

constexpr auto kShapes = std::to_array<ShapeFields>({
    {Shape::text, Field::text, Field::text},
    {Shape::completion, Field::prompt, Field::completion},
    {Shape::messages, Field::messages, Field::messages},
    {Shape::translation, Field::translation, Field::translation},
    {Shape::source_target, Field::source, Field::target},
});

constexpr size_t index_of(Field field) { return static_cast<size_t>(field); }
constexpr std::string_view usual_name(Field field) { return kUsualNames[index_of(field)]; }
bool is_direction(std::string_view name) { return is_one_of(fold_name(name), " from to "); }
bool is_filled(const Value* value) { return value != nullptr && !value->is_blank(); }
bool holds_text(const Value* value) { return is_filled(value) && value->kind != Value::Kind::literal; }

/// Beside these alone, a `source` is a text to translate.
bool goes_with_source(std::string_view name) {
  return is_direction(name) || is_one_of(fold_name(name), " id reference references formality context terms ");
}

std::vector<std::string_view> names_of(const Value& record) {
  std::vector<std::string_view> names;
  names.reserve(record.items.size());
  for (const Value& field : record.items) names.emplace_back(field.name);
  return names;
}

std::string list_fields(const Value& record) {
  const std::vector<std::string_view> names = names_of(record);
  return names.empty() ? "no fields" : (names.size() == 1 ? "the field " : "the fields ") + quote_all(names);
}

/// None for a name without a plus.
std::vector<std::string> parts_of(std::string_view name) {
  std::vector<std::string> parts;
  if (name.find('+') == std::string_view::npos) return parts;
  while (!name.empty()) {
    if (const std::string_view part = take_until(name, '+'); !part.empty()) parts.push_back(fold_name(part));
  }
  return parts;
}

[[noreturn]] void reject_missing(Field field, std::string_view name, const Value& record) {
  reject_row("the row has {}, and none named {}; name the right one with --columns {}=FIELD", list_fields(record),
             quote(name), usual_name(field));
}

[[noreturn]] void reject_shapeless(const RowFields& fields, const Value& record) {
  if (fields[Field::chosen] != nullptr && fields[Field::rejected] != nullptr) {
    reject_row(
        "the row is a preference, with 'chosen' and 'rejected', which is for --objective dpo or cpo; to fine-tune "
        "on the chosen answers, use --columns {}=chosen",
        fields[Field::prompt] != nullptr   ? "completion"
        : fields[Field::source] != nullptr ? "target"
                                           : "messages");
  }
  if (fields[Field::prompt] != nullptr) {
    reject_row(
        "the row has {}: a prompt with no completion, which is for --objective grpo; else add the answer, "
        "or name its field with --columns completion=FIELD",
        list_fields(record));
  }
  reject_row(
      "the row has {}, and needs text, prompt and completion, messages, input_ids, translation, source and target, or "
      "two "
      "languages; name its fields with --columns, as in `--columns {}`, or its languages with --from and --to",
      list_fields(record), suggest_columns(names_of(record)));
}

/// A field named `text` may be just one side of an example.
void check_text_is_whole(const RowFields& fields, const Value& record, bool translating) {
  const auto refuse = [&](std::string_view side, std::string_view columns) {
    reject_row("the row has {}, so its text may be {}; choose with --columns {} or --columns text=text",
               list_fields(record), side, columns);
  };
  if (is_filled(fields[Field::prompt])) refuse("an answer", "completion=text");
  if (holds_text(fields[Field::completion])) refuse("a prompt", "prompt=text");
  if (holds_text(fields[Field::target])) refuse("a source", "source=text");
  const auto is_other = [&](const Value& field) { return &field != fields[Field::text] && holds_text(&field); };
  if (translating && std::ranges::any_of(record.items, is_other)) {
    reject_row(
        "the row has {}, so under --from and --to its text may be one side of a translation; choose with --columns "
        "source=FIELD target=FIELD or --columns text=text, or start a table that has no header with source,target",
        list_fields(record));
  }
}

}  // namespace

std::string suggest_columns(std::span<const std::string_view> names) {
  const auto find_one_of = [&](std::string_view words) {
    const auto found =
        std::ranges::find_if(names, [&](std::string_view name) { return is_one_of(fold_name(name), words); });
    return found == names.end() ? std::string() : fold_name(*found);
  };
  // Alpaca's and Dolly's.
  const std::string input = find_one_of(" input context ");
  const std::string output = find_one_of(" output response ");
  if (find_one_of(" instruction ").empty() || output.empty()) return "prompt=FIELD completion=FIELD";
  return fmt::format("prompt=instruction{}{} completion={}", input.empty() ? "" : "+", input, output);
}

FieldNames::FieldNames(const RowOptions& options) : use_(options.use) {
  std::vector<std::string_view> renamable(kUsualNames.begin(), kUsualNames.end());
  for (const Field fixed : {Field::tools, Field::chat_template_kwargs}) std::erase(renamable, usual_name(fixed));
  for (const auto& [usual, name] : options.columns) {
    const auto found = std::ranges::find(renamable, fold_name(replace_invalid_utf8(usual)));
    const std::string folded = fold_name(replace_invalid_utf8(name));
    if (found == renamable.end() || folded.empty()) {
      reject("--columns {}={}: write NAME=FIELD, where FIELD is in the file and NAME is one of {}", usual, name,
             quote_all(renamable));
    }
    const size_t index = std::ranges::find(kUsualNames, *found) - kUsualNames.begin();
    const auto require_unused = [&](const std::string& field) {
      if (std::ranges::find(renamed_, field) == renamed_.end() && !is_part(field)) return;
      reject("--columns names the field {} twice; give each name a field of its own", quote(field));
    };
    require_unused(folded);
    renamed_[index] = folded;
    for (const std::string& part : parts_of(folded)) {
      require_unused(part);
      parts_[index].push_back(part);
    }
  }
  for (const std::string& language : {options.from, options.to}) {
    if (find_invalid_utf8(language)) reject("--from or --to is not valid UTF-8; give a language code such as en");
    if (!language.empty()) languages_.push_back(fold_language(as_language_code(language)));
  }
}

std::optional<Field> FieldNames::field_of(std::string_view folded, bool renaming) const {
  for (size_t field = 0; renaming && !folded.empty() && field < kFieldCount; ++field) {
    if (renamed_[field] == folded) return static_cast<Field>(field);
  }
  if (folded == "conversations") folded = usual_name(Field::messages);  // ShareGPT
  const size_t field = std::ranges::find(kUsualNames, folded) - kUsualNames.begin();
  if (field == kFieldCount || (renaming && !renamed_[field].empty())) return std::nullopt;
  return static_cast<Field>(field);
}

bool FieldNames::is_chosen_language(std::string_view name) const {
  if (languages_.empty()) return false;
  const std::string code = as_language_code(name);
  const std::string folded = fold_language(code);
  return std::ranges::any_of(languages_, [&](const std::string& language) {
    return folded == language || ((folded.size() == 3 || is_language_code(code)) && is_variant(folded, language));
  });
}

bool FieldNames::is_language(std::string_view name) const {
  return is_chosen_language(name) || (is_language_code(name) && !is_one_of(fold_name(name), kDoubtfulLanguages));
}

bool FieldNames::is_known(std::string_view name) const {
  const std::string folded = fold_name(name);
  return field_of(folded, true) || field_of(folded, false) || is_part(folded) || is_language(name) ||
         !language_named(name).empty();
}

std::string FieldNames::meaning_of(std::string_view name) const {
  return is_known(name) ? fold_language(as_language_code(name)) : "";
}

bool FieldNames::is_needed(std::string_view name) const {
  return use_ == RowUse::prompts || is_known(name) || is_direction(name) || is_language_code(name);
}

bool FieldNames::is_part_of_chat(std::string_view name) const {
  const std::optional<Field> field = field_of(fold_name(name), true);
  return field && field != Field::translation && field != Field::text;
}

bool FieldNames::is_header(std::span<const std::string> cells) const {
  size_t languages = 0;
  size_t sides = 0;
  std::set<std::string> named;  // "German,Deutsch" is a pair
  for (const std::string& cell : cells) {
    const std::string folded = fold_name(cell);
    const std::optional<Field> usual = field_of(folded, false);
    if (field_of(folded, true) != usual || is_part(folded) || (usual && usual < Field::source)) return true;
    sides += usual == Field::source || usual == Field::target || usual >= Field::chosen || is_direction(cell) ? 1 : 0;
    if (const std::string code = language_named(cell); !code.empty()) {
      languages += named.insert(code).second ? 1 : 0;
    } else {
      languages += is_language_code(cell) || is_chosen_language(cell) ? 1 : 0;
    }
  }
  return sides >= 2 || languages >= 2 || (may_be_header(cells) && std::ranges::any_of(cells, goes_with_source));
}

bool FieldNames::may_be_header(std::span<const std::string> cells) const {
  const auto is_side = [](const std::string& cell) {
    return is_one_of(fold_name(cell), " source reference references ");
  };
  return use_ == RowUse::prompts && std::ranges::any_of(cells, is_side);
}

bool FieldNames::has_renamed() const { return !std::ranges::all_of(renamed_, &std::string::empty); }

bool FieldNames::renames(const Value& record) const {
  if (!has_renamed()) return false;
  // Of several files, some may have the usual names. With any other name, `columns` may be a slip of the pen.
  return std::ranges::any_of(record.items, [&](const Value& field) {
    return !is_known(field.name) || std::ranges::find(renamed_, fold_name(field.name)) != renamed_.end();
  });
}

bool FieldNames::is_part(std::string_view folded) const {
  return std::ranges::any_of(parts_,
                             [&](const auto& parts) { return std::ranges::find(parts, folded) != parts.end(); });
}

void FieldNames::check_absence(Field field, std::string_view name, const Value& record) const {
  const auto is_unknown = [&](const Value& one) { return !is_known(one.name); };
  if (std::ranges::any_of(record.items, is_unknown)) reject_missing(field, name, record);
}

void FieldNames::join_parts(Field field, Value& record) const {
  const std::vector<std::string>& parts = parts_[index_of(field)];
  const auto name_of = [](const Value& one) { return fold_name(one.name); };
  const auto find = [&](const std::string& name) { return std::ranges::find(record.items, name, name_of); };
  const auto has = [&](const std::string& name) { return find(name) != record.items.end(); };
  // A field's own name may hold a plus.
  if (std::ranges::none_of(parts, has) || has(renamed_[index_of(field)])) return;
  Value joined{Value::Kind::text, renamed_[index_of(field)]};
  for (const std::string& part : parts) {
    if (!has(part)) {
      check_absence(field, part, record);
    } else if (Value& value = *find(part); !value.is_blank()) {
      joined.text += (joined.text.empty() ? "" : "\n\n") + value.take_text();
    }
  }
  std::erase_if(record.items, [&](const Value& one) { return std::ranges::find(parts, name_of(one)) != parts.end(); });
  record.items.push_back(std::move(joined));
}

void FieldNames::add_likely_languages(Value& record, RowFields& fields) const {
  const auto add_if = [&](const auto& is_likely) {
    for (Value& value : record.items) {
      if (is_likely(value.name) && !is_language(value.name)) fields.languages.push_back(&value);
    }
    std::ranges::sort(fields.languages);  // into the record's order
  };
  if (fields.languages.size() < 2) add_if([](std::string_view name) { return !language_named(name).empty(); });
  const auto has_three_letters = [](std::string_view name) { return trim(name).size() == 3 && is_language_code(name); };
  if (fields.languages.size() == 1 && has_three_letters(fields.languages.front()->name)) add_if(has_three_letters);
}

RowFields FieldNames::find(Value& record) const {
  if (record.kind != Value::Kind::object) {
    reject_row(R"(the row is {}; make it an object, such as {{"text": "..."}})", record.describe());
  }
  for (size_t field = 0; field < kFieldCount; ++field) join_parts(static_cast<Field>(field), record);
  const bool renaming = renames(record);
  RowFields fields;
  for (Value& value : record.items) {
    if (const std::optional<Field> field = field_of(fold_name(value.name), renaming)) {
      Value*& slot = fields.named[index_of(*field)];
      if (slot != nullptr) {
        reject_row("the row has both {} and {}; remove or rename one", quote(slot->name), quote(value.name));
      }
      slot = &value;
    } else if (is_language(value.name)) {
      fields.languages.push_back(&value);
    }
  }
  add_likely_languages(record, fields);
  const auto shaping = std::span(renamed_).first(index_of(Field::system));
  fields.shape = choose_shape(fields, record, renaming && !std::ranges::all_of(shaping, &std::string::empty));
  const std::string& system = renamed_[index_of(Field::system)];
  const bool takes_system = fields.shape == Shape::messages || fields.shape == Shape::completion;
  if (takes_system && !system.empty() && fields[Field::system] == nullptr) check_absence(Field::system, system, record);
  return fields;
}

bool FieldNames::is_source_alone(const RowFields& fields, const Value& record) const {
  if (fields[Field::source] == nullptr || fields.languages.size() >= 2) return false;
  for (const Field other : {Field::target, Field::text, Field::translation}) {
    if (fields[other] != nullptr || !renamed_[index_of(other)].empty()) return false;
  }
  const int64_t directions = std::ranges::count_if(record.items, is_direction, &Value::name);
  if (std::ssize(languages_) + directions < 2) return false;
  if (directions == 2 || !renamed_[index_of(Field::source)].empty()) return true;
  return std::ranges::none_of(record.items, [&](const Value& field) {
    return &field != fields[Field::source] && holds_text(&field) && !goes_with_source(field.name);
  });
}

Shape FieldNames::choose_shape(const RowFields& fields, const Value& record, bool renaming) const {
  if (use_ == RowUse::preferences) {
    if (fields[Field::chosen] != nullptr && fields[Field::rejected] != nullptr) return Shape::preference;
    reject_row(
        "the row has {}, and a preference needs prompt, chosen and rejected; name its fields with --columns, or "
        "make such rows with `octavo pairs`",
        list_fields(record));
  }
  if (use_ == RowUse::prompts && (is_filled(fields[Field::prompt]) || is_filled(fields[Field::messages])))
    return Shape::prompt;
  if (use_ == RowUse::prompts && is_source_alone(fields, record)) return Shape::source_target;
  const auto is_renamed = [&](Field field) { return !renamed_[index_of(field)].empty(); };
  const ShapeFields* chosen = nullptr;
  const ShapeFields* wanted = nullptr;
  const auto has_content = [&](const ShapeFields& one) {
    return is_filled(fields[one.first]) || is_filled(fields[one.last]);
  };
  for (const ShapeFields& one : kShapes) {
    if (renaming && !is_renamed(one.first) && !is_renamed(one.last)) continue;
    if (wanted == nullptr) wanted = &one;
    if (fields[one.first] == nullptr || fields[one.last] == nullptr) continue;
    if (chosen != nullptr && has_content(*chosen) && has_content(one)) {
      reject_row("the row has {0}, so it can be read in two ways; choose with --columns {1}={1} or --columns {2}={2}",
                 list_fields(record), usual_name(chosen->last), usual_name(one.last));
    }
    if (chosen == nullptr || has_content(one)) chosen = &one;
  }
  // Beside a text, ids may be those of any tokenizer, so they count only if they are asked for.
  if (use_ == RowUse::examples &&
      (renaming ? is_renamed(Field::input_ids) : chosen == nullptr && fields.languages.size() < 2)) {
    if (fields[Field::input_ids] != nullptr) return Shape::ids;
    if (renaming) reject_missing(Field::input_ids, renamed_[index_of(Field::input_ids)], record);
  }
  if (renaming && wanted == nullptr)
    reject_row("rows of ids are only for training on examples; leave out --columns input_ids");
  if (renaming && chosen == nullptr) {
    const Field missing = fields[wanted->first] == nullptr ? wanted->first : wanted->last;
    reject_missing(missing, is_renamed(missing) ? renamed_[index_of(missing)] : usual_name(missing), record);
  }
  if (renaming) return chosen->shape;
  const auto is_asked_for = [&](const Value* text) { return is_chosen_language(text->name); };
  if (fields.languages.size() >= 2 &&
      (chosen == nullptr || std::ranges::count_if(fields.languages, is_asked_for) >= 2)) {
    return Shape::languages;
  }
  if (use_ == RowUse::prompts &&
      (chosen == nullptr || chosen->shape == Shape::text || chosen->shape == Shape::completion)) {
    reject_row(
        "the row has {}, and needs a prompt, messages or a translation; name its field with --columns prompt=FIELD{}",
        list_fields(record),
        fields[Field::source] == nullptr
            ? ""
            : ", or to translate its source, give --columns source=source with --from and --to");
  }
  if (chosen == nullptr) reject_shapeless(fields, record);
  if (chosen->shape == Shape::text) check_text_is_whole(fields, record, !languages_.empty());
  return chosen->shape;
}

}  // namespace octavo
