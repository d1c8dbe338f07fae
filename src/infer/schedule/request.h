#pragma once

// What the engine is asked, and what it answers. Both are in token ids.

#include <cstdint>
#include <memory>
#include <vector>

#include "infer/schedule/cache_groups.h"
#include "ops/sample.h"

namespace octavo {

class Grammar;
class GrammarCompiler;

constexpr int64_t kMostBeams = 16;
constexpr int64_t kMostAlternatives = 20;
constexpr double kMostLengthPenalty = 10;
constexpr int64_t kMostBiases = 300;
constexpr double kLargestBias = 100;
/// Of those that `min_tokens` holds off.
constexpr int64_t kMostEndTokens = 300;

/// Who asks. A server's clients take turns, and so do a client's users and a user's calls. Requests with equal senders
/// start in order.
struct Sender {
  uint64_t client = 0;
  uint64_t user = 0;
  uint64_t call = 0;
  uint64_t cache_scope = 0;  ///< prefixes are shared only within one
};

/// One of the adapters that an engine holds.
struct AdapterChoice {
  int32_t slot = -1;  ///< −1 for the base alone
  int32_t rank = 0;   ///< padded
  uint64_t id = 0;    ///< which no other adapter has had, in this slot or another
};

/// The room for those.
struct AdapterLimits {
  int64_t slots = 0;
  int64_t rank = 0;  ///< the highest
  DType dtype = DType::bf16;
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
  std::vector<LogitBias> biases;           ///< of distinct ids
  int64_t min_tokens = 0;                  ///< before an end token, unless the grammar allows nothing else
  std::shared_ptr<const Grammar> grammar;  ///< optional
  AdapterChoice adapter;
};

struct Token : Choice {
  std::vector<Choice> alternatives;  ///< the likeliest first
};

enum class Finish : uint8_t {
  not_yet,
  end_token,   ///< which is the last of the tokens
  length,      ///< `max_tokens` were made
  not_finite,  ///< the model gave NaN or infinity
  dead_end,    ///< the grammar allows no token that the model may choose
};

using RequestId = uint64_t;

/// Each is larger than the last, on whichever thread.
RequestId new_request_id();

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

/// Throws if the request has ended in a failure.
void check_finish(Finish finish);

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

/// Throws an InputError that names the field. NaN fails too.
void require_within(std::string_view name, double value, double lowest, double highest);

/// Under some RoPE scalings, a sequence's keys depend on its length.
struct LengthDependence {
  int64_t original_context = INT64_MAX;  ///< up to which they do not
  bool switches = false;  ///< LongRoPE: they change only once, and a sequence that grows past that length is read anew
};

/// What an engine can take.
struct RequestLimits {
  int64_t vocabulary = 0;
  int64_t context = 0;      ///< of a prompt and its output together
  int64_t cache_pages = 0;  ///< with all their frames
  int64_t sequences = 0;
  SuppressedCounts suppressed;
  CacheGroups groups;
  LengthDependence rope;
  std::shared_ptr<const GrammarCompiler> grammars;
  AdapterLimits adapters;
  int64_t state_slots = 0;  ///< of a hybrid model: at least two for each sequence, which may read one and write another

  int64_t frames() const { return cache_pages * groups.count(); }
  /// How many pages there are, since those that a window has passed need fewer frames.
  int64_t all_pages() const;
  /// The most tokens that a request reads in one step. All of them need frames in the windowed groups.
  int64_t longest_chunk() const;
  /// The most pages that a request can have.
  int64_t most_pages(int64_t beams = 1) const;

  /// The largest `max_tokens` after such a prompt. Not positive if there is no room.
  int64_t room_after(int64_t prompt_tokens, int64_t beams = 1) const;
  /// Throws an InputError that names the field, and no flag.
  void check(const Request& request) const;
  /// The same for its grammar, if it has one. That may take a while, so the engine's thread should not.
  void compile_grammar(const Request& request) const;
};

}  // namespace octavo
