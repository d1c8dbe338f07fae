#include "serve/metrics.h"

#include <fmt/core.h>

#include <algorithm>

namespace octavo::serve {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP octavo_{0} {1}\n# TYPE octavo_{0} {2}\n", name, help, type);
}

std::string scalar(std::string_view name, int64_t value, std::string_view help) {
  return heading(name, name.ends_with("_total") ? "counter" : "gauge", help) +
         fmt::format("octavo_{} {}\n", name, value);
}

}  // namespace

void Histogram::add(std::chrono::duration<double> time) {
  ++counts_.at(std::ranges::lower_bound(kBounds, time.count()) - kBounds.begin());
  sum_ += time.count();
}

std::string Histogram::text(std::string_view name, std::string_view help) const {
  std::string text = heading(name, "histogram", help);
  int64_t count = 0;
  for (size_t index = 0; index < counts_.size(); ++index) {
    count += counts_.at(index);
    const std::string bound = index < kBounds.size() ? fmt::format("{}", kBounds.at(index)) : "+Inf";
    text += fmt::format("octavo_{}_bucket{{le=\"{}\"}} {}\n", name, bound, count);
  }
  return text + fmt::format("octavo_{0}_sum {1}\noctavo_{0}_count {2}\n", name, sum_, count);
}

std::string Metrics::text(const EngineLoad& load) const {
  std::string text = heading("http_requests_total", "counter", "Requests that are over; 499 is a client that left.");
  for (const auto& [labels, count] : requests) {
    text += fmt::format("octavo_http_requests_total{{route=\"{}\",status=\"{}\"}} {}\n", labels.first, labels.second,
                        count);
  }
  text += scalar("prompt_tokens_total", load.prompt_tokens, "Tokens of prompts, cached ones included.");
  text += scalar("cached_tokens_total", load.cached_tokens, "Tokens of prompts that were found in the cache.");
  text += scalar("output_tokens_total", load.output_tokens, "Tokens that the model made.");
  int64_t characters = 0;
  for (const auto& [name, count] : translated_characters) characters += count;
  text += scalar("translated_characters_total", characters, "Characters of the texts that were translated.");
  text += scalar("translation_retries_total", translation_retries, "Sentences that were searched a second time.");
  text += scalar("translation_failures_total", translation_failures, "Sentences that failed in that search too.");
  text += scalar("steps_total", load.steps, "Forward passes.");
  text += scalar("preemptions_total", load.preemptions, "Times that a request gave up its pages to others.");
  text += scalar("proposed_tokens_total", load.proposed_tokens, "Draft tokens that were proposed.");
  text += scalar("accepted_tokens_total", load.accepted_tokens, "Draft tokens that were accepted.");
  text += scalar("requests_waiting", load.waiting, "Choices and sentences in the queue.");
  text += scalar("requests_running", load.running, "Choices and sentences in the batch.");
  text += scalar("cache_pages", load.pages, "Pages of the key-value cache.");
  text += scalar("cache_pages_used", load.used_pages, "Pages that requests hold.");
  text += first_token.text("time_to_first_token_seconds", "From a request's arrival to its first token.");
  text += between_tokens.text("time_between_tokens_seconds", "From one token of a request to the next.");
  return text;
}

}  // namespace octavo::serve
