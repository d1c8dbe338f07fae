#include <algorithm>
#include <array>
#include <numeric>

#include "backend/bench.h"

namespace octavo::testing {
namespace {

/// Of all rows.
struct Steered {
  std::vector<int32_t> allowed;  ///< empty for no mask
  std::vector<LogitBias> biases;
};

struct Sampled {
  std::vector<Choice> chosen;
  std::vector<Choice> alternatives;
};

/// `history` is every row's sequence. The ids that a row may suppress are 1, 2, one that does not exist, and all
/// from 4.
Sampled sample(Bench& bench, const Tensor& logits, std::vector<SampleParams> params, std::vector<int32_t> history = {},
               const std::optional<Steered>& steered = {}) {
  int32_t alternatives = 0;
  for (size_t row = 0; row < params.size(); ++row) {
    params[row].key = random_bits(9, row);
    params[row].table = 0;
    params[row].length = static_cast<int32_t>(history.size());
    params[row].first_alternative = std::exchange(alternatives, alternatives + params[row].alternatives);
  }
  history.resize(2 * kPageSize);
  std::rotate(history.begin(), history.begin() + kPageSize, history.end());
  std::vector<int32_t> suppressed(logits.cols - 1);
  std::iota(suppressed.begin(), suppressed.end(), 1);
  suppressed.resize(std::max<size_t>(suppressed.size(), 3));
  suppressed[2] = INT32_MAX;
  Sample op{logits,
            bench.put(params),
            bench.put<int32_t>({1, 0}),
            Tensor::dense(bench.put(history), DType::i32, 2, kPageSize),
            bench.put(std::vector<Choice>(params.size())),
            bench.put(std::vector<Choice>(alternatives + 1)),
            bench.put(suppressed)};
  if (steered) {
    // The mask and the biases come second in their lists.
    const int64_t words = mask_words(logits.cols);
    std::vector<uint32_t> masks(2 * words);
    for (const int32_t id : steered->allowed) masks[words + id / 32] |= 1U << id % 32;
    std::vector<LogitBias> biases{{0, 99}};
    biases.insert(biases.end(), steered->biases.begin(), steered->biases.end());
    const Steering each{steered->allowed.empty() ? -1 : 1, 1, static_cast<int32_t>(steered->biases.size())};
    op.steering = bench.put(std::vector(params.size(), each));
    op.masks = Tensor::dense(bench.put(masks), DType::i32, 2, words);
    op.biases = bench.put(biases);
  }
  bench.run(op);
  return {bench.backend().download(op.chosen, logits.rows), bench.backend().download(op.alternatives, alternatives)};
}

class SampleTest : public OnEachDevice {
 protected:
  /// Of four tokens with the probabilities 0.1, 0.4, 0.3 and 0.2.
  static void expect_shares(const SampleParams& one, const std::array<double, 4>& expected,
                            const std::vector<int32_t>& history = {}, const std::optional<Steered>& steered = {}) {
    constexpr int64_t kSamples = 20000;
    const std::array weights{1.0F, 4.0F, 3.0F, 2.0F};
    Floats logits;
    for (int64_t i = 0; i < 4 * kSamples; ++i) logits.push_back(std::log(weights.at(i % 4)));
    Bench bench(backend());
    std::array<double, 4> shares{};
    for (const Choice& choice :
         sample(bench, bench.of(DType::f32, kSamples, logits), {kSamples, one}, history, steered).chosen) {
      ASSERT_NEAR(choice.log_probability, std::log(weights.at(choice.id) / 10), 1e-6);
      shares.at(choice.id) += 1.0 / kSamples;
    }
    for (size_t id = 0; id < 4; ++id)
      EXPECT_NEAR(shares.at(id), expected.at(id), expected.at(id) == 0 ? 0 : 0.012) << id;
  }
};

TEST_P(SampleTest, FollowsTheTemperature) {
  expect_shares({.sampling = {.temperature = 0}}, {0, 1, 0, 0});
  expect_shares({.sampling = {.temperature = 1}}, {0.1, 0.4, 0.3, 0.2});
  expect_shares({.sampling = {.temperature = 0.5}}, {1 / 30.0, 16 / 30.0, 9 / 30.0, 4 / 30.0});
  expect_shares({.sampling = {.temperature = 1}, .forced = 3}, {0, 0, 0, 1});
}

TEST_P(SampleTest, KeepsToItsLimits) {
  expect_shares({.sampling = {.temperature = 1, .top_k = 2}}, {0, 4 / 7.0, 3 / 7.0, 0});
  expect_shares({.sampling = {.temperature = 1, .top_p = 0.75}}, {0, 4 / 9.0, 3 / 9.0, 2 / 9.0});
  expect_shares({.sampling = {.temperature = 1, .top_k = 3, .top_p = 0.75}}, {0, 4 / 7.0, 3 / 7.0, 0});
  expect_shares({.sampling = {.temperature = 1, .top_p = 0}}, {0, 1, 0, 0});
  expect_shares({.sampling = {.temperature = 1, .min_p = 0.6}}, {0, 4 / 7.0, 3 / 7.0, 0});
}

TEST_P(SampleTest, ASuppressedTokenIsGoneBeforeTheLimitsApply) {
  expect_shares({.suppressed = 1}, {0, 0, 1, 0});
  expect_shares({.sampling = {.temperature = 1}, .suppressed = 3}, {1 / 3.0, 0, 0, 2 / 3.0});
  expect_shares({.sampling = {.temperature = 1, .top_k = 2}, .suppressed = 1}, {0, 0, 0.6, 0.4});
  expect_shares({.sampling = {.temperature = 1, .top_k = 3}, .suppressed = 2}, {1 / 3.0, 0, 0, 2 / 3.0});
  expect_shares({.sampling = {.temperature = 1, .top_p = 0.6}, .suppressed = 1}, {0, 0, 0.6, 0.4});
  expect_shares({.sampling = {.temperature = 1, .min_p = 0.3}, .suppressed = 1}, {1 / 6.0, 0, 3 / 6.0, 2 / 6.0});
  expect_shares({.sampling = {.temperature = 1, .repetition_penalty = 2}, .suppressed = 2}, {1 / 3.0, 0, 0, 2 / 3.0},
                {1});
}

TEST_P(SampleTest, OnlyTheRepetitionPenaltyCountsThePrompt) {
  std::vector<int32_t> history(17, 1);
  history.insert(history.end(), {2, 3, 2});
  const float half = std::log(2.0F);
  expect_shares({.sampling = {.temperature = 1, .presence_penalty = half}, .prompt_length = 17},
                {1 / 7.5, 4 / 7.5, 1.5 / 7.5, 1 / 7.5}, history);
  expect_shares({.sampling = {.temperature = 1, .frequency_penalty = half}, .prompt_length = 17},
                {1 / 6.75, 4 / 6.75, 0.75 / 6.75, 1 / 6.75}, history);
  expect_shares({.sampling = {.temperature = 1, .repetition_penalty = 2}, .prompt_length = 1},
                {1 / 8.0, 2 / 8.0, 3 / 8.0, 2 / 8.0}, {1});
}

TEST_P(SampleTest, LargeVocabulariesGiveTheReferencesChoices) {
  // With few rows, a cluster shares each.
  for (const auto& [size, rounds] : {std::pair<int64_t, int>{50257, 4}, {4099, 4}, {40, 4}, {151937, 1}, {16411, 2}}) {
    std::vector<SampleParams> params;
    for (int round = 0; round < rounds; ++round) {
      const auto most = static_cast<int32_t>(size - 10);
      params.insert(params.end(), {{.alternatives = 32},
                                   {.sampling = {.temperature = 0.7F}, .alternatives = 1},
                                   {.sampling = {.temperature = 1, .top_k = 30, .top_p = 0.5F}},
                                   {.sampling = {.temperature = 2, .top_k = 2000}},
                                   {.sampling = {.temperature = 1, .top_p = 0.1F, .repetition_penalty = 1.3F}},
                                   {.sampling = {.temperature = 1, .min_p = 0.2F}},
                                   {.alternatives = 8, .suppressed = most},
                                   {.sampling = {.temperature = 1, .top_k = 20, .top_p = 0.9F}, .suppressed = most}});
    }
    Bench bench(backend());
    Bench reference = reference_bench();
    // BF16 values, so that there are ties.
    const Floats logits = reference.read(reference.random(DType::bf16, std::ssize(params), size));
    const Sampled found = sample(bench, bench.of(DType::f32, std::ssize(params), logits), params, {3, 5});
    const Sampled expected = sample(reference, reference.of(DType::f32, std::ssize(params), logits), params, {3, 5});
    for (const auto part : {&Sampled::chosen, &Sampled::alternatives}) {
      for (size_t i = 0; !is_reference() && i < (expected.*part).size(); ++i) {
        EXPECT_EQ((found.*part)[i].id, (expected.*part)[i].id) << i << " of " << size;
        EXPECT_NEAR((found.*part)[i].log_probability, (expected.*part)[i].log_probability, 1e-5);
      }
    }
    std::vector<int32_t> ids(size);
    std::iota(ids.begin(), ids.end(), 0);
    std::ranges::stable_sort(ids, std::greater(), [&](int32_t id) { return logits[id]; });
    for (size_t rank = 0; rank < 32; ++rank) EXPECT_EQ(found.alternatives[rank].id, ids[rank]);
  }
}

TEST_P(SampleTest, MasksAndBiasesComeBeforeTheLimits) {
  const SampleParams plain{.sampling = {.temperature = 1}};
  expect_shares(plain, {0.1, 0.4, 0.3, 0.2}, {}, Steered{});
  expect_shares({}, {0, 0, 0, 1}, {}, Steered{{0, 3}});
  expect_shares(plain, {1 / 3.0, 0, 0, 2 / 3.0}, {}, Steered{{0, 3}});
  expect_shares({.sampling = {.temperature = 1, .top_k = 2}}, {0, 0, 0.6, 0.4}, {}, Steered{{0, 2, 3}});
  expect_shares({.sampling = {.temperature = 1, .top_k = 3}}, {0, 0, 0, 1}, {}, Steered{{3}});
  expect_shares(plain, {6 / 15.0, 4 / 15.0, 3 / 15.0, 2 / 15.0}, {}, Steered{{}, {{0, std::log(6.0F)}}});
  expect_shares(plain, {0, 0, 1, 0}, {}, Steered{{2}, {{2, -1e30F}}});
  expect_shares({.sampling = {.temperature = 1, .repetition_penalty = 2}}, {0.6, 0.4, 0, 0}, {1},
                Steered{{0, 1}, {{0, std::log(3.0F)}}});
}

TEST_P(SampleTest, SteeringInLargeVocabulariesGivesTheReferencesChoices) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  for (const auto& [size, rounds] : {std::pair<int32_t, int>{151937, 1}, {50257, 9}, {37, 2}}) {
    std::vector<SampleParams> params;
    for (int round = 0; round < rounds; ++round) {
      params.insert(params.end(), {{.alternatives = 3},
                                   {.sampling = {.temperature = 1, .top_k = 30, .top_p = 0.5F}},
                                   {.sampling = {.temperature = 1, .min_p = 0.1F, .repetition_penalty = 1.3F}}});
    }
    for (const int32_t gap : {1, 3, size / 2}) {
      Steered steered;
      for (int32_t id = size - 1; id >= 0; id -= gap) steered.allowed.push_back(id);
      if (gap != 3) steered.biases = {{size - 1, 2}, {5, -3}};
      const auto run = [&](Bench bench) {
        return sample(bench, bench.random(DType::f32, std::ssize(params), size), params, {3, 5}, steered).chosen;
      };
      const std::vector<Choice> found = run(Bench(backend()));
      const std::vector<Choice> expected = run(reference_bench());
      for (size_t row = 0; row < params.size(); ++row) {
        EXPECT_EQ(found[row].id, expected[row].id) << row << " of " << size;
        EXPECT_NEAR(found[row].log_probability, expected[row].log_probability, 1e-5);
      }
    }
  }
}

TEST_P(SampleTest, ARowThatIsNotFiniteGivesAValidIdAndNaN) {
  Bench bench(backend());
  const Tensor logits = bench.of(DType::f32, 3, {1, NAN, 2, INFINITY, 0, 0, -INFINITY, -INFINITY, 4});
  const Sampled found = sample(bench, logits, {3, {.sampling = {.temperature = 1, .top_k = 2, .top_p = 0.9F}}});
  for (int row = 0; row < 2; ++row)
    EXPECT_TRUE(found.chosen[row].id == 0 && std::isnan(found.chosen[row].log_probability));
  EXPECT_TRUE(found.chosen[2].id == 2 && found.chosen[2].log_probability == 0);
}

OCTAVO_ON_EACH_DEVICE(SampleTest);

}  // namespace
}  // namespace octavo::testing
