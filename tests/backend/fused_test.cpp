// A GEMM and the op after it, against the two in turn on the CPU back end.

#include "backend/bench.h"

namespace octavo::testing {
namespace {

struct FusedCase {
  int64_t rows;
  int64_t cols;
  int64_t depth;
  int64_t live;
};

using FusedResults = std::vector<Floats>;

/// Its operands are small integers, so that even fast accumulation is exact.
Gemm gemm_of(Bench& bench, const FusedCase& c, int64_t cols, DType format = DType::e4m3) {
  const auto operand = [&](DType dtype, int64_t rows, float inverse) {
    Floats values(rows * c.depth);
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(random_bits(rows + c.live, i) % 5) - 2;
    const Layouts cast{.fp8 = bench.empty(dtype, rows, c.depth), .scale = bench.put<Scale>({{.inverse = inverse}})};
    bench.run(Cast{bench.of(DType::f32, rows, values), cast});
    return cast.scaled();
  };
  return {.a = operand(format, c.rows, 0.25F),
          .b = operand(DType::e4m3, cols, 0.125F),
          .out = {nullptr, DType::bf16, c.rows, cols, padded(cols)},
          .fast_accumulation = true};
}

Layouts cast_to(Bench& bench, DType format, int64_t rows, int64_t cols) {
  return {.fp8 = bench.empty(format, rows, cols), .scale = bench.put<Scale>({{1 / 24.0F, 24}}), .record_amax = true};
}

const int32_t* live_of(Bench& bench, const FusedCase& c) { return bench.put<int32_t>({static_cast<int32_t>(c.live)}); }

class FusedTest : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (!IsSkipped() && !HasFailure() && !has_fp8()) GTEST_SKIP() << "this device has no FP8";
  }

  /// An FP8 value on a boundary may round either way, which is far rarer than `tolerance` allows.
  static void check(double tolerance, const std::function<FusedResults(Bench&, const FusedCase&)>& run) {
    OCTAVO_SKIP_ON_THE_REFERENCE();
    // Ragged edges, a lone half tile, more tiles than multiprocessors, and sizes that only the plain kernels take.
    for (const FusedCase& c :
         {FusedCase{256, 256, 128, 256}, FusedCase{133, 384, 200, 131}, FusedCase{700, 128, 528, 300},
          FusedCase{2300, 2176, 48, 2300}, FusedCase{40, 256, 64, 40}, FusedCase{140, 192, 32, 140}}) {
      SCOPED_TRACE(::testing::Message() << c.rows << " × " << c.cols << " × " << c.depth);
      Bench reference = reference_bench();
      Bench bench(backend());
      const FusedResults expected = run(reference, c);
      const FusedResults found = run(bench, c);
      for (size_t i = 0; i < found.size(); ++i)
        EXPECT_LT(relative_error(found[i], expected[i]), tolerance) << "output " << i;
    }
  }
};

TEST_P(FusedTest, AnOverflowInSwigluStaysNotFiniteUntilTheScalesAreUpdated) {
  const FusedCase c{256, 256, 128, 256};
  Bench bench(backend());
  Gemm gemm = gemm_of(bench, c, 2 * c.cols);
  gemm.out = bench.empty(DType::bf16, c.rows, 2 * c.cols);
  gemm.a.scales = bench.of(DType::f32, 1, {1e25F});  // gates and values stay finite, and their products do not
  const Activation next{.out = cast_to(bench, DType::e4m3, c.rows, c.cols)};
  bench.run(GemmThen<Activation>{gemm, next});
  const float inverse = bench.get(next.out.scale).inverse;
  EXPECT_TRUE(std::ranges::any_of(bench.read(next.out.fp8), [&](float code) { return std::isnan(code * inverse); }));
  bench.run(UpdateScales{next.out.scale, bench.of(DType::f32, 1, {1, 1})});
  EXPECT_FLOAT_EQ(bench.get(next.out.scale).inverse, 1 / 24.0F);
}

