// Every form that a producer writes must follow from the FP32 values that the CPU back end gives.

#include <functional>

#include "backend/block_check.h"

namespace octavo::testing {
namespace {

struct ProducerCase {
  DType dtype;
  int64_t rows;
  int64_t cols;
  int64_t live;
  bool sums;
};

/// Builds the inputs, and runs a producer whose output under test is [rows, cols].
using Producer = std::function<void(Bench&, const ProducerCase&, const Layouts&, const int32_t* live)>;

NormWeights norm_weights(Bench& bench, const ProducerCase& c, NormKind kind) {
  return {kind, 1e-5F, bench.random(c.dtype, 1, c.cols, 1),
          kind == NormKind::layer ? bench.random(c.dtype, 1, c.cols) : Tensor{}, c.rows % 2 == 0 ? 1.0F : 0.0F};
}

NormBackward norm_backward(Bench& bench, const ProducerCase& c, NormKind kind, const int32_t* live) {
  const Norm forward{norm_weights(bench, c, kind), bench.random(c.dtype, c.rows, c.cols, 0.5F),
                     bench.empty(DType::f32, 1, 2 * c.rows)};
  bench.run(forward);
  return {.weights = forward.weights,
          .x = forward.x,
          .statistics = forward.statistics,
          .grad = bench.random(c.dtype, c.rows, c.cols),
          .residual_grad = kind == NormKind::rms ? bench.random(c.dtype, c.rows, c.cols) : Tensor{},
          .gain_grad = bench.random(DType::f32, 1, c.cols),
          .bias_grad = kind == NormKind::layer ? bench.random(DType::f32, 1, c.cols) : Tensor{},
          .live_rows = live};
}

class ProducerTest : public OnEachDevice {
 protected:
  static void check(const Producer& producer) {
    for (const DType dtype : {DType::bf16, DType::f32}) {
      for (const ProducerCase& c : {ProducerCase{dtype, 256, 384, 256, false}, ProducerCase{dtype, 40, 512, 33, false},
                                    ProducerCase{dtype, 200, 272, 131, true}, ProducerCase{dtype, 133, 250, 133, false},
                                    ProducerCase{dtype, 1, 6, 1, true}}) {
        SCOPED_TRACE(::testing::Message() << name_of(dtype) << " " << c.rows << " × " << c.cols);
        check_case(producer, c, c.sums ? DType::e5m2 : DType::e4m3);
      }
    }
  }

 private:
  static void check_case(const Producer& producer, const ProducerCase& c, DType format) {
    Bench reference = reference_bench();
    const Tensor exact = reference.empty(DType::f32, c.rows, c.cols);
    producer(reference, c, {.plain = exact}, nullptr);
    Floats expected = reference.read(exact);
    std::fill(expected.begin() + c.live * c.cols, expected.end(), 0.0F);
    const float amax = absolute_max(expected);
    const float multiplier = 1.3F * fp8_largest(format) / amax;  // so that some values saturate

    Bench bench(backend());
    const Layouts out{.plain = bench.empty(c.dtype, c.rows, c.cols),
                      .fp8 = bench.empty(format, c.rows, c.cols),
                      .fp8_transposed = bench.empty(format, c.cols, c.rows),
                      .scale = bench.put<Scale>({{.multiplier = multiplier}}),
                      .record_amax = true,
                      .column_sums = c.sums ? bench.of(DType::f32, 1, Floats(c.cols, 1)) : Tensor{}};
    producer(bench, c, out, bench.put<int32_t>({static_cast<int32_t>(c.live)}));

    EXPECT_LT(relative_error(bench.read(out.plain), expected), tolerance_of(c.dtype));
    EXPECT_NEAR(bench.get(out.scale).amax, amax, 1e-5 * amax);
    check_fp8(bench, out, expected, multiplier);
    check_sums(bench, out, c, expected);

    Bench second(backend());
    Layouts blocks = empty_blocks(second, Blocks::strips, c.rows, c.cols);
    blocks.plain = second.empty(c.dtype, c.rows, c.cols);
    if (c.sums) blocks.column_sums = second.of(DType::f32, 1, Floats(c.cols, 1));
    producer(second, c, blocks, second.put<int32_t>({static_cast<int32_t>(c.live)}));
    EXPECT_LT(relative_error(second.read(blocks.plain), expected), tolerance_of(c.dtype));
    check_blocks(second, blocks, expected, 1e-6F * amax);
    check_sums(second, blocks, c, expected);
  }

  static void check_sums(const Bench& bench, const Layouts& out, const ProducerCase& c, const Floats& expected) {
    if (!c.sums) return;
    Floats sums(c.cols, 1);
    for (size_t i = 0; i < expected.size(); ++i) sums[i % c.cols] += expected[i];
    EXPECT_LT(relative_error(bench.read(out.column_sums), sums), 1e-5);
  }

