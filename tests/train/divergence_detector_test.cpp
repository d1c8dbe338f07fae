#include <gmock/gmock.h>

#include "core/random.h"
#include "train/guard/ladder.h"

namespace octavo {
namespace {

using ::testing::ElementsAre;

/// The first alarm, where `make` fills in each step.
std::optional<Alarm> first_alarm(int64_t steps, const std::function<void(StepResult&)>& make, bool fp8 = true) {
  DivergenceDetector detector({.fp8 = fp8, .last_step = INT64_MAX});
  for (int64_t step = 1; step <= steps; ++step) {
    StepResult result{.step = step,
                      .loss = 2 + 7 * std::exp(-static_cast<double>(step) / 50) + 0.05 * random_normal(1, step)};
    make(result);
    if (std::optional<Alarm> alarm = detector.add(result)) return alarm;
  }
  return {};
}

int64_t step_of(const std::optional<Alarm>& alarm) { return alarm ? alarm->step : 0; }

TEST(DivergenceDetector, StaysQuietThroughHeavyTails) {
  for (const uint64_t share : {5, 25, 45, 60}) {
    for (uint64_t key = 0; key < 25; ++key) {
      const auto uneven = [&](StepResult& step) {
        step.loss += random_bits(key, step.step) % 100 < share ? 4 + random_normal(key, step.step) : 0;
      };
      EXPECT_EQ(step_of(first_alarm(4000, uneven)), 0) << share << " " << key;
    }
  }
}

TEST(DivergenceDetector, LetsASpikePassButNotAJump) {
  const auto rise_for = [](int64_t steps) {
    return [=](StepResult& step) { step.loss += step.step > 500 && step.step <= 500 + steps ? 1 : 0; };
  };
  EXPECT_EQ(step_of(first_alarm(1000, rise_for(9))), 0);
  EXPECT_EQ(step_of(first_alarm(1000, rise_for(40))), 510);
  EXPECT_EQ(step_of(first_alarm(1000, rise_for(40), false)), 0);
  EXPECT_EQ(step_of(first_alarm(1000, rise_for(500), false)), 550);
}

/// The step of the first alarm in a fine-tune with these losses, whose settings may change after a step.
int64_t alarm_in_tuning(std::optional<double> headroom, const std::function<double(int64_t)>& loss_at,
                        int64_t change = 0) {
  DivergenceDetector detector({.headroom = headroom, .last_step = INT64_MAX});
  for (int64_t step = 1; step <= 300; ++step) {
    if (detector.add({.step = step, .loss = loss_at(step) + 0.02 * random_normal(1, step)})) return step;
    if (step == change) detector.restart_course();
  }
  return 0;
}

TEST(DivergenceDetector, TakesNoEarlyDamageForTheLevel) {
  for (const int64_t first : {2, 4, 9, 15, 20, 25}) {
    const auto damaged = [=](int64_t step) { return step < first ? 2 : 2.7; };
    EXPECT_EQ(alarm_in_tuning(0.1, damaged), first + 9);
    if (first > 3) {  // among very few losses, the jump itself counts as noise for a step
      EXPECT_THAT(alarm_in_tuning({}, damaged), ::testing::AnyOf(first + 9, first + 10));
    }
  }
  EXPECT_EQ(alarm_in_tuning(0.1, [](int64_t step) { return step == 1 ? 2.0 : step % 2 == 0 ? 5 : 11; }), 11);
}

TEST(DivergenceDetector, TakesNoEasyFirstBatchForTheLevel) {
  EXPECT_EQ(alarm_in_tuning(2.5, [](int64_t step) { return step == 1 ? 0.5 : 3; }), 0);
  EXPECT_EQ(alarm_in_tuning({}, [](int64_t step) { return step == 1 ? 0.5 : 3; }), 0);
}

TEST(DivergenceDetector, TellsAnotherLossFromDamageAfterAChangeOfSettings) {
  EXPECT_EQ(alarm_in_tuning(
                0, [](int64_t step) { return step <= 100 ? 2.0 : 5; }, 100),
            0);
  EXPECT_EQ(alarm_in_tuning(
                0, [](int64_t step) { return step <= 101 ? 2.0 : 2.8; }, 100),
            0);
  EXPECT_EQ(alarm_in_tuning(
                0, [](int64_t step) { return step <= 101 ? 2.0 : 5; }, 100),
            111);
}

TEST(DivergenceDetector, SeesASlowRise) {
  const auto rise = [](StepResult& step) {
    step.loss += static_cast<double>(std::max<int64_t>(step.step - 1000, 0)) / 500;
  };
  EXPECT_THAT(step_of(first_alarm(3000, rise)), ::testing::AllOf(::testing::Gt(1150), ::testing::Lt(1400)));
}

TEST(DivergenceDetector, NamesATensorThatKeepsSaturating) {
  const auto every = [](int64_t steps, const char* tensor) {
    return [=](StepResult& step) {
      if (step.step % steps == 0) step.overshoots = {{tensor, 50}};
    };
  };
  const Alarm alarm = first_alarm(1000, every(20, "layers.7.down.input")).value_or(Alarm());
  EXPECT_EQ(alarm.step, 80);
  EXPECT_EQ(alarm.cause, "saturation");
  EXPECT_THAT(alarm.layers, ElementsAre("7"));
  EXPECT_EQ(step_of(first_alarm(1000, every(100, "layers.7.down.input"))), 0);
  EXPECT_EQ(step_of(first_alarm(1000, every(5, "layers.7.down.grad"))), 0);
  EXPECT_EQ(step_of(first_alarm(1000, every(2, "head.grad"))), 16);
}

TEST(DivergenceDetector, BearsALoneSkip) {
  EXPECT_EQ(step_of(first_alarm(1000, [](StepResult& step) { step.skipped = step.step % 50 == 0; })), 0);
  EXPECT_EQ(step_of(first_alarm(1000, [](StepResult& step) { step.skipped = step.step % 5 == 0; })), 15);
}

std::vector<std::string> climb(const DeviceInfo& device, const std::vector<std::vector<std::string>>& blamed) {
  Fallback fallback;
  std::vector<std::string> rungs;
  for (const std::vector<std::string>& layers : blamed) {
    PrecisionSettings precision{.compute = Precision::fp8};
    fallback.apply(precision, device);
    fallback = fallback.after({.layers = layers}, precision, 4, device);
    rungs.push_back(fallback.flags());
  }
  return rungs;
}

TEST(Ladder, GoesFromTheRecipeOverTheLayersToBf16) {
  EXPECT_THAT(climb({}, {{"2"}, {"2"}, {"head", "0"}, {"3"}}),
              ElementsAre("--recipe block", "--recipe block --bf16-layers 2",
                          "--recipe block --head-precision bf16 --bf16-layers 2 0", "--precision bf16"));
  EXPECT_THAT(climb({.why_no_blocks = "an older GPU"}, {{}, {}}),
              ElementsAre(::testing::StartsWith("--recipe current"), "--precision bf16"));
}

}  // namespace
}  // namespace octavo
