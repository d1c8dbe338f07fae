#include "infer/engine.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <iostream>
#include <numbers>

#include "core/error.h"
#include "infer/adapters/adapter_weights.h"
#include "support/on_each_device.h"
#include "text/grammar/grammar.h"
#include "text/grammar/structure.h"
#include "text/tokenizer/bpe_trainer.h"

namespace octavo::testing {
namespace {

const ModelConfig kConfig = UniformConfig{
    .model = {.vocabulary = 300, .hidden_size = 128, .context = 700, .initial_deviation = 0.08},
    .layers = 2,
    .attention = {{4, 2, 64}},
    .mlp = {256}}.stacked();
const Numerics kExact{.activations = DType::f32};

std::vector<int32_t> random_ids(uint64_t key, int64_t count) {
  std::vector<int32_t> ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = static_cast<int32_t>(random_bits(key, i) % kConfig.vocabulary);
  return ids;
}

std::vector<int32_t> ids_of(const Update& output) {
  std::vector<int32_t> ids;
  ids.reserve(output.tokens.size());
  for (const Token& token : output.tokens) ids.push_back(token.id);
  return ids;
}

/// The root mean square of the differences between two scorings of one prompt.
double gap(const Update& a, const Update& b) {
  double squares = 0;
  for (size_t i = 0; i < a.prompt_tokens.size(); ++i) {
    squares += std::pow(a.prompt_tokens[i].log_probability - b.prompt_tokens.at(i).log_probability, 2);
  }
  return std::sqrt(squares / static_cast<double>(a.prompt_tokens.size()));
}

class EngineTest : public OnEachDevice {};

TEST_P(EngineTest, ARequestGivesTheSameAloneInABatchAfterPreemptionAndOnACachedPrefix) {
  const std::vector<int32_t> never{1000};
  std::vector<Request> requests{
      {random_ids(1, 70), 420, never},
      {random_ids(1, 50), 420, never, {.temperature = 1, .top_p = 0.9, .frequency_penalty = 0.5, .seed = 4}},
      {random_ids(1, 33), 20, never, {}, 3},
      {random_ids(2, 1), 30, never, {.temperature = 0.8, .top_k = 20, .repetition_penalty = 1.5, .seed = 5}}};
  std::vector<std::vector<int32_t>> expected;
  Engine single(backend(), kConfig, kExact, {.sequences = 3, .share_prefixes = false});
  expected.reserve(requests.size());
  for (const Request& request : requests) expected.push_back(ids_of(single.run({request})[0]));

  Engine roomy(backend(), kConfig, kExact, {.sequences = 8, .step_tokens = 32});
  Engine tight(backend(), kConfig, kExact, {.cache_tokens = 720, .sequences = 8});
  for (Engine* engine : {&roomy, &roomy, &tight}) {
    const std::vector<Update> outputs = engine->run(requests);
    for (size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(ids_of(outputs[i]), expected[i]) << i;
    EXPECT_EQ(engine->load().used_pages, 0);
  }
  EXPECT_EQ(roomy.run({requests[0]})[0].cached_tokens, 64);
  EXPECT_GT(tight.load().preemptions, 0);
}

TEST_P(EngineTest, AHybridGivesTheSameAloneInABatchInPiecesAfterPreemptionOnACachedPrefixAndWithADraft) {
  ModelConfig hybrid = kConfig;
  hybrid.family = "qwen3_5_text";
  hybrid.layers.front().mixer = DeltaNetSpec{{2, 4, 16, 16, 4}};
  const std::vector<int32_t> never{1000};
  std::vector<Request> requests{{random_ids(1, 75), 400, never},
                                {random_ids(1, 50), 400, never, {.temperature = 1, .seed = 4}},
                                {random_ids(1, 33), 20, never, {}, 3},
                                {random_ids(2, 1), 60, never, {.temperature = 1, .seed = 5}}};
  requests.back().biases = {{70, 9}, {71, 7}};  // which n-grams can often foresee
  std::vector<std::vector<int32_t>> expected;
  expected.reserve(requests.size());
  Engine single(backend(), hybrid, kExact, {.sequences = 3, .share_prefixes = false});
  for (const Request& request : requests) expected.push_back(ids_of(single.run({request})[0]));

  const auto load_after = [&](const EngineSettings& settings, int runs = 1) {
    Engine engine(backend(), hybrid, kExact, settings);
    for (int run = 0; run < runs; ++run) {
      const std::vector<Update> outputs = engine.run(requests);
      for (size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(ids_of(outputs[i]), expected[i]) << i;
      EXPECT_EQ(outputs[0].cached_tokens, run * 64);
    }
    return engine.load();
  };
  load_after({.sequences = 8, .step_tokens = 23, .overlaps_steps = true}, 2);
  EXPECT_GT(load_after({.cache_tokens = 720, .sequences = 8}).preemptions, 0);
  requests.erase(requests.begin(), requests.end() - 1);
  expected.erase(expected.begin(), expected.end() - 1);
  const EngineLoad drafted = load_after({.sequences = 8, .draft = "ngram"});
  EXPECT_GT(drafted.accepted_tokens, 0);
  EXPECT_GT(drafted.proposed_tokens, drafted.accepted_tokens);
}

TEST_P(EngineTest, OverlappedStepsGiveTheSameUnderGrammarsAdaptersAndDrafts) {
  const Tokenizer tokenizer = train_bpe(std::vector<std::string>{"tide and moon, tide and moon"}, 270);
  const auto outputs = [&](EngineSettings settings) {
    settings.sequences = 6;
    settings.tokenizer = tokenizer;
    settings.adapters = {1, 16};
    Engine engine(backend(), kConfig, kExact, settings);
    engine.load_adapter(std::make_shared<AdapterWeights>(random_adapter_weights(kConfig, engine.limits().adapters)));
    const RequestId first = new_request_id() + 1;
    std::vector<Update> all(12);
    // The grammars are not compiled yet, so their first masks are late.
    for (uint64_t index = 0; index < all.size() || !engine.idle(); ++index) {
      Request request{random_ids(index, 16), 70, {*tokenizer.end_token()}, {.temperature = 1, .seed = index}};
      const std::array patterns{R"([a-f]{9}(tide){12}\d{3})", R"(.{20}(moon)+)"};
      if (index % 3 < 2)
        request.grammar = std::make_shared<Grammar>(GrammarSpec{structure::pattern(patterns.at(index % 3))});
      if (index % 3 == 2) request.biases = {{70, 8}, {71, 6}};
      if (index % 2 == 0) request.adapter = {0, 16, 1};
      request.min_tokens = static_cast<int64_t>(5 * index);
      if (index < all.size()) engine.add(request);
      for (Update& update : engine.step()) all.at(update.id - first).append(std::move(update));
    }
    EXPECT_EQ(engine.load().used_pages, 0);
    EXPECT_EQ(engine.load().accepted_tokens > 0, settings.drafts_ngrams());
    std::vector<std::vector<int32_t>> ids(all.size());
    std::ranges::transform(all, ids.begin(), ids_of);
    return ids;
  };
  const std::vector<std::vector<int32_t>> expected = outputs({.overlaps_steps = false});
  EXPECT_THAT(tokenizer.decode(expected[0]), ::testing::MatchesRegex("[a-f]{9}(tide){12}[0-9]{3}"));
  EXPECT_EQ(outputs({.overlaps_steps = true}), expected);
  EXPECT_EQ(outputs({.cache_tokens = 160, .skips_late_masks = true, .overlaps_steps = true}), expected);
  EXPECT_EQ(outputs({.draft = "ngram", .overlaps_steps = true}), expected);
  EXPECT_EQ(outputs({.draft = "ngram", .skips_late_masks = true, .overlaps_steps = true}), expected);
}

TEST_P(EngineTest, NarrowFormatsStayNearFp32AndIgnoreTheirNeighbours) {
  const Request scored{.prompt = random_ids(3, 200), .score_prompt = true};
  const Update exact = Engine(backend(), kConfig, kExact, {.sequences = 1}).run({scored})[0];
  ASSERT_EQ(exact.prompt_tokens.size(), 199);
  EXPECT_TRUE(exact.tokens.empty());
  const Numerics blocks{.fp8_blocks = true, .recipe = {.kind = RecipeKind::block}};
  for (const Numerics& numerics :
       {Numerics{}, Numerics{.fp8_blocks = true}, Numerics{.fp8_blocks = true, .fp8_head = true}, blocks}) {
    if (numerics.fp8_blocks && !has_fp8()) continue;
    if (numerics.recipe.kind == RecipeKind::block && !backend().info().why_no_blocks.empty()) continue;
    Engine engine(backend(), kConfig, numerics, {.sequences = 40, .share_prefixes = false});
    const Update single = engine.run({scored})[0];
    const double rounding = numerics.fp8_blocks ? 0.2 : 0.02;
    EXPECT_LT(gap(single, exact), rounding);

    std::vector<Request> crowd{scored};
    for (int i = 0; i < 30; ++i) crowd.push_back({random_ids(10 + i, 1 + 3 * i), 40});
    const std::vector<Update> outputs = engine.run(crowd);
    // A last bit of BF16 can change an FP8 code, and that the codes after it.
    EXPECT_LT(gap(outputs[0], single), backend().info().gpu ? rounding / 2 : rounding / 10);

    // What decoding reported, token by token, is what a prompt of the same tokens scores. Few requests take other
    // kernels than a crowd.
    Request again{.score_prompt = true};
    for (const Update& decoded :
         {outputs[5], engine.run({crowd[5]})[0], engine.run({crowd.begin() + 1, crowd.begin() + 7})[4]}) {
      again.prompt = crowd[5].prompt;
      for (const Token& token : decoded.tokens) again.prompt.push_back(token.id);
      const std::vector<Token> whole = engine.run({again})[0].prompt_tokens;
      EXPECT_LT(gap({.prompt_tokens = decoded.tokens}, {.prompt_tokens = {whole.end() - 40, whole.end()}}),
                rounding / 2);
    }
  }
}

/// With layers as Gemma 3's, and then as Qwen2's at sizes that fill no tile.
std::vector<ModelConfig> other_kinds_of_layer() {
  ModelConfig gemma = kConfig;
  gemma.logit_cap = 30;
  for (LayerSpec& layer : gemma.layers) {
    layer = {{.zero_centred = true},
             AttentionSpec{.heads = {2, 1, 256}, .qk_norm = QkNorm::before_rope},
             MlpSpec{256, ActivationKind::geglu},
             NormPlacement::both};
  }
  gemma.layers[0].attention().window = 24;
  ModelConfig qwen = kConfig;
  qwen.hidden_size = 144;
  for (LayerSpec& layer : qwen.layers) layer = {{}, AttentionSpec{.heads = {7, 1, 64}, .qkv_bias = true}, MlpSpec{208}};
  return {gemma, qwen};
}

TEST_P(EngineTest, AFewRequestsDecodeWhatAPromptScoresInEachKindOfLayer) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  constexpr int64_t kDecoded = 40;
  const Numerics blocks{.fp8_blocks = true, .recipe = {.kind = RecipeKind::block}};
  for (const ModelConfig& config : other_kinds_of_layer()) {
    Engine exact(backend(), config, kExact, {.sequences = 1, .share_prefixes = false});
    for (const Numerics& numerics : {Numerics{}, Numerics{.fp8_blocks = true}, blocks}) {
      if (numerics.fp8_blocks && (!has_fp8() || !backend().info().why_no_blocks.empty())) continue;
      Engine engine(backend(), config, numerics, {.sequences = 16, .share_prefixes = false});
      for (const int count : {1, 3, 11}) {
        std::vector<Request> requests;
        requests.reserve(count);
        for (int i = 0; i < count; ++i)
          requests.push_back({random_ids(i, 3 + 60 * i), kDecoded, {}, {.temperature = 1}});
        const Update decoded{.prompt_tokens = engine.run(requests).back().tokens};
        Request whole{.prompt = requests.back().prompt, .score_prompt = true};
        for (const Token& token : decoded.prompt_tokens) whole.prompt.push_back(token.id);
        const auto scored_by = [&](Engine& scorer) {
          const std::vector<Token> tokens = scorer.run({whole})[0].prompt_tokens;
          return Update{.prompt_tokens = {tokens.end() - kDecoded, tokens.end()}};
        };
        // Both round, so each is about as far from the truth. Over so few tokens, their ratio varies by a fifth.
        const Update truth = scored_by(exact);
        EXPECT_LT(gap(decoded, truth), 1.7 * gap(scored_by(engine), truth)) << count << " requests";
      }
    }
  }
}

/// One for the same GPU that takes none of Hopper's kernels, and no tensor cores for attention.
std::unique_ptr<Backend> open_plain_backend() {
  setenv("OCTAVO_COMPUTE_CAPABILITY", "8.9", 0);
  setenv("OCTAVO_PLAIN_ATTENTION", "1", 0);
  std::unique_ptr<Backend> plain = open_backend(DeviceChoice::cuda);
  unsetenv("OCTAVO_COMPUTE_CAPABILITY");
  unsetenv("OCTAVO_PLAIN_ATTENTION");
  return plain;
}

TEST_P(EngineTest, AtTheHiddenSizeOfLlama8bAndALongContextTheFastKernelsAgreeWithThePlainOnes) {
  if (backend().info().compute_capability != 90) GTEST_SKIP() << "the fast kernels need Hopper";
  constexpr int64_t kDecoded = 256;
  const ModelConfig config = UniformConfig{
      .model = {.vocabulary = 32768, .hidden_size = 4096, .context = 4097},
      .layers = 2,
      .attention = {{32, 8, 128}},
      .mlp = {14336}}.stacked();
  const EngineSettings settings{.sequences = 1, .share_prefixes = false};
  const std::unique_ptr<Backend> plain = open_plain_backend();
  for (const Numerics& numerics : {Numerics{}, Numerics{.fp8_blocks = true}}) {
    Request request{random_ids(1, 4096 - kDecoded), kDecoded, {}, {.temperature = 1}};
    Engine engine(backend(), config, numerics, settings);
    const Update decoded{.prompt_tokens = engine.run({request})[0].tokens};
    request = {.prompt = request.prompt, .score_prompt = true};
    for (const Token& token : decoded.prompt_tokens) request.prompt.push_back(token.id);
    const Update fast = engine.run({request})[0];
    const Update slow = Engine(*plain, config, numerics, settings).run({request})[0];
    const Update exact = Engine(*plain, config, kExact, settings).run({request})[0];
    const auto end_of = [](const Update& whole) {
      return Update{.prompt_tokens = {whole.prompt_tokens.end() - kDecoded, whole.prompt_tokens.end()}};
    };
    std::cout << fmt::format(
        "{}: plain to FP32 {:.4f}, fast to FP32 {:.4f}, fast to plain {:.4f}, decoded to plain {:.4f}\n",
        numerics.fp8_blocks ? "FP8" : "BF16", gap(slow, exact), gap(fast, exact), gap(fast, slow),
        gap(decoded, end_of(slow)));
    EXPECT_LT(gap(fast, exact), 1.1 * gap(slow, exact));
    // Two roundings that had nothing in common would lie √2 times as far from each other as from the truth.
    EXPECT_LT(gap(fast, slow), std::numbers::sqrt2 * gap(slow, exact));
    EXPECT_LT(gap(decoded, end_of(slow)), std::numbers::sqrt2 * gap(end_of(slow), end_of(exact)));
  }
}

TEST_P(EngineTest, CancellingFreesThePagesOfAStepUnderWay) {
  Engine engine(backend(), kConfig, kExact, {.sequences = 2});
  const RequestId running = engine.add({random_ids(1, 40), 100});
  const RequestId other = engine.add({random_ids(2, 40), 5});
  const RequestId waiting = engine.add({random_ids(3, 40), 100});
  engine.step();
  engine.cancel(running);
  engine.cancel(waiting);
  while (!engine.idle()) {
    for (const Update& update : engine.step()) EXPECT_EQ(update.id, other);
  }
  EXPECT_EQ(engine.load().used_pages, 0);
}

TEST_P(EngineTest, RefusesWhatItCannotRun) {
  Engine engine(backend(), kConfig, kExact, {.cache_tokens = 160, .sequences = 4});
  for (const Request& request : std::vector<Request>{{{}, 1},
                                                     {{300}, 1},
                                                     {{-1}, 1},
                                                     {{1}, 0},
                                                     {{1}, 160},
                                                     {{1}, 50, {}, {}, 4},
                                                     {{1}, 1, {}, {}, 5},
                                                     {{1}, 1, {}, {.temperature = NAN}},
                                                     {{1}, 1, {}, {.temperature = 1}, 2},
                                                     {{1}, 1, {}, {}, 1, 1, 21}}) {
    EXPECT_THROW(engine.add(request), InputError);
  }
  EXPECT_TRUE(engine.idle());
  EXPECT_EQ(engine.run({{{1}, 159}})[0].tokens.size(), 159);
  EXPECT_EQ(engine.run({{{1}, 31, {}, {}, 4}})[0].tokens.size(), 31);
}

OCTAVO_ON_EACH_DEVICE(EngineTest);

}  // namespace
}  // namespace octavo::testing