  static void check_fp8(const Bench& bench, const Layouts& out, const Floats& expected, float multiplier) {
    const DType format = out.fp8.dtype;
    const int64_t rows = padded(out.fp8.rows);
    const int64_t cols = padded(out.fp8.cols);
    const Floats rowwise = bench.read(Tensor::dense(out.fp8.data, format, rows, cols));
    const Floats transposed = bench.read(Tensor::dense(out.fp8_transposed.data, format, cols, rows));
    const auto cast = [&](float value) {
      uint8_t code = 0;
      store_floats({&value, 1}, format, &code, multiplier);
      load_floats(&code, format, {&value, 1});
      return value;
    };
    // The back ends' FP32 values differ in their last bits, so one on a boundary may round either way.
    const float slack = 1e-6F * absolute_max(expected);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < cols; ++col) {
        const bool inside = row < out.fp8.rows && col < out.fp8.cols;
        const float value = inside ? expected[row * out.fp8.cols + col] : 0.0F;
        const float got = rowwise[row * cols + col];
        const bool right = inside ? got >= cast(value - slack) && got <= cast(value + slack) : got == 0;
        ASSERT_TRUE(right && transposed[col * rows + row] == got)
            << "at " << row << ", " << col << ": " << got << " and " << transposed[col * rows + row] << ", not "
            << cast(value);
      }
    }
  }
};

TEST_P(ProducerTest, Cast) {
  check([](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
    bench.run(Cast{bench.random(c.dtype, c.rows, c.cols), out, live});
  });
}

TEST_P(ProducerTest, CastOfAnUnalignedView) {
  check([](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
    bench.run(Cast{bench.random(c.dtype, c.rows, c.cols + 3).slice_cols(3, c.cols), out, live});
  });
}

TEST_P(ProducerTest, Gather) {
  check([](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
    bench.run(Gather{bench.random(c.dtype, 19, c.cols), bench.random_ids(c.rows, -1, 19),
                     bench.random(c.dtype, 7, c.cols), bench.random_ids(c.rows, 0, 7), out, live});
  });
}

TEST_P(ProducerTest, Norms) {
  for (const NormKind kind : {NormKind::rms, NormKind::layer}) {
    check([=](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
      bench.run(Norm{norm_weights(bench, c, kind), bench.random(c.dtype, c.rows, c.cols, 0.5F),
                     bench.empty(DType::f32, 1, 2 * c.rows), out, live});
    });
    check([=](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
      bench.run(Norm{norm_weights(bench, c, kind), bench.random(c.dtype, c.rows, c.cols, 0.5F),
                     bench.empty(DType::f32, 1, 2 * c.rows), out, live, bench.random(c.dtype, c.rows, c.cols)});
    });
    for (const auto output : {&NormBackward::out, &NormBackward::forward_out}) {
      check([=](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
        NormBackward op = norm_backward(bench, c, kind, live);
        op.*output = out;
        bench.run(op);
      });
    }
  }
}

TEST_P(ProducerTest, NormBackwardSumsTheGradientsOfGainAndBias) {
  for (const ProducerCase& c : {ProducerCase{DType::bf16, 300, 136, 257}, ProducerCase{DType::f32, 77, 50, 77}}) {
    const auto grads = [&](Bench bench) {
      const NormBackward op =
          norm_backward(bench, c, NormKind::layer, bench.put<int32_t>({static_cast<int32_t>(c.live)}));
      bench.run(op);
      return std::pair(bench.read(op.gain_grad), bench.read(op.bias_grad));
    };
    Bench bench = reference_bench();
    const NormBackward op = norm_backward(bench, c, NormKind::layer, nullptr);
    Floats gain_grad = bench.read(op.gain_grad);
    Floats bias_grad = bench.read(op.bias_grad);
    const Floats x = bench.read(op.x);
    const Floats grad = bench.read(op.grad);
    const Floats statistics = bench.read(op.statistics);
    for (int64_t i = 0; i < c.live * c.cols; ++i) {
      gain_grad[i % c.cols] += grad[i] * (x[i] - statistics[i / c.cols * 2]) * statistics[i / c.cols * 2 + 1];
      bias_grad[i % c.cols] += grad[i];
    }
    const auto [gain, bias] = grads(Bench(backend()));
    EXPECT_LT(relative_error(gain, gain_grad), 1e-5);
    EXPECT_LT(relative_error(bias, bias_grad), 1e-5);
  }
}

TEST_P(ProducerTest, Activations) {
  for (const ActivationKind kind : {ActivationKind::swiglu, ActivationKind::gelu, ActivationKind::geglu}) {
    const int64_t inputs = inputs_of(kind);
    check([=](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
      bench.run(Activation{kind, bench.random(c.dtype, c.rows, inputs * c.cols), out, live});
    });
    check([=](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
      bench.run(ActivationBackward{
          kind, bench.random(c.dtype, c.rows, c.cols), bench.random(c.dtype, c.rows, c.cols / inputs), out, {}, live});
    });
    check([=](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
      bench.run(ActivationBackward{
          kind, bench.random(c.dtype, c.rows, inputs * c.cols), bench.random(c.dtype, c.rows, c.cols), {}, out, live});
    });
  }
}

