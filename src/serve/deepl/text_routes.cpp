#include "core/log.h"
#include "serve/deepl/deepl_request.h"
#include "serve/deepl/plan_answer.h"
#include "serve/errors.h"
#include "serve/http/exchange.h"
#include "serve/json_text.h"
#include "serve/limits.h"
#include "serve/metrics.h"
#include "text/jinja/strings.h"

namespace octavo::serve {
namespace {

/// What DeepL reports for an account with no limit.
constexpr int64_t kNoLimit = 1'000'000'000'000;

std::string json_strings(std::span<const std::string> texts) {
  std::string items;
  for (const std::string& text : texts) add_item(items, json_string(text));
  return '[' + items + ']';
}

/// Beyond DeepL's keys.
std::string further_keys(const TranslationPlan& plan, const Translated& result) {
  std::string keys = plan.alternatives > 0 ? R"(,"alternatives":)" + json_strings(result.alternatives) : "";
  if (!plan.lists_sentences) return keys;
  std::string items;
  for (const auto& [source, text, confidence, is_from_memory, alternatives] : result.sentences) {
    add_item(items, fmt::format(R"({{"source":{},"text":{},"confidence":{:.4f},"from_memory":{},"alternatives":{}}})",
                                json_string(source), json_string(text), confidence, is_from_memory,
                                json_strings(alternatives)));
  }
  return fmt::format(R"({},"sentences":[{}])", keys, items);
}

class TextAnswer : public PlanAnswer {
 public:
  using PlanAnswer::PlanAnswer;

  void count_text(std::string_view text) { characters_.push_back(jinja::count_characters(text)); }

  void finish(Exchange& exchange) override {
    std::string items;
    int64_t all_characters = 0;
    std::vector<int64_t> failed;
    Translated faults;
    for (size_t index = 0; index < plans_.size(); ++index) {
      const Translated result = plans_[index].assemble();
      if (result.failed()) failed.push_back(static_cast<int64_t>(index) + 1);
      faults.unended += result.unended;
      faults.omitted += result.omitted;
      add_item(items, fmt::format(R"({{"detected_source_language":{},"text":{},"billed_characters":{}{}}})",
                                  json_string(source_code(result.from)), json_string(result.text), characters_[index],
                                  further_keys(plans_[index], result)));
      all_characters += characters_[index];
    }
    if (!failed.empty()) refuse(failed, faults);
    metrics_.translated_characters[client_.key_name] += all_characters;
    exchange.reply(fmt::format(R"({{"translations":[{}]}})", items));
  }

 private:
  /// DeepL's clients show no extra key of an answer, and repeat a request after a 429 or a 5xx.
  [[noreturn]] void refuse(std::span<const int64_t> failed, const Translated& faults) const {
    metrics_.translation_failures += faults.unended + faults.omitted;
    const std::string message =
        fmt::format("the translation of {} {} of {} failed, in a second search too: {}",
                    failed.size() > 1 ? "texts" : "text", list_numbers(failed), plans_.size(), faults.why_failed());
    warn("for {}, {}", client_.name(), message);
    throw HttpError(422, message + "; reword what failed, or leave it out");
  }

  std::vector<int64_t> characters_;
};

}  // namespace

Work prepare_translation(const DeeplCall& call) {
  const std::unique_ptr<Body> body = read_body(call);
  Fields fields = body->fields();
  const Field listed = fields.require("text");
  const std::vector<Field> texts = listed.items(kMostChoices);
  if (texts.empty()) listed.refuse("is empty; give at least one");
  TranslateOptions options = read_options(call, fields);
  read_text_options(fields, options);
  fields.refuse_rest();
  call.translator().check(options);

  const auto answer = std::make_shared<TextAnswer>(call);
  Work work{.answer = answer, .sender = call.client.sender(), .model = call.model};
  int64_t tokens = 0;
  for (const Field& text : texts) {
    answer->count_text(text.text());
    try {
      TranslationPlan plan = call.translator().plan(text.text(), options);
      for (const TranslationPiece& piece : plan.pieces) tokens += std::ssize(piece.request.prompt);
      answer->add_plan(std::move(plan), work);
    } catch (const InputError& error) {
      text.refuse(fmt::format("cannot be translated: {}", error.what()));
    }
    if (tokens > kMostTokens)
      listed.refuse(fmt::format("makes prompts of over {} tokens; send less at once", format_count(kMostTokens)));
  }
  return work;
}

std::string translation_usage(const DeeplCall& call) {
  call.translator();
  const auto own = call.metrics.translated_characters.find(call.client.key_name);
  return fmt::format(R"({{"character_count":{},"character_limit":{}}})",
                     own == call.metrics.translated_characters.end() ? 0 : own->second, kNoLimit);
}

}  // namespace octavo::serve
