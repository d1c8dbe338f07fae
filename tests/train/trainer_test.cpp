#include "train/step/trainer.h"

#include "backend/bench.h"
#include "model/arch/presets.h"
#include "train/schedule.h"

namespace octavo::testing {
namespace {

TrainerOptions options_for(const std::string& preset, bool fp8, int64_t intermediate_size = 88) {
  UniformConfig config = UniformConfig::of(find_preset(preset)->config);
  config.model.vocabulary = 101;
  config.model.hidden_size = 64;
  config.layers = 3;
  config.attention.heads = {2, preset == "tiny" ? 1 : 2, 32};
  config.mlp.intermediate_size = intermediate_size;
  return {.config = config.stacked(),
          .numerics = {.weights = DType::f32, .fp8_blocks = fp8, .fp8_head = fp8},
          .shape = BatchShape::rows(2, 24),
          .accumulate = 2};
}

Batch batch_of(uint64_t key, const std::vector<int32_t>& lengths = {24, 24}) {
  Batch batch;
  for (const int32_t length : lengths) {
    std::vector<int32_t> ids(length + 1);
    for (size_t i = 0; i < ids.size(); ++i)
      ids[i] = static_cast<int32_t>(random_bits(key, batch.tokens.size() + i) % 101);
    batch.add_text(ids);
  }
  return batch;
}

struct Outcome {
  std::vector<double> losses;
  Floats weights;
  Floats scales;

  bool operator==(const Outcome&) const = default;
};

Floats flatten(const SavedScales& scales) {
  Floats values;
  for (const auto& [name, scale] : scales) {
    values.push_back(scale.multiplier);
    values.insert(values.end(), scale.history.begin(), scale.history.end());
  }
  return values;
}

class TrainerTest : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (!IsSkipped()) exact_ = open_backend(GetParam(), true);
  }

  static RecipeKind blocks_if_supported() {
    return backend().info().why_no_blocks.empty() ? RecipeKind::block : RecipeKind::current;
  }

  /// Three steps on the deterministic back end. `between` runs after each.
  Outcome train(const TrainerOptions& options, const std::vector<int32_t>& lengths = {24, 24},
                const std::function<void(Trainer&)>& between = {}) {
    Trainer trainer(*exact_, options);
    trainer.model().randomize(*exact_, 1);
    trainer.start(batch_of(2, lengths), {});
    Outcome outcome;
    for (uint64_t step = 1; step <= 3; ++step) {
      trainer.submit(static_cast<int64_t>(step), 1e-3,
                     std::vector{batch_of(2 * step, lengths), batch_of(2 * step + 1, lengths)});
      outcome.losses.push_back(trainer.collect().loss);
      if (between) between(trainer);
    }
    outcome.weights = read_floats(*exact_, trainer.model().weights().matrices);
    outcome.scales = flatten(trainer.model().scales().save(*exact_));
    return outcome;
  }

 private:
  std::unique_ptr<Backend> exact_;
};

TEST_P(TrainerTest, RecomputationChangesNothing) {
  for (const char* preset : {"tiny", "minigpt"}) {
    for (const bool fp8 : {has_fp8(), false}) {
      TrainerOptions options = options_for(preset, fp8);
      const Outcome kept = train(options);
      for (const RecomputePlan recompute :
           {RecomputePlan{Recompute::layer}, {Recompute::mlp}, {Recompute::layer, 2}, {Recompute::mlp, 1}}) {
        options.recompute = recompute;
        EXPECT_TRUE(train(options) == kept) << preset << " " << fp8 << " " << recompute.layers;
      }
    }
  }
}

TEST_P(TrainerTest, RecomputationChangesNothingUnderOtherRecipesOrLora) {
  for (const RecipeKind recipe : {RecipeKind::current, blocks_if_supported()}) {
    for (const std::optional<LoraSettings>& lora : {std::optional<LoraSettings>{}, {{.rank = 4, .alpha = 8}}}) {
      TrainerOptions options = options_for("tiny", has_fp8());
      options.numerics.recipe.kind = recipe;
      for (LayerSpec& layer : options.config.layers) layer.attention().qk_norm = QkNorm::before_rope;
      options.lora = lora;
      const Outcome kept = train(options);
      options.recompute = {Recompute::layer};
      EXPECT_TRUE(train(options) == kept);
    }
  }
}

