// The ops with which ranks share a vocabulary, against the definitions for a whole one.

#include "backend/bench.h"

namespace octavo::testing {
namespace {

class SplitVocabularyTest : public OnEachDevice {};

TEST_P(SplitVocabularyTest, IdsOutsideAShareHaveNoRow) {
  Bench bench(backend());
  const LocalIds op{bench.ids({-1, 0, 9, 10, 14, 15, 99}), 10, 5, bench.ids(std::vector<int32_t>(7, 77))};
  bench.run(op);
  EXPECT_EQ(backend().download(op.out.as<int32_t>(), 7), (std::vector<int32_t>{-1, -1, -1, 0, 4, -1, -1}));
}

TEST_P(SplitVocabularyTest, SharesGiveTheLossAndTheGradientOfTheWhole) {
  constexpr int64_t kRows = 301;
  constexpr int32_t kShare = 37;
  constexpr int64_t kRanks = 3;
  Bench bench(backend());
  const Tensor owners = bench.random_ids(kRows, 0, kRanks);
  const Tensor targets = bench.random_ids(kRows, 0, kShare);
  const Tensor shares = bench.empty(DType::f32, 2 * kRanks, kRows);
  std::vector<Tensor> logits;
  std::vector<Floats> values;
  for (int64_t rank = 0; rank < kRanks; ++rank) {
    logits.push_back(bench.random(DType::f32, kRows, kShare, 100));  // whose exponentials overflow FP32
    values.push_back(bench.read(logits.back()));
    bench.run(CrossEntropy{logits.back(), targets, shares.slice_rows(2 * rank, 1), shares.slice_rows(2 * rank + 1, 1)});
  }
  const std::vector<int32_t> owner = backend().download(owners.as<int32_t>(), kRows);
  const std::vector<int32_t> target = backend().download(targets.as<int32_t>(), kRows);

  for (int32_t rank = 0; rank < kRanks; ++rank) {
    Floats losses;
    Floats gradient;
    for (int64_t row = 0; row < kRows; ++row) {
      double total = 0;
      for (const Floats& share : values) {
        for (const float logit : std::span(share).subspan(row * kShare, kShare)) total += std::exp(double{logit});
      }
      losses.push_back(static_cast<float>(std::log(total) - values[owner[row]][row * kShare + target[row]]));
      for (int64_t col = 0; col < kShare; ++col) {
        const double wanted = owner[row] == rank && target[row] == col ? 1 : 0;
        gradient.push_back(static_cast<float>(std::exp(double{values[rank][row * kShare + col]}) / total - wanted));
      }
    }
    const MergeLosses merge{.shares = shares,
                            .owners = owners,
                            .targets = targets,
                            .rank = rank,
                            .losses = bench.empty(DType::f32, 1, kRows),
                            .log_sums = bench.empty(DType::f32, 1, kRows),
                            .own_targets = bench.random_ids(kRows, 0, 1)};
    bench.run(merge);
    const Tensor out = bench.empty(DType::f32, kRows, kShare);
    bench.run(CrossEntropyBackward{
        logits[rank], merge.own_targets, merge.log_sums, bench.of(DType::f32, 1, Floats(kRows, 1)), {out}});
    EXPECT_LT(relative_error(bench.read(merge.losses), losses), tolerance_of(DType::f32)) << rank;
    EXPECT_LT(relative_error(bench.read(out), gradient), tolerance_of(DType::f32)) << rank;
  }
}

OCTAVO_ON_EACH_DEVICE(SplitVocabularyTest);

}  // namespace
}  // namespace octavo::testing