TEST_P(FusedTest, GatedActivations) {
  for (const auto& [kind, keeps_bf16] : {std::pair(ActivationKind::swiglu, false),
                                         {ActivationKind::swiglu, true},
                                         {ActivationKind::geglu, false},
                                         {ActivationKind::geglu, true}}) {
    check(1e-3, [&, kind = kind, keeps_bf16 = keeps_bf16](Bench& bench, const FusedCase& c) {
      Gemm gemm = gemm_of(bench, c, 2 * c.cols);
      Activation next{.kind = kind, .out = cast_to(bench, DType::e4m3, c.rows, c.cols), .live_rows = live_of(bench, c)};
      if (keeps_bf16) gemm.out = bench.empty(DType::bf16, c.rows, 2 * c.cols);
      if (!keeps_bf16) next.cast_x = cast_to(bench, DType::e4m3, c.rows, 2 * c.cols);
      bench.run(GemmThen<Activation>{gemm, next});
      return FusedResults{bench.read_padded(next.out.fp8),
                          keeps_bf16 ? bench.read(gemm.out) : bench.read_padded(next.cast_x.fp8),
                          {bench.get(next.out.scale).amax, keeps_bf16 ? 0 : bench.get(next.cast_x.scale).amax}};
    });
  }
}

TEST_P(FusedTest, GatedActivationsBackward) {
  for (const auto& [kind, format, kept_in_fp8] : {std::tuple(ActivationKind::swiglu, DType::e5m2, true),
                                                  {ActivationKind::swiglu, DType::e4m3, false},
                                                  {ActivationKind::geglu, DType::e5m2, true},
                                                  {ActivationKind::geglu, DType::e4m3, false}}) {
    check(1e-3, [&, kind = kind, format = format, in_fp8 = kept_in_fp8](Bench& bench, const FusedCase& c) {
      ActivationBackward next{.kind = kind,
                              .x = bench.random(DType::bf16, c.rows, 2 * c.cols),
                              .out = cast_to(bench, format, c.rows, 2 * c.cols),
                              .forward_out = {.fp8_transposed = bench.empty(DType::e4m3, c.cols, c.rows),
                                              .scale = bench.put<Scale>({{.multiplier = 9}})},
                              .live_rows = live_of(bench, c)};
      next.out.fp8_transposed = bench.empty(format, 2 * c.cols, c.rows);
      if (in_fp8) {
        const Layouts x = cast_to(bench, DType::e4m3, c.rows, 2 * c.cols);
        bench.run(Cast{next.x, x});
        next.x = x.fp8;
        next.x_scale = x.scale;
      }
      Gemm gemm = gemm_of(bench, c, c.cols, format);
      if (!in_fp8) gemm.out = bench.empty(DType::bf16, c.rows, c.cols);
      bench.run(GemmThen<ActivationBackward>{gemm, next});
      return FusedResults{in_fp8 ? Floats{} : bench.read(gemm.out),
                          bench.read_padded(next.out.fp8),
                          bench.read_padded(next.out.fp8_transposed),
                          bench.read_padded(next.forward_out.fp8_transposed),
                          {bench.get(next.out.scale).amax}};
    });
  }
}

TEST_P(FusedTest, Rope) {
  for (const int64_t size : {64, 128, 16, 96, 256}) {
    check(1e-4, [&](Bench& bench, FusedCase c) {
      c.cols = std::max(c.cols, size);
      Gemm gemm = gemm_of(bench, c, c.cols);
      gemm.out = bench.empty(DType::bf16, c.rows, c.cols);
      const Rotation rotation{bench.random(DType::f32, 9, size), bench.random_ids(c.rows, 0, 9),
                              std::max<int64_t>(c.cols / size - 1, 1)};
      bench.run(GemmThen<Rope>{gemm, {rotation}});
      return FusedResults{bench.read(gemm.out)};
    });
  }
}

TEST_P(FusedTest, CrossEntropy) {
  check(1e-5, [&](Bench& bench, const FusedCase& c) {
    const int64_t cols = c.cols + c.depth % 7;
    Gemm gemm = gemm_of(bench, c, cols);
    gemm.out = bench.empty(DType::bf16, c.rows, cols);
    const CrossEntropy next{{},
                            bench.random_ids(c.rows, 0, static_cast<int32_t>(cols)),
                            bench.empty(DType::f32, 1, c.rows),
                            bench.empty(DType::f32, 1, c.rows)};
    bench.run(GemmThen<CrossEntropy>{gemm, next});
    return FusedResults{bench.read(gemm.out), bench.read(next.losses), bench.read(next.log_sums)};
  });
}

OCTAVO_ON_EACH_DEVICE(FusedTest);

}  // namespace
}  // namespace octavo::testing
