#include "serve/openai/format_fields.h"

namespace octavo::serve {
namespace {

using FormatKind = OutputFormat::Kind;

/// A name and a description are for people, and every schema is strict.
OutputFormat read_named_schema(Fields& fields, std::string_view written) {
  fields.require("schema").object_json();
  fields.ignore({"name", "description", "strict"});
  fields.refuse_rest();
  return {FormatKind::json_schema, std::string(json_member(written, "schema"))};
}

OutputFormat read_openai_format(const Field& field, std::string_view written, ToolForm form) {
  Fields fields(field);
  const Field type = fields.require("type");
  OutputFormat format;
  if (type.text() == "json_schema") {
    if (form == ToolForm::flat) return read_named_schema(fields, written);
    Fields inner(fields.require("json_schema"));
    format = read_named_schema(inner, json_member(written, "json_schema"));
  } else if (type.text() == "json_object") {
    format.kind = FormatKind::json_object;
  } else if (type.text() != "text") {
    type.refuse("must be text, json_object or json_schema");
  }
  fields.refuse_rest();
  return format;
}

class FormatChoice {
 public:
  void offer(const Field& field, OutputFormat format) {
    if (!format) return;
    if (chosen_) field.refuse("is a second format of the output; give only one");
    chosen_ = std::move(format);
  }

  /// vLLM has had the same three under two sets of names.
  void offer_each(Fields& fields, std::string_view written, const std::array<std::string_view, 3>& names) {
    const auto [json, regex, choice] = names;
    if (const auto schema = fields.take(json)) {
      offer(*schema,
            {FormatKind::json_schema, schema->is_text() ? schema->text() : std::string(json_member(written, json))});
    }
    if (const auto pattern = fields.take(regex)) offer(*pattern, {FormatKind::regex, pattern->text()});
    if (const auto list = fields.take(choice)) {
      OutputFormat format{FormatKind::choice};
      for (const Field& item : list->list(kMostFormatChoices)) format.choices.push_back(item.text());
      offer(*list, std::move(format));
    }
  }

  OutputFormat take() { return std::move(chosen_); }

 private:
  OutputFormat chosen_;
};

}  // namespace

OutputFormat read_format(Fields& fields, std::string_view body, const std::optional<Field>& format,
                         std::string_view written, ToolForm form) {
  FormatChoice choice;
  if (format) choice.offer(*format, read_openai_format(*format, written, form));
  choice.offer_each(fields, body, {"guided_json", "guided_regex", "guided_choice"});
  if (const std::optional<Field> field = fields.take("structured_outputs")) {
    Fields outputs(*field);
    choice.offer_each(outputs, json_member(body, "structured_outputs"), {"json", "regex", "choice"});
    if (outputs.flag("json_object")) choice.offer(*field, {FormatKind::json_object});
    outputs.refuse_rest();
  }
  return choice.take();
}

}  // namespace octavo::serve
