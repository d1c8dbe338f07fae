#include "infer/schedule/scheduler.h"

#include <gmock/gmock.h>

#include <map>

#include "text/grammar/grammar.h"
#include "text/grammar/structure.h"
#include "text/tokenizer/bpe_trainer.h"

namespace octavo {
namespace {

constexpr int32_t kVocabulary = 50;

/// A model whose choices depend on every token that it finds in each group's frames, within that group's window, on
/// the place of each, and on whether RoPE had switched when it was read. As a hybrid they also depend on a
/// recurrent state, and it checks that no span writes a slot that another uses.
class FakeDevice {
 public:
  explicit FakeDevice(const RequestLimits& limits)
      : limits_(limits), slots_(limits.frames() * kPageSize), states_(limits.state_slots) {}

  struct Result {
    std::vector<Choice> chosen;
    std::vector<Choice> alternatives;
  };

  Result run(const StepPlan& plan) {
    const CacheGroups& groups = limits_.groups;
    for (const PageCopy& copy : groups.windowed > 0 ? plan.frame_copies : plan.copies)
      std::copy_n(&slots_[copy.from * kPageSize], copy.places, &slots_[copy.to * kPageSize]);
    for (const Span& span : plan.spans) {
      for (int32_t at = span.position; at < span.position + span.count; ++at) {
        const int32_t token = plan.tokens[span.first + at - span.position];
        const bool is_long = std::max(span.least_length, at + 1) > limits_.rope.original_context;
        const uint64_t own = random_bits(token < 0 ? last_.chosen.at(~token).id : token, is_long ? 1 : 0);
        for (int64_t group = 0; group < groups.count(); ++group)
          slot(plan, span, group, at) = random_bits(at > 0 ? slot(plan, span, group, at - 1) : group, own);
      }
    }
    const std::vector<uint64_t> recurred = recur(plan);
    last_ = {{}, std::vector<Choice>(plan.alternatives)};
    for (const SampleParams& sample : plan.samples) {
      const Span& span = *std::ranges::find(plan.spans, sample.table, &Span::table);
      uint64_t state = recurred[span.first + sample.length - 1 - span.position];
      for (int64_t group = 0; group < groups.count(); ++group) {
        const int64_t first = group < groups.full ? 0 : std::max<int64_t>(sample.length - groups.window, 0);
        for (int64_t at = first; at < sample.length; ++at) state = random_bits(state, slot(plan, span, group, at));
      }
      const auto choice = [&](uint64_t rank) {
        const double uniform = static_cast<double>(random_bits(state, rank) >> 11) * 0x1p-53;
        return Choice{static_cast<int32_t>((state % kVocabulary + rank) % kVocabulary),
                      -static_cast<float>(static_cast<double>(rank) + uniform)};
      };
      last_.chosen.push_back(sample.forced >= 0 ? Choice{sample.forced, choice(0).log_probability}
                                                : choice(sample.sampling.temperature > 0 ? sample.key % 7 : 0));
      for (int32_t rank = 0; rank < sample.alternatives; ++rank)
        last_.alternatives[sample.first_alternative + rank] = choice(rank);
    }
    return last_;
  }

 private:
  /// The state after each of the plan's tokens.
  std::vector<uint64_t> recur(const StepPlan& plan) {
    std::vector<uint64_t> after(plan.tokens.size());
    if (states_.empty()) return after;
    for (const Span& span : plan.spans) {
      uint64_t state = span.state >= 0 ? states_.at(span.state) : 0;
      for (int32_t at = span.first; at < span.first + span.count; ++at)
        after[at] = state =
            random_bits(state, plan.tokens[at] < 0 ? last_.chosen.at(~plan.tokens[at]).id : plan.tokens[at]);
      EXPECT_EQ(plan.stops_of(span).back().tokens, span.count);
      for (const StateStop& stop : plan.stops_of(span)) {
        states_.at(stop.slot) = after[span.first + stop.tokens - 1];
        EXPECT_EQ(std::ranges::count(plan.state_stops, stop.slot, &StateStop::slot), 1);
        EXPECT_EQ(std::ranges::count(plan.spans, stop.slot, &Span::state), span.state == stop.slot ? 1 : 0);
      }
    }
    return after;
  }

  uint64_t& slot(const StepPlan& plan, const Span& span, int64_t group, int64_t position) {
    const int64_t frame = plan.page_lists.at(span.table_of(group, limits_.groups) + position / kPageSize);
    return slots_.at(frame * kPageSize + position % kPageSize);
  }

