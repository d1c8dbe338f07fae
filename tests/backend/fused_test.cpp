// A GEMM and the op after it, against the two in turn on the CPU back end.

#include "backend/attention_check.h"

namespace octavo::testing {
namespace {

struct FusedCase {
  int64_t rows;
  int64_t cols;
  int64_t depth;
  int64_t live;
  int64_t rank = 0;  ///< of a low-rank term
  bool has_bias = false;
};

using FusedResults = std::vector<Floats>;

Tensor small_integers(Bench& bench, DType dtype, int64_t rows, int64_t cols, uint64_t key) {
  Floats values(rows * cols);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(random_bits(key, i) % 5) - 2;
  return bench.of(dtype, rows, values);
}

/// Its operands are small integers, so that even fast accumulation is exact.
Gemm gemm_of(Bench& bench, const FusedCase& c, int64_t cols, DType format = DType::e4m3) {
  const auto operand = [&](DType dtype, int64_t rows, float inverse) {
    const Tensor values = small_integers(bench, DType::bf16, rows, c.depth, rows + c.live);
    if (format == DType::bf16) return ScaledTensor{values};
    const Layouts cast{.fp8 = bench.empty(dtype, rows, c.depth), .scale = bench.put<Scale>({{.inverse = inverse}})};
    bench.run(Cast{values, cast});
    return cast.scaled();
  };
  Gemm gemm{.a = operand(format, c.rows, 0.25F),
            .b = operand(DType::e4m3, cols, 0.125F),
            .out = {nullptr, DType::bf16, c.rows, cols, padded(cols)},
            .fast_accumulation = format != DType::bf16,
            .factor = format == DType::bf16 ? 0.03125F : 1};
  if (format == DType::bf16) return gemm;
  if (c.has_bias) gemm.bias = small_integers(bench, DType::bf16, 1, cols, 1);
  if (c.rank > 0) {
    gemm.factor = 2;
    gemm.low_rank = {small_integers(bench, DType::bf16, c.rows, c.rank, 2),
                     small_integers(bench, DType::bf16, c.rank, cols, 3)};
  }
  return gemm;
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
          FusedCase{2300, 2176, 48, 2300}, FusedCase{40, 256, 64, 40}, FusedCase{140, 192, 32, 140},
          FusedCase{300, 384, 272, 290, 0, true}, FusedCase{2300, 2176, 48, 2300, 16},
          FusedCase{133, 384, 200, 131, 42, true}, FusedCase{257, 640, 16, 257, 136}, FusedCase{130, 256, 1600, 129}}) {
      SCOPED_TRACE(::testing::Message() << c.rows << " × " << c.cols << " × " << c.depth << ", rank " << c.rank);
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

TEST_P(FusedTest, Activations) {
  for (const auto& [kind, keeps_bf16] : {std::pair(ActivationKind::swiglu, false),
                                         {ActivationKind::swiglu, true},
                                         {ActivationKind::geglu, false},
                                         {ActivationKind::geglu, true},
                                         {ActivationKind::gelu, true}}) {
    check(1e-3, [&, kind = kind, keeps_bf16 = keeps_bf16](Bench& bench, const FusedCase& c) {
      Gemm gemm = gemm_of(bench, c, inputs_of(kind) * c.cols);
      Activation next{.kind = kind, .out = cast_to(bench, DType::e4m3, c.rows, c.cols), .live_rows = live_of(bench, c)};
      if (keeps_bf16) gemm.out = bench.empty(DType::bf16, c.rows, gemm.out.cols);
      if (!keeps_bf16) next.cast_x = cast_to(bench, DType::e4m3, c.rows, 2 * c.cols);
      bench.run(GemmThen<Activation>{gemm, next});
      return FusedResults{bench.read_padded(next.out.fp8),
                          keeps_bf16 ? bench.read(gemm.out) : bench.read_padded(next.cast_x.fp8),
                          {bench.get(next.out.scale).amax, keeps_bf16 ? 0 : bench.get(next.cast_x.scale).amax}};
    });
  }
}

TEST_P(FusedTest, ActivationsBackward) {
  for (const auto& [kind, format, kept_in_fp8] : {std::tuple(ActivationKind::swiglu, DType::e5m2, true),
                                                  {ActivationKind::swiglu, DType::e4m3, false},
                                                  {ActivationKind::geglu, DType::e5m2, true},
                                                  {ActivationKind::geglu, DType::e4m3, false},
                                                  {ActivationKind::gelu, DType::e5m2, false}}) {
    check(1e-3, [&, kind = kind, format = format, in_fp8 = kept_in_fp8](Bench& bench, const FusedCase& c) {
      const int64_t inputs = inputs_of(kind) * c.cols;
      ActivationBackward next{.kind = kind,
                              .x = bench.random(DType::bf16, c.rows, inputs),
                              .out = cast_to(bench, format, c.rows, inputs),
                              .forward_out = {.fp8_transposed = bench.empty(DType::e4m3, c.cols, c.rows),
                                              .scale = bench.put<Scale>({{.multiplier = 9}})},
                              .live_rows = live_of(bench, c)};
      next.out.fp8_transposed = bench.empty(format, inputs, c.rows);
      if (c.has_bias) next.out.column_sums = bench.random(DType::f32, 1, inputs);
      if (c.rank > 0) {  // which is all that an adapter reads
        next.out.fp8_transposed = next.forward_out.fp8_transposed = {};
        next.forward_out.fp8 = bench.empty(DType::e4m3, c.rows, c.cols);
      }
      if (in_fp8) {
        const Layouts x = cast_to(bench, DType::e4m3, c.rows, inputs);
        bench.run(Cast{next.x, x});
        next.x = x.fp8;
        next.x_scale = x.scale;
      }
      Gemm gemm = gemm_of(bench, c, c.cols, format);
      if (!in_fp8) gemm.out = bench.empty(DType::bf16, c.rows, c.cols);
      bench.run(GemmThen<ActivationBackward>{gemm, next});
      return FusedResults{in_fp8 ? Floats{} : bench.read(gemm.out),
                          bench.read_padded(next.out.fp8),
                          c.rank > 0 ? Floats{} : bench.read_padded(next.out.fp8_transposed),
                          bench.read_padded(c.rank > 0 ? next.forward_out.fp8 : next.forward_out.fp8_transposed),
                          c.has_bias ? bench.read(next.out.column_sums) : Floats{},
                          {bench.get(next.out.scale).amax}};
    });
  }
}

TEST_P(FusedTest, NormBackward) {
  for (const DType format : {DType::e5m2, DType::e4m3}) {
    check(1e-3, [&](Bench& bench, const FusedCase& c) {
      const Norm norm{{.epsilon = 1e-5F, .gain = bench.random(DType::bf16, 1, c.cols, 1), .gain_offset = 1},
                      bench.random(DType::bf16, c.rows, c.cols, 0.5F),
                      bench.empty(DType::f32, 1, 2 * c.rows),
                      {bench.empty(DType::bf16, c.rows, c.cols)}};
      bench.run(norm);
      NormBackward next{.weights = norm.weights,
                        .x = norm.x,
                        .statistics = norm.statistics,
                        .residual_grad = c.has_bias ? Tensor{} : norm.out.plain,
                        .gain_grad = bench.random(DType::f32, 1, c.cols),
                        .out = cast_to(bench, format, c.rows, c.cols),
                        .forward_out = {.scale = bench.put<Scale>({{.multiplier = 9}})},
                        .live_rows = live_of(bench, c)};
      next.out.plain = norm.out.plain;
      Gemm gemm = gemm_of(bench, c, c.cols, format);
      const bool is_adapted = c.rank > 0;  // which reads no transposed layout
      if (is_adapted) {
        next.forward_out.fp8 = bench.empty(DType::e4m3, c.rows, c.cols);
        gemm.out = bench.empty(DType::bf16, c.rows, c.cols);
      } else {
        next.out.fp8_transposed = bench.empty(format, c.cols, c.rows);
        next.forward_out.fp8_transposed = bench.empty(DType::e4m3, c.cols, c.rows);
      }
      bench.run(GemmThen<NormBackward>{gemm, next});
      return FusedResults{bench.read(next.out.plain),
                          bench.read(next.gain_grad),
                          bench.read_padded(next.out.fp8),
                          is_adapted ? bench.read(gemm.out) : bench.read_padded(next.out.fp8_transposed),
                          bench.read_padded(is_adapted ? next.forward_out.fp8 : next.forward_out.fp8_transposed),
                          {bench.get(next.out.scale).amax}};
    });
  }
}

TEST_P(FusedTest, AttentionBackward) {
  for (const auto& [size, is_packed] : {std::pair<int64_t, bool>{128, false}, {64, false}, {128, true}, {64, true}}) {
    check(2 * tolerance_of(DType::bf16), [&, size = size, is_packed = is_packed](Bench& bench, const FusedCase& c) {
      const Heads heads{std::min<int64_t>(c.cols / size, 5), 1, size};
      const auto live = static_cast<int32_t>(c.live);
      const Documents documents =
          is_packed ? Documents{3, live - 7, bench.put<int32_t>({0, 7, live, live})} : Documents{1, c.rows};
      const Tensor qkv = bench.random(DType::bf16, c.rows, heads.query_cols() + 2 * size);
      const Tensor qkv_grad = bench.empty(DType::bf16, c.rows, qkv.cols);
      const auto [q, k, v] = split(heads, qkv);
      const auto [q_grad, k_grad, v_grad] = split(heads, qkv_grad);
      const CausalAttention forward{heads,
                                    documents,
                                    q,
                                    k,
                                    v,
                                    bench.empty(DType::bf16, c.rows, q.cols),
                                    bench.empty(DType::f32, 1, c.rows * heads.queries)};
      bench.run(forward);
      bench.run(GemmThen<CausalAttentionBackward>{gemm_of(bench, c, q.cols, is_packed ? DType::e5m2 : DType::e4m3),
                                                  {forward, {}, q_grad, k_grad, v_grad, true}});
      return FusedResults{bench.read(q_grad), bench.read(k_grad), bench.read(v_grad)};
    });
  }
}

TEST_P(FusedTest, AttentionCastsItsOutputAsACastWould) {
  for (const auto& [size, rows, is_packed] : {std::tuple<int64_t, int32_t, bool>{128, 2 * 261, false},
                                              {64, 512, false},
                                              {128, 2203, true},
                                              {64, 1001, true}}) {
    Bench bench(backend());
    const Heads heads{size == 128 ? 18 : 3, 3, size};
    const Documents documents =
        is_packed ? Documents{5, rows - 442, bench.put<int32_t>({0, 2, 3, 301, rows - 141, rows - 141})}
                  : Documents{2, rows / 2};
    const auto [q, k, v] = split(heads, bench.random(DType::bf16, rows, heads.query_cols() + 2 * heads.key_cols()));
    const auto cast_of = [&, rows = rows](const Tensor& x) {
      Cast cast{x, cast_to(bench, DType::e4m3, x.rows, x.cols), bench.put<int32_t>({rows - 150})};
      if (rows != 512) cast.out.fp8_transposed = bench.empty(DType::e4m3, x.cols, x.rows);
      return cast;
    };
    CausalAttention op{heads,
                       documents,
                       q,
                       k,
                       v,
                       bench.empty(DType::bf16, rows, q.cols),
                       bench.empty(DType::f32, 1, rows * heads.queries)};
    op.cast = cast_of(op.out);
    const Cast apart = cast_of(op.out);
    bench.run(op);
    bench.run(apart);
    EXPECT_TRUE(bench.read_padded(op.cast.out.fp8) == bench.read_padded(apart.out.fp8)) << rows;
    if (apart.out.fp8_transposed) {
      EXPECT_TRUE(bench.read_padded(op.cast.out.fp8_transposed) == bench.read_padded(apart.out.fp8_transposed)) << rows;
    }
    EXPECT_EQ(bench.get(op.cast.out.scale).amax, bench.get(apart.out.scale).amax);
    EXPECT_GT(bench.get(apart.out.scale).amax, 0);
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

TEST_P(FusedTest, NormedRope) {
  for (const auto& [size, turns_first] :
       {std::pair<int64_t, bool>{128, false}, {128, true}, {256, false}, {32, true}, {96, false}}) {
    check(3e-4, [&, size = size, turns_first = turns_first](Bench& bench, FusedCase c) {
      const int64_t heads = std::max<int64_t>(c.cols / size, 3);
      Gemm gemm = gemm_of(bench, c, heads * size);
      gemm.out = bench.empty(DType::bf16, c.rows, heads * size);
      const NormedRope next{
          {bench.random(DType::f32, 9, size), bench.random_ids(c.rows, 0, 9), heads - heads / 3},
          heads / 2,
          {.epsilon = 1e-2F, .gain = bench.random(DType::bf16, 1, size, 1), .gain_offset = size == 256 ? 1.0F : 0.0F},
          bench.random(DType::bf16, 1, size, 1),
          {},
          bench.empty(DType::bf16, c.rows, heads * size),
          turns_first};
      bench.run(GemmThen<NormedRope>{gemm, next});
      return FusedResults{bench.read(gemm.out), bench.read(next.out.slice_cols(0, next.rotation.cols()))};
    });
  }
}

TEST_P(FusedTest, ALowRankTermAlone) {
  for (const auto& [format, adds] : {std::pair(DType::e4m3, false), {DType::e4m3, true}, {DType::e5m2, false}}) {
    // With an addend, the terms may be rounded in another order.
    check(adds ? 4e-3 : 1e-4, [&, format = format, adds = adds](Bench& bench, FusedCase c) {
      c.rank = std::max<int64_t>(c.rank, 3);
      const int64_t cols = c.cols + c.depth % 7;
      Gemm gemm = gemm_of(bench, c, cols, format);
      gemm.out = bench.random(DType::bf16, c.rows, cols);
      if (adds) gemm.addend = gemm.out;
      if (adds || gemm.bias || bench.backend().info().gpu) {
        bench.run(gemm);
      } else {  // BF16 does not hold every deep sum, so the reference must not round before the last term
        Gemm exact = gemm;
        exact.out = bench.empty(DType::f32, c.rows, cols);
        bench.run(exact);
        bench.run(Cast{exact.out, {gemm.out}});
      }
      return FusedResults{bench.read(gemm.out)};
    });
  }
}

TEST_P(FusedTest, CrossEntropy) {
  for (const DType format : {DType::e4m3, DType::bf16}) {
    check(1e-5, [&](Bench& bench, const FusedCase& c) {
      const int64_t cols = c.cols + c.depth % 7;
      Gemm gemm = gemm_of(bench, c, cols, format);
      gemm.out = bench.empty(DType::bf16, c.rows, cols);
      const CrossEntropy next{{},
                              bench.random_ids(c.rows, 0, static_cast<int32_t>(cols)),
                              bench.empty(DType::f32, 1, c.rows),
                              bench.empty(DType::f32, 1, c.rows)};
      bench.run(GemmThen<CrossEntropy>{gemm, next});
      return FusedResults{bench.read(gemm.out), bench.read(next.losses), bench.read(next.log_sums)};
    });
  }
}

TEST_P(FusedTest, CrossEntropyWithItsGradientAtLossesOfAnySize) {
  for (const float factor : {0.03125F, 0.5F, 16.0F}) {  // from losses near 6 to ones in the thousands
    check(tolerance_of(DType::bf16), [&](Bench& bench, const FusedCase& c) {
      const int64_t cols = c.cols + c.depth % 7;
      Gemm gemm = gemm_of(bench, c, cols, DType::bf16);
      gemm.factor = factor;
      gemm.out = bench.empty(DType::bf16, c.rows, cols);
      const CrossEntropyWithGrad next{{},
                                      bench.random_ids(c.rows, 0, static_cast<int32_t>(cols)),
                                      bench.random(DType::f32, 1, c.rows),
                                      bench.empty(DType::f32, 1, c.rows),
                                      bench.empty(DType::f32, 1, c.rows)};
      bench.run(GemmThen<CrossEntropyWithGrad>{gemm, next});
      Floats grad = bench.read(gemm.out);
      const Floats factors = bench.read(next.factors);
      for (size_t i = 0; i < grad.size(); ++i) grad[i] *= factors[i / cols];
      return FusedResults{grad, bench.read(next.losses)};
    });
  }
}

OCTAVO_ON_EACH_DEVICE(FusedTest);

}  // namespace
}  // namespace octavo::testing
