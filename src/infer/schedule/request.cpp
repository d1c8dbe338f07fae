#include "infer/schedule/request.h"

#include <algorithm>
#include <atomic>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "ops/paged.h"
#include "text/grammar/grammar.h"

namespace octavo {
namespace {

void check_beams(const Request& request, int64_t most) {
  require_within("beams", static_cast<double>(request.beams), 1, static_cast<double>(most));
  require_within("length_penalty", request.length_penalty, -kMostLengthPenalty, kMostLengthPenalty);
  const bool plain = request.sampling.temperature == 0 && !request.sampling.has_penalties() &&
                     request.alternatives == 0 && !request.score_prompt;
  if (request.beams > 1 && !plain) {
    reject(
        "beam search takes no temperature, penalties, alternatives or prompt scores; leave those out, or use one beam");
  }
}

void check_steering(const Request& request, int64_t vocabulary) {
  require_within("the number of ids in logit_bias", static_cast<double>(request.biases.size()), 0, kMostBiases);
  std::set<int32_t> ids;
  for (const auto& [id, value] : request.biases) {
    require_within("an id in logit_bias", id, 0, static_cast<double>(vocabulary - 1));
    require_within("a value in logit_bias", value, -kLargestBias, kLargestBias);
    if (!ids.insert(id).second) reject("logit_bias has the id {} twice", id);
  }
  if (request.min_tokens != 0) {
    require_within("min_tokens", static_cast<double>(request.min_tokens), 0, static_cast<double>(request.max_tokens));
    require_within("the number of end tokens", static_cast<double>(request.end_tokens.size()), 0, kMostEndTokens);
  }
  if (request.beams > 1 && (request.grammar || request.min_tokens > 0 || !request.biases.empty())) {
    reject(
        "beam search takes no format, strict or required tools, logit_bias or min_tokens; leave those out, or use one "
        "beam");
  }
  const bool can_end = std::ranges::any_of(request.end_tokens, [&](int32_t id) { return id < vocabulary; });
  if (request.grammar && !request.grammar->spec().is_open && !can_end)
    reject("a format needs an end token, and the model has none; give its config an eos_token_id");
}

}  // namespace

void check_finish(Finish finish) {
  if (finish == Finish::not_finite) {
    fail("the model's output is not finite; its weights are damaged, or its training diverged");
  }
  if (finish == Finish::dead_end) reject("the model has no token with which the output could keep to its format");
}

void RequestLimits::compile_grammar(const Request& request) const {
  if (request.grammar) request.grammar->compile(*grammars);
}

void require_within(std::string_view name, double value, double lowest, double highest) {
  if (value >= lowest && value <= highest) return;
  reject("{} is {}, and must be from {} to {}", name, value, lowest, highest);
}

RequestId new_request_id() {
  static std::atomic<RequestId> last = 0;
  return ++last;
}

void Update::append(Update later) {
  std::ranges::move(later.prompt_tokens, std::back_inserter(prompt_tokens));
  std::ranges::move(later.tokens, std::back_inserter(tokens));
  id = later.id;
  finish = later.finish;
  cached_tokens = later.cached_tokens;
}

int64_t RequestLimits::all_pages() const {
  return groups.full > 0 ? frames() / groups.full : std::max(8 * frames(), pages_for(context));
}

int64_t RequestLimits::longest_chunk() const {
  return groups.windowed > 0 ? std::clamp<int64_t>(cache_pages / 4, 1, 512) * kPageSize : INT64_MAX;
}

int64_t RequestLimits::most_pages(int64_t beams) const {
  if (groups.windowed == 0) return cache_pages;
  const int64_t left = frames() - groups.windowed * (beams * groups.window_pages() + pages_for(longest_chunk()));
  if (left < 0) return cache_pages;
  return groups.full > 0 ? std::max(cache_pages, left / groups.full) : all_pages();
}

int64_t RequestLimits::room_after(int64_t prompt_tokens, int64_t beams) const {
  const int64_t shared = prompt_tokens / kPageSize;
  const int64_t cached = (shared + (most_pages(beams) - shared) / std::max<int64_t>(beams, 1)) * kPageSize;
  return std::min(context, cached) - prompt_tokens;
}

void RequestLimits::check(const Request& request) const {
  const int64_t length = std::ssize(request.prompt);
  if (length == 0) reject("the prompt is empty; give it some text");
  for (const auto* ids : {&request.prompt, &request.end_tokens}) {
    // An end token that the model cannot make does no harm, and some published configs have one.
    const int64_t limit = ids == &request.prompt ? vocabulary : INT32_MAX;
    const auto bad = std::ranges::find_if(*ids, [&](int32_t id) { return id < 0 || id >= limit; });
    if (bad != ids->end()) reject("the token id {} is not among the model's, 0 to {}", *bad, vocabulary - 1);
  }
  for (const SamplingOption& option : kSamplingOptions)
    require_within(option.name, option.in(request.sampling), option.lowest, option.highest);
  check_beams(request, std::min({kMostBeams, sequences, vocabulary}));
  require_within("the number of alternatives", static_cast<double>(request.alternatives), 0,
                 static_cast<double>(std::min(kMostAlternatives, vocabulary)));
  if (request.max_tokens < (request.score_prompt ? 0 : 1)) {
    reject("max_tokens is {}, and must be at least 1", request.max_tokens);
  }
  check_steering(request, vocabulary);

  const int64_t room = room_after(length, request.beams);
  if (request.max_tokens <= room) return;
  if (room < room_after(length) && length + request.max_tokens <= context) {
    reject("the cache has no room for {} of {} tokens; enlarge it, or use fewer beams",
           format_count(request.beams, "beam"), format_count(length + request.max_tokens));
  }
  if (room < 1) {
    reject("the prompt has {} tokens, which leaves no room in the context of {}; shorten it", format_count(length),
           format_count(length + room));
  }
  reject("the prompt has {} tokens, so the context of {} leaves room for {} more, and not {}; lower max_tokens",
         format_count(length), format_count(length + room), format_count(room), format_count(request.max_tokens));
}

}  // namespace octavo
