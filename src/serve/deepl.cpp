#include "serve/deepl.h"

#include <algorithm>

#include "core/error.h"
#include "serve/exchange.h"
#include "serve/json_text.h"
#include "serve/metrics.h"
#include "text/jinja/strings.h"

namespace octavo::serve {
namespace {

/// What DeepL reports for an account with no limit.
constexpr int64_t kNoLimit = 1'000'000'000'000;

const Translator& translator_of(const ServedModel& model) {
  if (model.translator) return *model.translator;
  reject(
      "{} is not trained to translate; use the routes under /v1, or train it with `octavo train --source F --target F`",
      model.name);
}

std::string upper_case(std::string code) {
  std::ranges::transform(code, code.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return code;
}

/// DeepL's clients refuse these two as targets unless they have a region.
std::string target_code(const std::string& code) {
  if (code == "en") return "EN-US";
  return code == "pt" ? "PT-PT" : upper_case(code);
}

class TranslationAnswer : public Answer {
 public:
  TranslationAnswer(const Translator& translator, const std::string& source, Metrics& metrics)
      : translator_(translator), source_(upper_case(source.substr(0, source.find('-')))), metrics_(metrics) {}

  void add_text(TranslationPlan plan, int64_t characters) {
    outputs_.resize(outputs_.size() + plan.requests.size());
    texts_.push_back({std::move(plan), characters});
  }

  bool add(Exchange& /*exchange*/, size_t index, Update update) override {
    outputs_.at(index).append(std::move(update));
    return outputs_[index].finish != Finish::not_yet;
  }

  void finish(Exchange& exchange) override {
    std::string items;
    std::span<const Update> rest = outputs_;
    for (const auto& [plan, characters] : texts_) {
      const Translated result = translator_.assemble(plan, rest.first(plan.requests.size()));
      rest = rest.subspan(plan.requests.size());
      add_item(items, fmt::format(R"({{"detected_source_language":{},"text":{},"billed_characters":{}{}}})",
                                  json_string(source_), json_string(result.text), characters,
                                  result.unended + result.omitted > 0 ? R"(,"truncated":true)" : ""));
      metrics_.translated_characters += characters;
    }
    exchange.reply(fmt::format(R"({{"translations":[{}]}})", items));
  }

 private:
  struct Text {
    TranslationPlan plan;
    int64_t characters = 0;
  };

  const Translator& translator_;
  std::string source_;
  Metrics& metrics_;
  std::vector<Text> texts_;
  std::vector<Update> outputs_;
};

}  // namespace

Work prepare_translation(const ServedModel& model, const TranslationRequest& request, Metrics& metrics) {
  const Translator& translator = translator_of(model);
  TranslateOptions options = model.search;
  options.pair = translator.resolve(request.asked.from, request.asked.to);
  options.splitting = request.splitting;
  const auto answer = std::make_shared<TranslationAnswer>(translator, options.pair.from, metrics);
  Work work{.answer = answer};
  for (const std::string& text : request.texts) {
    TranslationPlan plan = translator.plan(text, options);
    std::ranges::move(plan.requests, std::back_inserter(work.requests));
    answer->add_text(std::move(plan), jinja::count_characters(text));
  }
  return work;
}

std::string language_list(const ServedModel& model, bool targets) {
  const Translation& translation = translator_of(model).translation();
  std::map<std::string, std::string> names;
  for (const LanguagePair& pair : translation.pairs) {
    names[targets ? target_code(pair.to) : upper_case(pair.from)] = translation.name_of(targets ? pair.to : pair.from);
  }
  std::string items;
  for (const auto& [code, name] : names) {
    add_item(items, fmt::format(R"({{"language":{},"name":{}{}}})", json_string(code), json_string(name),
                                targets ? R"(,"supports_formality":false)" : ""));
  }
  return '[' + items + ']';
}

std::string translation_usage(const ServedModel& model, const Metrics& metrics) {
  translator_of(model);
  return fmt::format(R"({{"character_count":{},"character_limit":{}}})", metrics.translated_characters, kNoLimit);
}

}  // namespace octavo::serve
