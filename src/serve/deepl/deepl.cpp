#include "serve/deepl/deepl.h"

#include <utility>

#include "core/log.h"
#include "serve/errors.h"
#include "serve/http/exchange.h"
#include "serve/json_text.h"
#include "serve/metrics.h"
#include "text/characters.h"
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

/// DeepL's clients refuse these two as targets unless they have a region.
std::string target_code(const std::string& code) {
  if (code == "en") return "EN-US";
  return code == "pt" ? "PT-PT" : upper_case(code);
}

class TranslationAnswer : public Answer {
 public:
  TranslationAnswer(const Translator& translator, const std::string& source, Client client, Metrics& metrics)
      : translator_(translator),
        source_(upper_case(source.substr(0, source.find('-')))),
        client_(std::move(client)),
        metrics_(metrics) {}

  void add_text(TranslationPlan plan, int64_t characters) {
    for (size_t piece = 0; piece < plan.pieces.size(); ++piece) places_.emplace_back(texts_.size(), piece);
    texts_.push_back({std::move(plan), characters});
  }

  bool add(Exchange& /*exchange*/, size_t index, Update update) override {
    const auto [text, piece] = places_.at(index);
    if (translator_.absorb(texts_[text].plan, piece, update)) {
      retry_ = texts_[text].plan.pieces[piece].request;
      ++metrics_.translation_retries;
    }
    return update.finish != Finish::not_yet;
  }

  std::optional<Request> take_retry() override { return std::exchange(retry_, {}); }

  void finish(Exchange& exchange) override {
    std::string items;
    int64_t all_characters = 0;
    std::vector<int64_t> failed;
    Translated faults;
    for (size_t index = 0; index < texts_.size(); ++index) {
      const auto& [plan, characters] = texts_[index];
      const Translated result = Translator::assemble(plan);
      if (result.failed()) failed.push_back(static_cast<int64_t>(index) + 1);
      faults.unended += result.unended;
      faults.omitted += result.omitted;
      add_item(items, fmt::format(R"({{"detected_source_language":{},"text":{},"billed_characters":{}}})",
                                  json_string(source_), json_string(result.text), characters));
      all_characters += characters;
    }
    if (!failed.empty()) refuse(failed, faults);
    metrics_.translated_characters[client_.key_name] += all_characters;
    exchange.reply(fmt::format(R"({{"translations":[{}]}})", items));
  }

 private:
  struct Text {
    TranslationPlan plan;
    int64_t characters = 0;
  };

  /// DeepL's clients show no extra key of an answer, and repeat a request after a 429 or a 5xx.
  [[noreturn]] void refuse(std::span<const int64_t> failed, const Translated& faults) const {
    metrics_.translation_failures += faults.unended + faults.omitted;
    const std::string message =
        fmt::format("the translation of {} {} of {} failed, in a second search too: {}",
                    failed.size() > 1 ? "texts" : "text", list_numbers(failed), texts_.size(), faults.why_failed());
    warn("for {}, {}", client_.name(), message);
    throw HttpError(422, message + "; reword what failed, or leave it out");
  }

  const Translator& translator_;
  std::string source_;
  Client client_;
  Metrics& metrics_;
  std::vector<Text> texts_;
  std::vector<std::pair<size_t, size_t>> places_;  ///< each request's text, and its piece of that
  std::optional<Request> retry_;
};

}  // namespace

Work prepare_translation(const ServedModel& model, const TranslationRequest& request, const Client& client,
                         Metrics& metrics) {
  const Translator& translator = translator_of(model);
  TranslateOptions options = model.search;
  options.pair = translator.translation().resolve(request.asked);
  options.splitting = request.splitting;
  const auto answer = std::make_shared<TranslationAnswer>(translator, options.pair.from, client, metrics);
  Work work{.answer = answer, .sender = client.sender()};
  for (const std::string& text : request.texts) {
    TranslationPlan plan = translator.plan(text, options);
    for (const TranslationPiece& piece : plan.pieces) work.requests.push_back(piece.request);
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

std::string translation_usage(const ServedModel& model, const Client& client, const Metrics& metrics) {
  translator_of(model);
  const auto own = metrics.translated_characters.find(client.key_name);
  return fmt::format(R"({{"character_count":{},"character_limit":{}}})",
                     own == metrics.translated_characters.end() ? 0 : own->second, kNoLimit);
}

}  // namespace octavo::serve