  RequestLimits limits_;
  std::vector<uint64_t> slots_;
  std::vector<uint64_t> states_;
  Result last_;
};

/// Drafts as the device would, but for every fifth place or so.
void fill_draft_tokens(const FakeDevice& device, StepPlan& plan) {
  for (int32_t index = 0; index < kMostDraftTokens; ++index) {
    if (std::ranges::none_of(plan.spans, [&](const Span& span) { return span.draft_tokens > index; })) return;
    const FakeDevice::Result result = FakeDevice(device).run(plan);
    for (const Span& span : plan.spans) {
      if (span.draft_tokens <= index || plan.samples[span.first_sample + index].key % 5 == 0) continue;
      plan.tokens[span.first + 1 + index] = result.chosen[span.first_sample + index].id;
    }
  }
}

/// Leaves about half of the spans fewer draft tokens than were planned.
std::vector<int32_t> draft_tokens_to_keep(const StepPlan& plan) {
  std::vector<int32_t> kept;
  kept.reserve(plan.spans.size());
  for (const Span& span : plan.spans)
    kept.push_back(std::min(span.draft_tokens, static_cast<int32_t>(random_bits(span.first, span.position) % 6)));
  return kept;
}

struct FakeModel {
  CacheGroups groups;
  LengthDependence rope;
  int64_t state_slots = 0;
};

/// Without draft tokens, plans each step before it takes the result of the one before, as the engine does on a GPU.
class Pipeline {
 public:
  Pipeline(int64_t pages, const StepLimits& steps, bool share, const FakeModel& model = {})
      : Pipeline({kVocabulary, 1000, pages, steps.sequences, {}, model.groups, model.rope, {}, {}, model.state_slots},
                 steps, share) {}

  Scheduler scheduler;
  std::map<RequestId, Update> outputs;
  std::vector<int> sizes;  ///< of the steps

  RequestId add(Request request) {
    scheduler.add(++last_id_, std::move(request));
    return last_id_;
  }

  bool busy() const { return scheduler.has_jobs() || under_way_; }

  void step() {
    StepPlan plan = scheduler.plan();
    fill_draft_tokens(device_, plan);
    if (!plan.empty()) scheduler.cut_drafts(plan, draft_tokens_to_keep(plan));
    if (!plan.empty()) sizes.push_back(static_cast<int>(plan.tokens.size()));
    EXPECT_LE(std::ssize(plan.tokens), steps_.tokens);
    EXPECT_LE(std::ssize(plan.spans), steps_.sequences);
    EXPECT_LE(std::ssize(plan.page_lists), steps_.listed_pages * lists_);
    ASSERT_TRUE(!plan.empty() || under_way_ || !scheduler.has_jobs()) << "it is stuck";
    auto earlier = std::exchange(under_way_, plan.empty() ? std::nullopt : std::optional(device_.run(plan)));
    if (steps_.draft_tokens > 0) earlier.swap(under_way_);
    if (!earlier) return;
    for (Update& update : scheduler.absorb({earlier->chosen, earlier->alternatives, plan.tokens}))
      outputs[update.id].append(std::move(update));
  }

  void drain() {
    while (busy() && !::testing::Test::HasFailure()) step();
  }

 private:
  Pipeline(const RequestLimits& limits, const StepLimits& steps, bool share)
      : scheduler(limits, steps, share), steps_(steps), lists_(limits.groups.lists()), device_(limits) {}

  RequestId last_id_ = 0;
  StepLimits steps_;
  int64_t lists_;
  FakeDevice device_;
  std::optional<FakeDevice::Result> under_way_;
};

std::vector<std::pair<int32_t, float>> flat(const Update& output) {
  std::vector<std::pair<int32_t, float>> all;
  for (const auto* tokens : {&output.prompt_tokens, &output.tokens}) {
    for (const Token& token : *tokens) all.emplace_back(token.id, token.log_probability);
  }
  return all;
}

Update alone(const Request& request, const FakeModel& model = {}) {
  Pipeline pipeline(1000, {1000, 16, 1000}, false, model);
  const RequestId id = pipeline.add(request);
  pipeline.drain();
  return pipeline.outputs.at(id);
}

/// Many of the prompts start alike.
Request random_request(uint64_t key) {
  uint64_t counter = 0;
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random_bits(key, counter++) % limit); };
  Request request{.max_tokens = below(3) == 0 ? 300 + below(220) : 1 + below(40)};
  const int64_t family = below(3);
  for (int64_t i = 0, common = below(70); i < common; ++i)
    request.prompt.push_back(static_cast<int32_t>((family + i) % kVocabulary));
  for (int64_t own = 1 + below(2) * below(40); own > 0; --own)
    request.prompt.push_back(static_cast<int32_t>(below(kVocabulary)));
  if (below(4) > 0) request.end_tokens = {below(4) == 0 ? 0 : kVocabulary};
  if (below(4) == 0) {
    request.beams = 2 + below(3);
    request.max_tokens = std::min<int64_t>(request.max_tokens, 90);
  } else {
    request.sampling = {.temperature = static_cast<float>(below(2)), .seed = key};
    request.score_prompt = below(5) == 0;
  }
  return request;
}