TEST_P(ProducerTest, SwigluKeepsAndReadsItsInputInFp8) {
  const auto kept = [](Bench& bench, const ProducerCase& c, int64_t cols) {
    const Layouts x{.fp8 = bench.empty(DType::e4m3, c.rows, cols), .scale = bench.put<Scale>({{1 / 64.0F, 64}})};
    bench.run(Activation{.x = bench.random(c.dtype, c.rows, cols), .cast_x = x});
    return x;
  };
  check([](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
    bench.run(Activation{ActivationKind::swiglu, bench.random(c.dtype, c.rows, c.cols), {}, live, out});
  });
  check([&](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
    const Layouts x = kept(bench, c, c.cols);
    bench.run(ActivationBackward{
        ActivationKind::swiglu, x.fp8, bench.random(c.dtype, c.rows, c.cols / 2), out, {}, live, x.scale});
  });
  check([&](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
    const Layouts x = kept(bench, c, 2 * c.cols);
    bench.run(ActivationBackward{
        ActivationKind::swiglu, x.fp8, bench.random(c.dtype, c.rows, c.cols), {}, out, live, x.scale});
  });
}

TEST_P(ProducerTest, NormWithoutTheTransposedLayout) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  for (const NormKind kind : {NormKind::rms, NormKind::layer}) {
    for (const ProducerCase& c : {ProducerCase{DType::bf16, 37, 272, 30}, ProducerCase{DType::bf16, 16, 2048, 16},
                                  ProducerCase{DType::bf16, 3, 4080, 3}}) {
      const auto results = [&](Bench bench) {
        const Layouts out{.plain = bench.empty(c.dtype, c.rows, c.cols),
                          .fp8 = bench.empty(DType::e4m3, c.rows, c.cols),
                          .scale = bench.put<Scale>({{.multiplier = 20}}),
                          .record_amax = true};
        const Norm op{norm_weights(bench, c, kind),
                      bench.random(c.dtype, c.rows, c.cols, 0.5F),
                      bench.empty(DType::f32, 1, 2 * c.rows),
                      out,
                      bench.put<int32_t>({static_cast<int32_t>(c.live)}),
                      c.rows == 16 ? Tensor{} : bench.random(c.dtype, c.rows, c.cols)};
        bench.run(op);
        return std::array{bench.read(out.plain), bench.read_padded(out.fp8),
                          bench.read(op.statistics.slice_cols(0, 2 * c.live)), Floats{bench.get(out.scale).amax}};
      };
      const auto expected = results(reference_bench());
      const auto found = results(Bench(backend()));
      for (size_t i = 0; i < found.size(); ++i)
        EXPECT_LT(relative_error(found.at(i), expected.at(i)), i < 2 ? 1e-3 : 1e-5) << i;
    }
  }
}

TEST_P(ProducerTest, RopeBackward) {
  for (const bool is_partial : {false, true}) {
    check([=](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
      const int64_t size = c.cols % 16 == 0 ? 64 : 6;
      const int64_t unturned = is_partial ? (size == 64 ? 16 : 2) : 0;
      const Rotation rotation{bench.random(DType::f32, 9, size - unturned), bench.random_ids(c.rows, 0, 9),
                              std::max<int64_t>(c.cols / size - 1, 1), unturned};
      bench.run(RopeBackward{rotation, bench.random(c.dtype, c.rows, c.cols), out, live});
    });
  }
}

TEST_P(ProducerTest, CrossEntropyBackward) {
  for (const float cap : {0.0F, 6.0F}) {
    check([=](Bench& bench, const ProducerCase& c, const Layouts& out, const int32_t* live) {
      const CrossEntropy forward{bench.random(c.dtype, c.rows, c.cols),
                                 bench.random_ids(c.rows, 0, static_cast<int32_t>(c.cols)),
                                 bench.empty(DType::f32, 1, c.rows), bench.empty(DType::f32, 1, c.rows)};
      bench.run(forward);
      bench.run(CrossEntropyBackward{forward.logits, forward.targets, forward.log_sums,
                                     bench.random(DType::f32, 1, c.rows), out, live, cap});
    });
  }
}

TEST_P(ProducerTest, AnInfinityStaysInTheAmaxAndIsCastToNan) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    Bench bench(backend());
    Floats values(size_t{300} * 200, 1);
    const Layouts out{.fp8 = bench.empty(DType::e4m3, 300, 200), .scale = bench.put<Scale>({{}}), .record_amax = true};
    values[777] = -INFINITY;
    bench.run(Cast{bench.of(dtype, 300, values), out});
    EXPECT_EQ(bench.get(out.scale).amax, INFINITY);
    EXPECT_TRUE(std::isnan(bench.read(out.fp8)[777]));
    EXPECT_EQ(bench.read(out.fp8)[778], 1);
    values[50000] = NAN;
    bench.run(Cast{bench.of(dtype, 300, values), out});
    EXPECT_TRUE(std::isnan(bench.read(out.fp8)[50000]));
    bench.run(Cast{bench.random(dtype, 300, 200), out});
    EXPECT_TRUE(std::isnan(bench.get(out.scale).amax));
  }
}

OCTAVO_ON_EACH_DEVICE(ProducerTest);

}  // namespace
}  // namespace octavo::testing