TEST_P(TrainerTest, OneLayoutOfTheWeightsChangesNothing) {
  for (const RecipeKind recipe : {RecipeKind::delayed, RecipeKind::current, blocks_if_supported()}) {
    TrainerOptions options = options_for("tiny", has_fp8(), 128);
    options.numerics.recipe.kind = recipe;
    const Outcome two = train(options);
    options.weight_layouts = WeightLayouts::one;
    EXPECT_TRUE(train(options) == two);
  }
}

TEST_P(TrainerTest, RecomputationChangesNothingInFusedKernels) {
  TrainerOptions options = options_for("tiny", has_fp8(), 128);
  options.numerics.fp8_swiglu_inputs = has_fp8();
  options.shape = BatchShape::rows(2, 80);
  const Outcome kept = train(options, {80, 70});
  for (const Recompute keep : {Recompute::layer, Recompute::mlp}) {
    options.recompute = {keep};
    EXPECT_TRUE(train(options, {80, 70}) == kept);
  }
}

TEST_P(TrainerTest, BlocksDoNotHideAnInfinityBySaturating) {
  TrainerOptions options = options_for("minigpt", has_fp8());
  options.numerics.recipe.kind = blocks_if_supported();
  Trainer trainer(backend(), options);
  const Model& model = trainer.model();
  model.randomize(backend(), 1);
  const Tensor weight = model.weights().of(model.layout().at("layers.1.down.weight"));
  write_floats(backend(), Floats{INFINITY}, weight.slice_rows(3, 1).slice_cols(5, 1));
  trainer.start(batch_of(1), {});
  trainer.submit(1, 1e-3, std::vector{batch_of(1)});
  EXPECT_TRUE(trainer.collect().skipped);
}

TEST_P(TrainerTest, ValidationChangesNothing) {
  const TrainerOptions options = options_for("tiny", has_fp8());
  const auto validate = [](Trainer& trainer) {
    const Context context = trainer.model().validation_context(trainer.backend());
    EXPECT_NEAR(trainer.pass().measure(context, batch_of(99)) / 48, std::log(101), 0.2);
  };
  EXPECT_TRUE(train(options, {24, 24}, validate) == train(options));
}

TEST_P(TrainerTest, PaddingChangesNoAmaxLossOrGradient) {
  for (const char* preset : {"tiny", "minigpt"}) {
    TrainerOptions options = options_for(preset, has_fp8());
    options.shape = {.tokens = 31, .longest = 24, .documents = 2, .equal_rows = false};
    const Outcome tight = train(options, {24, 7});
    options.shape = {.tokens = 60, .longest = 30, .documents = 5, .equal_rows = false};
    const Outcome roomy = train(options, {24, 7});
    EXPECT_LT(relative_error(roomy.scales, tight.scales), 1e-5) << preset;
    EXPECT_LT(relative_error(roomy.weights, tight.weights), 1e-5) << preset;
    EXPECT_NEAR(roomy.losses.back(), tight.losses.back(), 1e-5) << preset;
  }
}

/// Steps of one micro-batch each, from nearly empty to 700 tokens. `before` runs before each.
Outcome train_unevenly(Backend& backend, const TrainerOptions& options,
                       const std::function<void(Trainer&)>& before = {}) {
  Trainer trainer(backend, options);
  trainer.model().randomize(backend, 1);
  trainer.start(batch_of(0, {300, 280}), {});
  Outcome outcome;
  int64_t step = 0;
  for (const std::vector<int32_t>& lengths : {std::vector{300, 101, 299}, {3}, {129, 200}, {290, 1, 250}}) {
    if (before) before(trainer);
    ++step;
    trainer.submit(step, 1e-3, std::vector{batch_of(step, lengths)});
    const StepResult result = trainer.collect();
    EXPECT_FALSE(result.skipped) << step;
    outcome.losses.push_back(result.loss);
  }
  outcome.weights = read_floats(backend, trainer.model().weights().matrices);
  return outcome;
}