/// From a few clients, users and calls.
Request with_sender(Request request, uint64_t key) {
  const uint64_t client = random_bits(key, 1000) % 3;
  request.sender = {client, random_bits(key, 1001) % 2, random_bits(key, 1002) % 4, client / 2};
  return request;
}

class EachModel : public ::testing::TestWithParam<FakeModel> {};

TEST_P(EachModel, RandomArrivalsAndCancellationsChangeNoResultAndLeaveEveryPageFree) {
  const FakeModel& model = GetParam();
  EngineLoad totals;
  for (uint64_t seed = 0; seed < 24 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Pipeline pipeline(seed % 4 == 0 ? 200 : 56,
                      {seed % 3 == 0 ? 16 : 100, 12, seed % 5 == 0 ? 64 : 1000, seed % 7 < 2 ? 3 : 0}, seed % 2 == 0,
                      model);
    std::map<RequestId, Request> kept;
    for (uint64_t step = 0; step < 1500; ++step) {
      const uint64_t key = random_bits(seed, step);
      if (key % 10 == 0) {
        const Request request = with_sender(random_request(key), seed < 8 ? 0 : key);
        kept.emplace(pipeline.add(request), request);
      }
      if (key % 100 == 1 && !kept.empty()) {
        const RequestId oldest_open =
            std::ranges::find_if(kept, [&](const auto& entry) {
              return pipeline.outputs[entry.first].finish == Finish::not_yet || entry.first == kept.rbegin()->first;
            })->first;
        pipeline.scheduler.cancel(oldest_open + key / 100 % 3);
        kept.erase(oldest_open + key / 100 % 3);
      }
      pipeline.step();
    }
    pipeline.drain();
    for (const auto& [id, request] : kept) ASSERT_EQ(flat(pipeline.outputs[id]), flat(alone(request, model))) << id;
    const EngineLoad load = pipeline.scheduler.load();
    EXPECT_EQ(load.used_pages + load.running + load.waiting, 0);
    totals.preemptions += load.preemptions;
    totals.cached_tokens += load.cached_tokens;
    totals.proposed_tokens += load.proposed_tokens;
    totals.accepted_tokens += load.accepted_tokens;
  }
  EXPECT_GT(totals.preemptions, 20);
  EXPECT_GT(totals.cached_tokens, 10000);
  EXPECT_GT(totals.accepted_tokens, 1000);
  EXPECT_GT(totals.proposed_tokens - totals.accepted_tokens, 1000);
}

INSTANTIATE_TEST_SUITE_P(Scheduler, EachModel,
                         ::testing::Values(FakeModel{}, FakeModel{.groups = {1, 2, 20}},
                                           FakeModel{.groups = {0, 1, 150}}, FakeModel{.rope = {60, true}},
                                           FakeModel{.state_slots = 24}, FakeModel{.state_slots = 100}));

