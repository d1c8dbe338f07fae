#include <numeric>

#include "backend/bench.h"

namespace octavo::testing {
namespace {

constexpr int64_t kSize = 4096;

/// AdamW on one buffer whose weights start at one.
class Descent {
 public:
  Descent(Backend& backend, DType dtype, bool fp8_moments = false)
      : bench_(backend),
        control_(bench_.put<StepControl>({{}})),
        updates_(bench_.put<int32_t>({0})),
        op_{{.weight_decay = 0},
            control_,
            bench_.of(dtype, 1, Floats(kSize, 1)),
            bench_.of(dtype, 1, Floats(kSize)),
            bench_.of(fp8_moments ? DType::e4m3 : dtype, 1, Floats(kSize)),
            bench_.of(fp8_moments ? DType::e4m3 : dtype, 1, Floats(kSize)),
            fp8_moments ? bench_.of(DType::f32, 1, Floats(2 * kSize / kBlockSize)) : Tensor{}} {}

  StepControl step(const Floats& grads, float rate, float amax = 1) {
    write_floats(bench_.backend(), grads, op_.grads);
    const StepControl start{.rounding_key = random_bits(7, steps_++), .learning_rate = rate};
    bench_.backend().upload<StepControl>({&start, 1}, control_);
    bench_.run(Dot{op_.grads, op_.grads, &control_->grad_squares});
    bench_.run(DecideStep{op_.settings, control_, updates_, bench_.put<Scale>({{}, {.amax = amax}}), 2});
    bench_.run(op_);
    return bench_.get(control_);
  }

  Floats weights() const { return bench_.read(op_.weights); }
  Floats grads() const { return bench_.read(op_.grads); }
  Floats first_moments() const { return bench_.read(op_.first_moments); }
  int32_t updates() const { return bench_.get(updates_); }

 private:
  Bench bench_;
  StepControl* control_;
  int32_t* updates_;
  AdamW op_;
  uint64_t steps_ = 0;
};

class OptimizerTest : public OnEachDevice {};

TEST_P(OptimizerTest, ClipsTheGradientAndThenZeroesIt) {
  Descent descent(backend(), DType::f32);
  EXPECT_FLOAT_EQ(descent.step(Floats(kSize, 0.5F), 0.25F).grad_norm, 32);
  EXPECT_NEAR(descent.first_moments().back(), 0.1 * 0.5 / 32, 1e-8);
  EXPECT_NEAR(descent.weights().back(), 0.75, 1e-6);  // Adam's first step is as long as the rate
  EXPECT_EQ(descent.grads(), Floats(kSize));
}

TEST_P(OptimizerTest, Bf16KeepsUpdatesFarBelowItsSpacing) {
  // Each update is 1/390 of the spacing below 1, so rounding to nearest would never move.
  for (const DType dtype : {DType::f32, DType::bf16}) {
    Descent descent(backend(), dtype);
    for (int step = 0; step < 200; ++step) descent.step(Floats(kSize, 0.01F), 1e-5F);
    const Floats weights = descent.weights();
    const double moved = 1 - std::accumulate(weights.begin(), weights.end(), 0.0) / kSize;
    EXPECT_NEAR(moved, 2e-3, 1.5e-4) << name_of(dtype);
  }
}

TEST_P(OptimizerTest, RoundsAsTheReferenceDoes) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  const auto descend = [](Backend& device, bool fp8_moments) {
    Descent descent(device, DType::bf16, fp8_moments);
    Floats grads(kSize);
    for (int64_t i = 0; i < kSize; ++i) grads[i] = random_normal(3, i);
    for (int step = 0; step < 3; ++step) descent.step(grads, 3e-3F);
    return descent.weights();
  };
  // Other random bits would give about 3e-3.
  for (const bool fp8_moments : {false, true}) {
    EXPECT_LT(relative_error(descend(backend(), fp8_moments), descend(*shared_backend(DeviceChoice::cpu), fp8_moments)),
              3e-4);
  }
}

TEST_P(OptimizerTest, Fp8MomentsFollowFp32OnesOverFourOrdersOfMagnitude) {
  const auto moves = [](DType dtype, bool fp8_moments) {
    Descent descent(backend(), dtype, fp8_moments);
    for (int64_t step = 0; step < 100; ++step) {
      Floats grads(kSize);
      for (int64_t i = 0; i < kSize; ++i)
        grads[i] = (0.5F + random_normal(step, i)) * std::pow(0.1F, static_cast<float>(2 + i % 5));
      descent.step(grads, 0.02F);
    }
    Floats moved = descent.weights();
    for (float& weight : moved) weight = 1 - weight;
    return moved;
  };
  const Floats exact = moves(DType::f32, false);
  const Floats found = moves(DType::bf16, true);
  EXPECT_LT(relative_error(found, exact), 0.1);
  EXPECT_NEAR(std::accumulate(found.begin(), found.end(), 0.0) / std::accumulate(exact.begin(), exact.end(), 0.0), 1,
              0.02);
}

TEST_P(OptimizerTest, AnFp8MomentWhoseGradientHasStoppedComesToRest) {
  Descent descent(backend(), DType::bf16, true);
  Floats grads(kSize, 0.01F);
  descent.step(grads, 0.01F);
  for (int64_t i = 0; i < kSize; i += 2) grads[i] = 0;
  for (int step = 0; step < 250; ++step) descent.step(grads, 0);
  const Floats before = descent.weights();
  descent.step(grads, 0.5F);
  const Floats after = descent.weights();
  for (int64_t i = 0; i < kSize; ++i) ASSERT_EQ(after[i] == before[i], i % 2 == 0) << i;
}

TEST_P(OptimizerTest, SkipsAStepThatIsNotFinite) {
  Descent descent(backend(), DType::bf16);
  Floats grads(kSize, 1);
  EXPECT_EQ(descent.step(grads, 0.5F, INFINITY).skipped, 1);
  grads[100] = NAN;
  EXPECT_EQ(descent.step(grads, 0.5F).skipped, 1);
  EXPECT_EQ(descent.updates(), 0);
  EXPECT_EQ(descent.weights(), Floats(kSize, 1));
  EXPECT_EQ(descent.first_moments(), Floats(kSize));
  EXPECT_EQ(descent.grads(), Floats(kSize));
  EXPECT_EQ(descent.step(Floats(kSize, 1), 0.5F).skipped, 0);
  EXPECT_NEAR(descent.weights().front(), 0.5, 4e-3);
}

OCTAVO_ON_EACH_DEVICE(OptimizerTest);

}  // namespace
}  // namespace octavo::testing