TEST_P(TrainerTest, SmallerPassesAndHeadChunksChangeNoResult) {
  TrainerOptions options = options_for("tiny", false);
  options.numerics.activations = DType::f32;
  options.shape = {.tokens = 700, .longest = 300, .documents = 3, .equal_rows = false};
  const Outcome tight = train_unevenly(backend(), options);
  for (const bool has_smaller : {false, true}) {
    options.shape.tokens = 1500;
    options.takes_logprob_gradients = has_smaller;
    const Outcome roomy = train_unevenly(backend(), options, [&](Trainer& trainer) {
      EXPECT_EQ(trainer.pass_for(batch_of(1, {129, 200})).shape().tokens, has_smaller ? 384 : 1500);
      EXPECT_EQ(trainer.pass().chunks_for(700), (std::vector<HeadChunk>{{0, 1024}}));
    });
    EXPECT_LT(relative_error(roomy.weights, tight.weights), 1e-4);
    EXPECT_NEAR(roomy.losses.back(), tight.losses.back(), 1e-4);
  }
}

// Passes of several sizes share their memory, so padding may hold anything.
TEST_P(TrainerTest, APassReadsNothingThatAnEarlierOneLeft) {
  const auto poison = [](Trainer& trainer) {
    const auto parts = trainer.memory().parts();
    const int64_t bytes = std::ranges::find(parts, "activations", [](const auto& part) { return part.first; })->second;
    const std::vector<int32_t> not_numbers(bytes / 4, -1);
    trainer.backend().upload<int32_t>(not_numbers, trainer.pass().batch().words().as<int32_t>());
  };
  for (const int64_t head_size : {32, 128, 256}) {
    for (const int64_t documents : {3, 40}) {  // many short ones take other kernels
      TrainerOptions options = options_for("tiny", has_fp8(), 128);
      options.config.layers.resize(1);
      options.config.layers[0].attention().heads.size = head_size;
      options.config.layers[0].attention().qk_norm = documents == 3 ? QkNorm::before_rope : QkNorm::none;
      options.shape = {.tokens = 768, .longest = 300, .documents = documents, .equal_rows = false};
      options.takes_logprob_gradients = true;
      EXPECT_NEAR(train_unevenly(backend(), options, poison).losses.back(), std::log(101), 0.2) << head_size;
    }
  }
}

TEST_P(TrainerTest, AStepThatIsNotFiniteLeavesNoTrace) {
  Trainer trainer(backend(), options_for("tiny", has_fp8()));
  const Model& model = trainer.model();
  model.randomize(backend(), 1);
  // One token's embedding is broken, and only one batch has that token.
  write_floats(backend(), Floats(64, INFINITY), model.decoder().tokens.table.slice_rows(100, 1));
  std::vector<Batch> clean{batch_of(1)};
  std::replace(clean[0].tokens.begin(), clean[0].tokens.end(), 100, 0);
  std::vector<Batch> broken = clean;
  broken[0].tokens[5] = 100;
  trainer.start(clean[0], {});

  const Floats before = read_floats(backend(), model.weights().matrices);
  trainer.submit(1, 1e-3, broken);
  EXPECT_TRUE(trainer.collect().skipped);
  EXPECT_EQ(read_floats(backend(), model.weights().matrices), before);
  for (const float value : flatten(model.scales().save(backend()))) ASSERT_TRUE(std::isfinite(value));
  trainer.submit(2, 1e-3, clean);
  const StepResult next = trainer.collect();
  EXPECT_FALSE(next.skipped);
  EXPECT_NEAR(next.loss, std::log(101), 0.2);
}

OCTAVO_ON_EACH_DEVICE(TrainerTest);

/// Of a preset at its full size, without allocating any of it.
int64_t planned_bytes(const std::string& name, bool fp8, Recompute keep) {
  const Preset& preset = *find_preset(name);
  Memory memory;
  const Model model({preset.config, {.fp8_blocks = fp8, .fp8_head = fp8}, preset.sequence, true}, memory);
  const Pass pass(model, BatchShape::rows(preset.rows, preset.sequence), {keep}, memory);
  return memory.total();
}