TEST(Scheduler, AHybridReusesAPrefixUpToItsLastSnapshot) {
  const FakeModel hybrid{.state_slots = 16};
  Pipeline pipeline(1000, {1000, 4, 1000}, true, hybrid);
  const auto cached_of = [&](std::initializer_list<std::pair<int64_t, int32_t>> prompts) {
    std::map<RequestId, Request> requests;
    for (const auto& [common, own] : prompts) {
      Request request{std::vector<int32_t>(common, 1), 5};
      request.prompt.resize(common + 100, own);
      requests.emplace(pipeline.add(request), request);
    }
    pipeline.drain();
    std::vector<int64_t> cached;
    for (const auto& [id, request] : requests) {
      EXPECT_EQ(flat(pipeline.outputs[id]), flat(alone(request, hybrid)));
      cached.push_back(pipeline.outputs[id].cached_tokens);
    }
    return cached;
  };
  using ::testing::ElementsAre;
  // Like prompts wait for the first one's snapshot, which is on the last page before its final 8 tokens.
  EXPECT_THAT(cached_of({{300, 2}, {300, 2}, {300, 2}}), ElementsAre(0, 384, 384));
  // The first to part from them leaves a snapshot where it does.
  EXPECT_THAT(cached_of({{300, 3}}), ElementsAre(0));
  EXPECT_THAT(cached_of({{300, 4}, {290, 5}, {200, 6}}), ElementsAre(288, 288, 0));
}

TEST(Scheduler, ARequestWhoseMaskIsLateSitsOutWhileTheOthersGoOn) {
  const auto load = [] { return train_bpe(std::vector<std::string>{"a"}, 257); };
  const RequestLimits limits{.vocabulary = 257,
                             .context = 99,
                             .cache_pages = 9,
                             .sequences = 2,
                             .grammars = std::make_shared<GrammarCompiler>(load, 257)};
  Scheduler scheduler(limits, {99, 2, 99}, true);
  const auto grammar = std::make_shared<Grammar>(GrammarSpec{structure::pattern("a+")});
  scheduler.add(1, {.prompt = std::vector<int32_t>(16, 3), .max_tokens = 9, .end_tokens = {0}, .grammar = grammar});
  scheduler.add(2, {.prompt = {4}, .max_tokens = 9});
  const std::vector<Choice> chosen(2, {5});
  const auto updated = [&] {
    std::vector<RequestId> ids;
    for (const Update& update : scheduler.absorb({chosen})) ids.push_back(update.id);
    return ids;
  };

  const SteeredSample steered = scheduler.plan().steered.at(0);
  ASSERT_TRUE(steered.guide->ask({}));
  scheduler.postpone(steered.sample);
  EXPECT_THAT(updated(), ::testing::ElementsAre(2));
  EXPECT_EQ(scheduler.plan().spans.size(), 1);
  EXPECT_THAT(updated(), ::testing::ElementsAre(2));

  steered.guide->make_masks();
  const StepPlan again = scheduler.plan();
  EXPECT_EQ(std::pair(again.spans.at(0).position, again.spans.at(0).count), std::pair(15, 1));
  EXPECT_FALSE(steered.guide->ask({}));
  EXPECT_THAT(updated(), ::testing::ElementsAre(1, 2));
}

TEST(NgramIndex, TheLongestMatchWinsAndThenTheLatest) {
  using ::testing::ElementsAre;
  NgramIndex index;
  std::vector<int32_t> tokens{1, 2, 3, 4, 9, 2, 3, 5, 1, 2};
  EXPECT_THAT(index.continuation(tokens, 3), ElementsAre(3, 4, 9));
  tokens.push_back(3);
  EXPECT_THAT(index.continuation(tokens, 1), ElementsAre(4));
  tokens.insert(tokens.end(), {6, 7, 3});
  EXPECT_THAT(index.continuation(tokens, 1), ElementsAre());
  tokens.insert(tokens.end(), {2, 3});
  EXPECT_THAT(index.continuation(tokens, 1), ElementsAre(6));
  tokens.insert(tokens.end(), 100, 8);  // past the size of its table
  EXPECT_THAT(index.continuation(tokens, 3), ElementsAre(8, 8, 8));
}

TEST(Scheduler, AWindowedLayerHoldsOnlyItsWindow) {
  const FakeModel model{.groups = {1, 5, 32}};
  const Request request{.prompt = std::vector<int32_t>(600, 3), .max_tokens = 300, .end_tokens = {kVocabulary}};
  Pipeline pipeline(24, {1000, 16, 1000}, true, model);  // 384 tokens in every layer
  const RequestId id = pipeline.add(request);
  pipeline.drain();
  EXPECT_EQ(pipeline.outputs.at(id).tokens.size(), 300);
  EXPECT_EQ(flat(pipeline.outputs.at(id)), flat(alone(request, model)));
  EXPECT_EQ(pipeline.scheduler.load().preemptions, 0);
}

