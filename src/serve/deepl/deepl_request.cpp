#include "serve/deepl/deepl.h"
#include "serve/errors.h"
#include "serve/fields.h"
#include "serve/limits.h"

namespace octavo::serve {
namespace {

std::unique_ptr<Body> read_body(const DeeplInput& input) {
  if (input.content_type.starts_with("multipart/")) {
    throw HttpError(415, "the body must be JSON or a URL-encoded form; send it as one of those");
  }
  // `curl -d` calls anything a form.
  const size_t start = input.body.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  const bool is_json = start != std::string_view::npos &&
                       (input.content_type.starts_with("application/json") || input.body[start] == '{');
  auto body = is_json ? std::make_unique<Body>(input.body) : std::make_unique<Body>();
  if (!is_json) body->add_form(input.body);
  body->add_form(input.query);
  return body;
}

Splitting read_splitting(const Field& field) {
  const std::string word = field.word();
  if (word == "0" || word == "false") return Splitting::none;
  if (word == "1" || word == "true") return Splitting::sentences;
  if (word == "nonewlines") return Splitting::paragraphs;
  field.refuse("must be 0, 1 or nonewlines");
}

void refuse_features(Fields& fields) {
  // The protocol lets the two preferences fall back to the default.
  fields.only_neutral("formality", {"default", "prefer_more", "prefer_less"});
  fields.only_neutral("preserve_formatting", {"0", "false"});
  for (const std::string_view key :
       {"context", "custom_instructions", "glossary_id", "glossary_ids", "style_id", "translation_memory_id",
        "tag_handling", "ignore_tags", "non_splitting_tags", "splitting_tags"}) {
    fields.only_neutral(key, {"", "[]"});
  }
  fields.ignore({"outline_detection", "tag_handling_version", "translation_memory_threshold"});  // need one of those
  fields.ignore({"auth_key", "enable_beta_languages", "model_type", "show_billed_characters"});
  fields.refuse_rest();
}

}  // namespace

TranslationRequest read_translation(const DeeplInput& input) {
  const std::unique_ptr<Body> body = read_body(input);
  Fields fields = body->fields();
  TranslationRequest request;
  const Field texts = fields.require("text");
  for (const Field& text : texts.items(kMostChoices)) request.texts.push_back(text.text());
  if (request.texts.empty()) texts.refuse("is empty; give at least one");
  const Field target = fields.require("target_lang");
  request.asked.to = target.text();
  if (request.asked.to.empty()) target.refuse("is empty; /v2/languages lists the codes");
  if (const auto source = fields.take("source_lang")) request.asked.from = source->text();
  if (const auto splitting = fields.take("split_sentences")) request.splitting = read_splitting(*splitting);
  refuse_features(fields);
  return request;
}

bool asks_for_targets(const DeeplInput& input) {
  const std::unique_ptr<Body> body = read_body(input);
  Fields fields = body->fields();
  const std::optional<Field> type = fields.take("type");
  if (type && type->text() != "source" && type->text() != "target") type->refuse("must be source or target");
  fields.ignore({"auth_key"});
  fields.refuse_rest();
  return type && type->text() == "target";
}

}  // namespace octavo::serve
