#include "serve/deepl/deepl_request.h"
#include "serve/deepl/plan_answer.h"
#include "serve/errors.h"
#include "serve/http/exchange.h"
#include "serve/http/multipart.h"
#include "serve/json_text.h"
#include "serve/metrics.h"
#include "text/characters.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"
#include "translate/engine/documents.h"

namespace octavo::serve {
namespace {

/// The client has its answer at the start, and the engine goes on without it.
class DocumentAnswer : public PlanAnswer {
 public:
  DocumentAnswer(const DeeplCall& call, int64_t characters)
      : PlanAnswer(call),
        store_(call.state.documents),
        job_(store_.begin(client_.owner, characters)),
        characters_(characters) {}

  void start(Exchange& exchange) override {
    exchange.reply(fmt::format(R"({{"document_id":"{}","document_key":"{}"}})", job_->handle().id, job_->handle().key));
  }

  void finish(Exchange& /*exchange*/) override {
    metrics_.translated_characters[client_.key_name] += characters_;
    store_.finish(std::move(job_), [plan = std::make_shared<TranslationPlan>(std::move(plans_.front()))] {
      Translated result = plan->assemble();
      if (result.failed())
        reject("{}, in a second search too: {}. `octavo translate --document` writes such a document all the same",
               result.why_failed(), result.list_failed());
      return std::move(result.text);
    });
  }

 private:
  DocumentStore& store_;
  std::shared_ptr<DocumentStore::Job> job_;
  int64_t characters_;
};

DocumentStore::Handle handle_of(const DeeplCall& call) {
  const std::unique_ptr<Body> body = read_body(call);
  return {call.client.owner, call.id, body->fields().require("document_key").text()};
}

}  // namespace

Work prepare_document(const DeeplCall& call) {
  Body body;
  std::optional<FormPart> file;
  for (FormPart& part : read_multipart(call.content_type, call.body)) {
    if (part.name == "file" && file) reject("the form has two files; send one at a time");
    if (part.name == "file") {
      file = std::move(part);
    } else {
      body.add(part.name, replace_invalid_utf8(part.content));
    }
  }
  if (!file) throw HttpError(400, "file is missing", "file");
  body.add_form(call.query);
  Fields fields = body.fields();
  const TranslateOptions options = read_options(call, fields);
  const std::optional<Field> named = fields.take("filename");
  const std::optional<Field> encoding = fields.take("encoding");
  const std::filesystem::path name =
      std::filesystem::path(named ? named->text() : file->filename.value_or("the file")).filename();
  if (const auto format = fields.take("output_format");
      format && !have_one_format(name.string(), "a." + format->text()))
    format->refuse("must be the document's own; leave it out, or give the result the document's suffix");
  fields.refuse_rest();
  call.translator().check(options);

  TranslationPlan plan = call.translator().plan(
      read_document(name.string(), std::string(file->content), {options.pair.to, encoding ? encoding->text() : ""}),
      options);
  int64_t characters = 0;
  for (const TranslationPlan::Sentence& sentence : plan.sentences)
    characters += jinja::count_characters(sentence.segment.text());
  const auto answer = std::make_shared<DocumentAnswer>(call, characters);
  Work work{.answer = answer, .sender = call.client.sender(), .model = call.model};
  answer->add_plan(std::move(plan), work);
  return work;
}

Reply document_status(const DeeplCall& call) {
  const DocumentStore::Status status = call.state.documents.status(handle_of(call));
  const std::string more = status.state == "done"    ? fmt::format(R"(,"billed_characters":{})", status.characters)
                           : status.state == "error" ? R"(,"error_message":)" + json_string(status.error)
                                                     : "";
  return {fmt::format(R"({{"document_id":{},"status":"{}"{}}})", json_string(call.id), status.state, more)};
}

Reply document_result(const DeeplCall& call) {
  return {call.state.documents.take(handle_of(call)), 200, "application/octet-stream"};
}

}  // namespace octavo::serve