TEST(Scheduler, PausedBeamsGoOnAsIfTheyHadNotBeen) {
  const Request growing{.prompt = {1}, .max_tokens = 630, .end_tokens = {kVocabulary}};
  const Request beams{.prompt = std::vector<int32_t>(40, 3), .max_tokens = 90, .end_tokens = {kVocabulary}, .beams = 4};
  const Request long_beams{
      .prompt = std::vector<int32_t>(40, 3), .max_tokens = 600, .end_tokens = {kVocabulary}, .beams = 2};
  Pipeline pipeline(80, {32, 8, 1000}, false);
  std::map<RequestId, Request> all;
  for (const Request& request : {growing, growing, long_beams, beams}) all.emplace(pipeline.add(request), request);
  pipeline.drain();
  EXPECT_GT(pipeline.scheduler.load().preemptions, 0);
  for (const auto& [id, request] : all) EXPECT_EQ(flat(pipeline.outputs[id]), flat(alone(request))) << id;
}

TEST(Scheduler, BeamsAndLikePromptsHoldTheirCommonPagesOnce) {
  Pipeline pipeline(100, {1000, 16, 1000}, true);
  for (int copy = 0; copy < 3; ++copy)
    pipeline.add({.prompt = std::vector<int32_t>(165, 7), .max_tokens = 9, .beams = 4});
  int64_t most = 0;
  while (pipeline.busy()) {
    pipeline.step();
    most = std::max(most, pipeline.scheduler.load().used_pages);
  }
  EXPECT_LE(most, 10 + 3 * 4);
  EXPECT_EQ(pipeline.outputs.at(2).cached_tokens, 160);
}

TEST(Scheduler, OnlyUnderLoadIsAPromptSpreadOverSteps) {
  const Request late{.prompt = std::vector<int32_t>(900, 1), .max_tokens = 1};
  for (const int64_t others : {4, 100}) {
    Pipeline pipeline(1000, {4096, 200, 1000}, false);
    for (int64_t i = 0; i < others; ++i) pipeline.add({.prompt = {2}, .max_tokens = 20});
    pipeline.step();
    const RequestId id = pipeline.add(late);
    pipeline.drain();
    EXPECT_EQ(flat(pipeline.outputs.at(id)), flat(alone(late)));
    EXPECT_THAT(std::span(pipeline.sizes).subspan(1, 6), others == 4
                                                             ? ::testing::ElementsAre(904, 4, 4, 4, 4, 4)
                                                             : ::testing::ElementsAre(512, 256, 256, 256, 120, 100));
    EXPECT_EQ(pipeline.sizes.size(), 20) << "the others lost a step";
  }
}

TEST(Scheduler, RequestsOfKnownLengthAreNeverPreempted) {
  Pipeline pipeline(120, {64, 32, 1000}, true);
  for (int32_t i = 0; i < 50; ++i) pipeline.add({.prompt = std::vector<int32_t>(30, i), .max_tokens = 300});
  pipeline.drain();
  EXPECT_EQ(pipeline.scheduler.load().preemptions, 0);
  EXPECT_LT(pipeline.scheduler.load().steps, 50 * 300 / 4);
}

/// Until it has finished.
int64_t steps_for(Pipeline& pipeline, std::span<const Request> call) {
  std::vector<RequestId> ids;
  for (const Request& request : call) ids.push_back(pipeline.add(request));
  const auto is_open = [&](RequestId id) { return pipeline.outputs[id].finish == Finish::not_yet; };
  int64_t steps = 0;
  for (; steps < 300 && std::ranges::any_of(ids, is_open); ++steps) pipeline.step();
  for (size_t index = 0; index < call.size(); ++index)
    EXPECT_EQ(flat(pipeline.outputs[ids[index]]), flat(alone(call[index])));
  return steps;
}

