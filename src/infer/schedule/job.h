#pragma once

#include "infer/schedule/beam_search.h"
#include "infer/schedule/drafter.h"
#include "infer/schedule/guide.h"
#include "infer/schedule/sequence.h"
#include "infer/schedule/step_plan.h"
#include "infer/schedule/turns.h"

namespace octavo {

/// A request and its progress.
class Job {
 public:
  /// Says what a sample was for.
  struct PendingSample {
    int64_t epoch;
    int32_t sequence;
    int32_t first_alternative;
    int32_t alternatives;
    bool scores_prompt;
    int32_t draft_token;  ///< where in the plan's tokens the draft token at this sample lies; −1 for none
    int32_t drafted;      ///< draft tokens before it
  };

  /// Keeps references to `pool` and `limits`.
  Job(RequestId id, Request request, PagePool& pool, const RequestLimits& limits, DraftSource drafts);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  Standing standing;

  Drafter& drafter() { return drafter_; }
  RequestId id() const { return id_; }
  const Request& request() const { return request_; }
  int64_t prompt_length() const { return std::ssize(request_.prompt); }
  bool is_over() const { return sequences_.empty(); }
  const std::vector<Sequence>& sequences() const { return sequences_; }
  /// Each once, however many of its beams share it.
  int64_t frames_held() const;
  /// The tokens of all its sequences that are left for later steps to read.
  int64_t unread() const;
  /// Whether no sequence has more than one of those.
  bool decodes() const;
  /// The most pages that its next step could list.
  int64_t most_listed(int64_t draft_tokens) const {
    return request_.beams * pages_for(sequences_.front().length() + draft_tokens);
  }

  /// Takes what it can of the published pages.
  void reuse_prefix();
  /// Call it when it starts to run, with so many tokens reused. Returns whether that is the first time.
  bool start(int64_t reused);
  int64_t cached_tokens() const { return cached_tokens_.value_or(0); }

  /// Decides how many tokens each sequence would read in a step with this much room, and up to so many draft tokens.
  void choose_counts(int64_t room, int64_t draft_tokens);
  /// For those counts: the pages to take, and those to list.
  int64_t pages_needed() const;
  int64_t pages_listed() const;
  /// Likewise the slots for recurrent states, less those of draft tokens.
  int64_t state_slots_needed() const;
  /// Adds them to the plan, and a record of each sample.
  void add_to(StepPlan& plan, std::vector<PendingSample>& pending, bool publish);
  /// Takes back the last so many of those that it has just added.
  void drop_draft_tokens(int64_t count) { sequences_.front().drop_draft_tokens(count); }

  /// Takes the result of one sample, and adds to `update` what it settles. Returns whether that confirms a draft token.
  bool absorb(const PendingSample& pending, Choice chosen, const StepChoices& result, Update& update);

  /// Takes back a sample whose mask is late, and reads no token until `awaits_mask` has found it there. Returns whether
  /// that is new.
  bool postpone(PendingSample& pending);
  bool awaits_mask();

  /// Gives up its pages, and any samples under way. It can go on later, and samples the same again.
  void pause();
  void end();

 private:
  /// Where prefixes are shared: among the sequences of its sender's scope that have its adapter, and whose keys turn
  /// alike.
  uint64_t cache_scope() const;
  bool has_yet_to_switch_rope() const {
    return limits_.rope.switches && least_length_ <= limits_.rope.original_context;
  }
  int64_t most_tokens() const { return std::max<int64_t>(request_.max_tokens, 1); }
  int64_t unread_of(const Sequence& sequence) const;
  /// After a pause, the first beam reads so many tokens for all of them.
  int64_t read_for_all_beams() const;
  /// The lengths, among those that the span reaches, at which later requests are likely to part from this one.
  std::vector<int64_t> snapshots_in(const Span& span) const;
  void add_samples(StepPlan& plan, std::vector<PendingSample>& pending, int32_t index);
  void absorb_token(Token token, Update& update);
  void advance_beams(Update& update);

  RequestId id_;
  Request request_;
  Drafter drafter_;
  SampleParams params_;  ///< what all its samples have in common
  SuppressedCounts suppressed_;
  std::vector<LogitBias> early_biases_;  ///< in place of the request's, until `min_tokens` are made
  std::shared_ptr<Guide> guide_;         ///< null without a grammar
  bool awaits_mask_ = false;
  bool is_postponed_ = false;  ///< so its next sample has a mask already, and takes no draft tokens
  const RequestLimits& limits_;
  const StatePool& states_;
  int64_t least_length_;  ///< see Span
  std::vector<Sequence> sequences_;
  std::optional<BeamSearch> search_;
  std::vector<int64_t> counts_;
  std::vector<int32_t> draft_tokens_;  ///< among those
  int64_t epoch_ = 0;
  int64_t scored_;  ///< tokens of the prompt, after the first, that need no more scoring
  std::optional<int64_t> cached_tokens_;
};

}  // namespace octavo
