#include "serve/deepl/deepl_request.h"

#include <charconv>

#include "serve/errors.h"
#include "text/characters.h"
#include "translate/detection.h"
#include "translate/engine/language_choice.h"
#include "translate/languages.h"

namespace octavo::serve {
namespace {

constexpr size_t kMostGlossariesAtOnce = 5;
constexpr size_t kMostTagNames = 256;

Splitting read_splitting(const Field& field) {
  const std::string word = field.word();
  if (word == "0" || word == "false") return Splitting::none;
  if (word == "1" || word == "true") return Splitting::sentences;
  if (word == "nonewlines") return Splitting::paragraphs;
  field.refuse("must be 0, 1 or nonewlines");
}

bool read_switch(Fields& fields, std::string_view key, bool usual) {
  const std::optional<Field> field = fields.take(key);
  const std::string word = field ? lower_case(field->word()) : "";
  if (field && !is_one_of(word, " 0 1 false true ")) field->refuse("must be true or false");
  return field ? word == "1" || word == "true" : usual;
}

/// A form has commas between them.
std::vector<std::string> read_names(Fields& fields, std::string_view key, size_t most) {
  std::vector<std::string> names;
  const std::optional<Field> field = fields.take(key);
  if (!field) return names;
  for (const Field& item : field->items(most)) {
    for (std::string_view rest = item.text(); !rest.empty();) {
      if (const std::string_view name = trim(take_until(rest, ',')); !name.empty()) names.emplace_back(name);
      if (names.size() > most) field->refuse(fmt::format("may have at most {} items", most));
    }
  }
  return names;
}

Formality read_formality(Fields& fields, const Translator& translator, const LanguagePair& pair) {
  const std::optional<Field> field = fields.take("formality");
  const std::string word = field ? field->text() : "default";
  if (field && !is_one_of(word, " default more less prefer_more prefer_less "))
    field->refuse("must be default, more, less, prefer_more or prefer_less");
  if (word == "default" || (word.starts_with("prefer_") && !translator.follows(kFormalityCue, pair)))
    return Formality::usual;
  return word.ends_with("more") ? Formality::more : Formality::less;
}

std::shared_ptr<const content::Glossary> read_glossary(const DeeplCall& call, Fields& fields,
                                                       const LanguagePair& pair) {
  std::vector<std::string> ids = read_names(fields, "glossary_id", 1);
  std::ranges::move(read_names(fields, "glossary_ids", kMostGlossariesAtOnce), std::back_inserter(ids));
  if (!ids.empty() && pair.from.empty()) throw HttpError(400, "a glossary needs source_lang; give it", "source_lang");
  std::vector<content::Term> terms;
  if (const std::optional<Field> own = fields.take("terms")) {
    const Body in_form(own->is_text() ? own->text() : "{}");
    for (auto& [source, target] : (own->is_text() ? in_form.root("terms") : *own).texts_by_key())
      terms.push_back({std::move(source), std::move(target)});
  }
  if (ids.empty() && terms.empty()) return nullptr;
  return call.state.glossaries.compile(call.client.owner, ids, glossary_pair(pair), std::move(terms));
}

}  // namespace

const Translator& DeeplCall::translator() const {
  if (model->translator) return *model->translator;
  reject(
      "{} is not trained to translate, and has no chat template; use the routes under /v1, or start the server with "
      "--translation-template",
      model->name);
}

std::unique_ptr<Body> read_body(const DeeplCall& call) {
  if (call.content_type.starts_with("multipart/")) {
    throw HttpError(415, "the body must be JSON or a URL-encoded form; send it as one of those");
  }
  // `curl -d` calls anything a form.
  const size_t start = call.body.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  const bool is_json =
      start != std::string_view::npos && (call.content_type.starts_with("application/json") || call.body[start] == '{');
  auto body = is_json ? std::make_unique<Body>(call.body) : std::make_unique<Body>();
  if (!is_json) body->add_form(call.body);
  body->add_form(call.query);
  return body;
}

TranslateOptions read_options(const DeeplCall& call, Fields& fields) {
  const Field target = fields.require("target_lang");
  if (target.text().empty()) target.refuse("is empty; /v2/languages lists the codes");
  const std::optional<Field> source = fields.take("source_lang");
  TranslateOptions options = call.model->search;
  options.pair = resolve_languages(call.translator().translation(), {source ? source->text() : "", target.text()});
  options.formality = read_formality(fields, call.translator(), options.pair);
  options.glossary = read_glossary(call, fields, options.pair);
  for (const std::string_view key : {"custom_instructions", "style_id", "translation_memory_id"})
    fields.only_neutral(key, {"", "[]"});
  fields.ignore({"auth_key", "enable_beta_languages", "model_type", "translation_memory_threshold"});
  return options;
}

void read_text_options(Fields& fields, TranslateOptions& options) {
  using content::TagHandling;
  if (const auto handling = fields.take("tag_handling"); handling && !handling->text().empty()) {
    if (!is_one_of(handling->text(), " html xml ")) handling->refuse("must be html or xml");
    options.tags.handling = handling->text() == "html" ? TagHandling::html : TagHandling::xml;
  }
  options.tags.detects_outline = read_switch(fields, "outline_detection", true);
  options.tags.ignored = read_names(fields, "ignore_tags", kMostTagNames);
  options.tags.splitting = read_names(fields, "splitting_tags", kMostTagNames);
  options.tags.non_splitting = read_names(fields, "non_splitting_tags", kMostTagNames);
  const std::optional<Field> splitting = fields.take("split_sentences");
  options.splitting = splitting                                    ? read_splitting(*splitting)
                      : options.tags.handling == TagHandling::html ? Splitting::paragraphs
                                                                   : Splitting::sentences;
  options.preserves_formatting = read_switch(fields, "preserve_formatting", false);
  options.lists_sentences = read_switch(fields, "show_sentences", false);
  if (const auto context = fields.take("context")) options.context = context->text();
  if (const auto count = fields.take("alternatives")) {
    const std::string word = count->word();
    if (std::from_chars(word.data(), word.data() + word.size(), options.alternatives).ptr != word.data() + word.size())
      count->refuse("must be a whole number");
  }
  fields.ignore({"tag_handling_version", "show_billed_characters"});
}

LanguagePair glossary_pair(const LanguagePair& pair) {
  const LanguagePair own = pair.canonical();
  return {std::string(without_region(own.from)), std::string(without_region(own.to))};
}

std::string source_code(const std::string& code) { return upper_case(std::string(without_region(code))); }

}  // namespace octavo::serve