TEST(Scheduler, ASmallCallPassesAHeavyOneWhateverThatUsesUp) {
  struct Case {
    const char* name;
    int64_t pages;
    StepLimits steps;
    int64_t count;
    int64_t prompt;
    int64_t output;
    int64_t beams = 1;
    bool shares = false;
  };
  for (const Case& heavy :
       {Case{"128 choices", 5000, {512, 64, 5000}, 128, 20, 900},
        Case{"21,000 sentences", 5000, {512, 64, 5000}, 21000, 10, 70},
        Case{"beams", 5000, {512, 64, 5000}, 500, 10, 200, 4}, Case{"pages", 240, {512, 64, 5000}, 128, 440, 40},
        Case{"rows", 5000, {16, 16, 5000}, 128, 1, 900}, Case{"draft tokens", 5000, {16, 8, 5000, 3}, 128, 1, 900},
        Case{"long prompts", 5000, {32, 16, 5000}, 128, 990, 1},
        Case{"one long prompt", 5000, {16, 16, 5000}, 1, 990, 1},
        Case{"page lists", 500, {512, 64, 200}, 128, 300, 200, 1, true}}) {
    for (const auto& [client, size] : {std::pair<uint64_t, size_t>{0, 1}, {1, 1}, {0, 4}}) {
      SCOPED_TRACE(::testing::Message() << heavy.name << ", client " << client << ", " << size << " choices");
      const std::vector<Request> small(size,
                                       {.prompt = {3, 4, 5}, .max_tokens = 2, .sender = {.client = client, .call = 2}});
      Pipeline pipeline(heavy.pages, heavy.steps, heavy.shares);
      const int64_t by_itself = steps_for(pipeline, small);
      for (int64_t index = 0; index < heavy.count; ++index) {
        pipeline.add({.prompt = std::vector<int32_t>(heavy.prompt, 7),
                      .max_tokens = heavy.output,
                      .beams = heavy.beams,
                      .sender = {.call = 1}});
      }
      for (int step = 0; step < 20; ++step) pipeline.step();
      EXPECT_LE(steps_for(pipeline, small), size == 1 ? by_itself + 2 : 3 * by_itself + 10);
    }
  }
}

TEST(Scheduler, ClientsShareTheBatchEquallyAndSoDoTheCallsOfEach) {
  Pipeline pipeline(5000, {512, 64, 5000}, true);
  std::map<RequestId, uint64_t> calls;
  for (const Sender& sender : {Sender{.client = 1, .call = 0}, {.client = 1, .call = 1}, {.client = 2, .call = 2}}) {
    for (int choice = 0; choice < 100; ++choice)
      calls[pipeline.add({.prompt = {1, 2}, .max_tokens = 900, .sender = sender})] = sender.call;
    for (int step = 0; step < 5; ++step) pipeline.step();
  }
  const int64_t preemptions = pipeline.scheduler.load().preemptions;
  pipeline.outputs.clear();
  for (int step = 0; step < 50; ++step) pipeline.step();
  std::array<double, 3> tokens{};
  for (const auto& [id, output] : pipeline.outputs)
    tokens.at(calls.at(id)) += static_cast<double>(output.tokens.size()) / 50;
  EXPECT_THAT(tokens, ::testing::Pointwise(::testing::DoubleNear(2), {16.0, 16.0, 32.0}));
  EXPECT_EQ(pipeline.scheduler.load().preemptions, preemptions) << "they keep taking each other's places";
}

TEST(Scheduler, OneClientsSingleRequestsStartInOrderAndDisplaceNone) {
  Pipeline pipeline(5000, {512, 8, 5000}, true);
  for (uint64_t call = 0; call < 100; ++call)
    pipeline.add({.prompt = std::vector<int32_t>(1 + call * 37 % 400, 1), .max_tokens = 30, .sender = {.call = call}});
  while (pipeline.busy()) {
    pipeline.step();
    if (!pipeline.outputs.empty()) {
      ASSERT_EQ(pipeline.outputs.rbegin()->first, pipeline.outputs.size());
    }
  }
  EXPECT_EQ(pipeline.scheduler.load().preemptions, 0);
}

TEST(Scheduler, APrefixIsReusedOnlyWithinItsScopeEvenAfterAPause) {
  Pipeline pipeline(200, {512, 2, 5000}, true);
  const auto request = [](uint64_t scope, int64_t tokens) {
    return Request{.prompt = std::vector<int32_t>(40, 7), .max_tokens = tokens, .sender = {scope, 0, 0, scope}};
  };
  const auto cached = [&](uint64_t scope) {
    const RequestId id = pipeline.add(request(scope, 1));
    pipeline.drain();
    return pipeline.outputs.at(id).cached_tokens;
  };
  for (int choice = 0; choice < 2; ++choice) pipeline.add(request(1, 20));
  pipeline.step();
  EXPECT_EQ(cached(2), 0);
  EXPECT_EQ(pipeline.scheduler.load().preemptions, 1);
  EXPECT_EQ(cached(0), 0);
  EXPECT_EQ(cached(1), 32);
  EXPECT_EQ(cached(2), 32);
}

}  // namespace
}  // namespace octavo
