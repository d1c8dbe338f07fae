#pragma once

// What the engine is asked, and what it answers. Both are in token ids.

#include <cstdint>
#include <vector>

#include "ops/sample.h"

namespace octavo {

constexpr int64_t kMostBeams = 16;
constexpr int64_t kMostAlternatives = 20;
constexpr double kHighestTemperature = 1e6;
constexpr double kMostPenalty = 1e3;
constexpr double kMostLengthPenalty = 10;

/// The penalties apply first, and then the rest in this order.
struct Sampling {
  double temperature = 0;  ///< 0 is greedy
  int64_t top_k = 0;       ///< 0 for no limit
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;  ///< transformers': on the tokens of the prompt and the output
  double presence_penalty = 0;    ///< OpenAI's: on the tokens of the output
  double frequency_penalty = 0;
  uint64_t seed = 0;

  bool has_penalties() const { return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0; }
};

/// Who asks. A server's clients take turns, and so do a client's users and a user's calls. Requests with equal senders
/// start in order.
struct Sender {
  uint64_t client = 0;
  uint64_t user = 0;
  uint64_t call = 0;
  uint64_t cache_scope = 0;  ///< prefixes are shared only within one
};

struct Request {
  std::vector<int32_t> prompt;
  int64_t max_tokens = 0;           ///< may be 0 with `score_prompt`
  std::vector<int32_t> end_tokens;  ///< with none, it runs to `max_tokens`
  Sampling sampling;
  int64_t beams = 1;          ///< more than one needs greedy sampling with no penalties and no alternatives
  double length_penalty = 1;  ///< a beam's score is its log-probability over its length to this power
  int64_t alternatives = 0;   ///< how many of the likeliest tokens to report at each place
  bool score_prompt = false;
  bool suppresses = false;  ///< the engine's SuppressedTokens
  Sender sender;
};

struct Token : Choice {
  std::vector<Choice> alternatives;  ///< the likeliest first
};

enum class Finish : uint8_t {
  not_yet,
  end_token,   ///< which is the last of the tokens
  length,      ///< `max_tokens` were made
  not_finite,  ///< the model gave NaN or infinity
};

using RequestId = uint64_t;

/// What is new of one request. Beam search has only one, when it is finished.
struct Update {
  RequestId id = 0;
  std::vector<Token> prompt_tokens;  ///< with `score_prompt`: from the second on, and all before any of `tokens`
  std::vector<Token> tokens;
  Finish finish = Finish::not_yet;
  int64_t cached_tokens = 0;  ///< of the prompt, which an earlier request had computed

  /// Adds a later update of the same request.
  void append(Update later);
};

/// How many of a list's first ids are never chosen.
struct SuppressedCounts {
  int32_t always = 0;
  int32_t at_first = 0;  ///< as the output's first token; no fewer
};

/// An engine keeps one such list on its device, for the requests that ask for it.
struct SuppressedTokens {
  std::vector<int32_t> ids;  ///< distinct, within the vocabulary, and not all of it
  int32_t always = 0;

  SuppressedCounts counts() const { return {always, static_cast<int32_t>(ids.size())}; }
};

/// What an engine can take.
struct RequestLimits {
  int64_t vocabulary = 0;
  int64_t context = 0;  ///< of a prompt and its output together
  int64_t cache_pages = 0;
  int64_t sequences = 0;
  SuppressedCounts suppressed;

  /// The largest `max_tokens` after such a prompt. Not positive if there is no room.
  int64_t room_after(int64_t prompt_tokens, int64_t beams = 1) const;
  /// Throws an InputError that names the field, and no flag.
  void check(const Request& request) const;
};

}  // namespace octavo