TEST(MemoryPlan, Fp8KeepsLessThanBf16AndRecomputationLessStill) {
  for (const char* name : {"small", "minigpt", "llama-1b", "llama-8b-quarter"}) {
    EXPECT_LT(planned_bytes(name, true, Recompute::none), planned_bytes(name, false, Recompute::none)) << name;
    EXPECT_LT(planned_bytes(name, true, Recompute::mlp), planned_bytes(name, true, Recompute::none)) << name;
    EXPECT_LT(planned_bytes(name, true, Recompute::layer), planned_bytes(name, true, Recompute::mlp)) << name;
  }
}

TEST(MemoryPlan, AFrozenModelIsHeldOnceInFp8) {
  const ModelConfig config = find_preset("llama-8b")->config;
  const int64_t embedding = config.vocabulary * config.hidden_size;
  for (const RecipeKind recipe : {RecipeKind::delayed, RecipeKind::block}) {
    Memory memory;
    const Model model({config, {.fp8_blocks = true, .fp8_head = true, .recipe = {recipe}}, 2048, true, {{16, 32}}},
                      memory);
    EXPECT_EQ(model.trained_layout().count(), 41'943'040);  // as PEFT counts for rank 16 on every linear layer
    int64_t adapters = model.weights().matrices.row_bytes();
    for (const Parameter& matrix : model.layout().all()) {  // with each layer's `b`s joined, in BF16
      if (matrix.role == Parameter::Role::linear) adapters += std::ssize(matrix.parts) * 16 * matrix.rows * 2;
    }
    const int64_t frozen = memory[Use::weights].peak() + memory[Use::cast_weights].peak() - adapters;
    EXPECT_NEAR(static_cast<double>(frozen) / static_cast<double>(model.layout().count() + embedding), 1, 0.002);
  }
}

TEST(Presets, HaveThePublishedParameterCounts) {
  EXPECT_EQ(ParameterLayout(find_preset("llama-1b")->config).count(), 1'235'814'400);
  EXPECT_EQ(ParameterLayout(find_preset("llama-8b")->config).count(), 8'030'261'248);
}

TEST(Presets, CountFlopsAsTheYardstickDoes) {
  constexpr double kBlock = 4096.0 * (2 * 4096 + 2 * 1024 + 3 * 14336);
  EXPECT_EQ(find_preset("llama-8b-quarter")->config.training_flops(4096),
            6 * (8 * kBlock + 4096.0 * 32768) + 6.0 * 8 * 4096 * 4096);
}

TEST(RateSchedule, HoldsThenFallsAndWindsDownAfterAPlateau) {
  RateSchedule rates{.peak = 2, .warmup = 10, .steps = 1000, .final_share = 0, .kind = ScheduleKind::linear};
  EXPECT_EQ(rates.last_held_step(), 300);
  EXPECT_DOUBLE_EQ(rates.at(5), 1);
  EXPECT_DOUBLE_EQ(rates.at(301), 2);
  EXPECT_DOUBLE_EQ(rates.at(651), 1);
  EXPECT_DOUBLE_EQ(rates.at(1000), 2.0 / 700);
  EXPECT_FALSE(rates.fall_after(700));
  ASSERT_TRUE(rates.fall_after(198));
  EXPECT_EQ(std::pair(rates.steps, rates.last_held_step().value_or(0)), std::pair(int64_t{297}, int64_t{198}));
  EXPECT_DOUBLE_EQ(rates.at(198), 2);
  EXPECT_DOUBLE_EQ(rates.at(248), 1);
  EXPECT_DOUBLE_EQ(rates.at(297), 0.02);
}

TEST(RateSchedule, WarmsUpAndFollowsACosine) {
  const RateSchedule rates{.peak = 2, .warmup = 100, .steps = 1000};
  EXPECT_DOUBLE_EQ(rates.at(1), 0.02);
  EXPECT_DOUBLE_EQ(rates.at(50), 1);
  EXPECT_NEAR(rates.at(501), 1.1, 1e-12);
  EXPECT_NEAR(rates.at(1000), 0.2, 1e-5);
  EXPECT_DOUBLE_EQ((RateSchedule{.peak = 2, .steps = 5}.at(1)), 2);
}

}  // namespace
}  // namespace octavo::testing
