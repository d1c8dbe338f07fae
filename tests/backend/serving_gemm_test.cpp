// The GEMMs of inference: with a scale for each row, with block scales or in BF16, and with the ops that may end them.

#include "backend/row_scales.h"

namespace octavo::testing {
namespace {

struct Shape {
  int64_t m;
  int64_t n;
  int64_t k;
};

/// A GEMM on a back end, and its exact product.
struct Product {
  /// `blocks` are the weights': none for BF16.
  Product(Bench& bench, const Shape& shape, Blocks blocks) {
    const auto operand = [&](int64_t rows, Blocks own, ScaledTensor& held) {
      Floats floats = bench.read(uneven(bench, DType::bf16, rows, shape.k, 1));
      for (int64_t i = 0; blocks == Blocks::squares && i < rows * shape.k; ++i)
        floats[i] = std::ldexp(floats[i], -static_cast<int>((i / shape.k / kBlockSize + i % shape.k / kBlockSize) % 3));
      held = {bench.of(DType::bf16, rows, floats)};
      if (own == Blocks::none) return floats;
      const Layouts cast = empty_rowwise(bench, own, rows, shape.k);
      bench.run(Cast{held.values, cast});
      held = cast.scaled();
      return real_values(bench, cast);
    };
    gemm.fast_accumulation = blocks != Blocks::squares;
    Bench cpu = reference_bench();
    const Gemm exact{.a = {cpu.of(DType::f32, shape.m,
                                  operand(shape.m, blocks == Blocks::squares ? Blocks::strips : blocks, gemm.a))},
                     .b = {cpu.of(DType::f32, shape.n, operand(shape.n, blocks, gemm.b))},
                     .out = cpu.empty(DType::f32, shape.m, shape.n)};
    cpu.run(exact);
    values = cpu.read(exact.out);
    gemm.out = bench.empty(DType::bf16, shape.m, shape.n);
  }

  Gemm gemm{.settled_b = true};
  Floats values;
};

Floats plus(Floats values, const Floats& repeated) {
  for (size_t i = 0; i < values.size(); ++i) values[i] += repeated[i % repeated.size()];
  return values;
}

class ServingGemmTest : public OnEachDevice {
 protected:
  /// Calls `check(bench, product)` for each type of operand, at shapes that take each kernel and each size of cluster.
  template <class Check>
  static void for_each_product(int64_t step, Check check) {
    std::vector<Shape> shapes{{1, 256, 128}, {16, 256, 4000}, {20, 1280, 1100}, {64, 384, 576}, {7, 30, 22}};
    if (backend().info().gpu) {
      shapes.insert(shapes.end(), {{16, 28672, 256},
                                   {96, 4112, 896},
                                   {128, 768, 4096},
                                   {176, 512, 1536},
                                   {250, 1024, 2048},
                                   {150, 256, 14336},
                                   {300, 1024, 384},
                                   {570, 512, 1024},
                                   {800, 256, 128},
                                   {760, 22272, 2048}});
    }
    for (Shape shape : shapes) {
      shape.n = round_up(shape.n, step);
      for (const Blocks blocks : {Blocks::none, Blocks::rows, Blocks::squares}) {
        if (blocks != Blocks::none && !has_fp8()) continue;
        if (blocks == Blocks::squares &&
            (!backend().info().why_no_blocks.empty() || shape.m > 300 || shape.k < kBlockSize))
          continue;
        SCOPED_TRACE(::testing::Message()
                     << shape.m << " by " << shape.n << " by " << shape.k << ", blocks " << static_cast<int>(blocks));
        Bench bench(backend());
        check(bench, Product(bench, shape, blocks));
      }
    }
  }
};

TEST_P(ServingGemmTest, AppliesBothOperandsScalesAnAddendAndABias) {
  for_each_product(1, [](Bench& bench, const Product& product) {
    const Tensor& out = product.gemm.out;
    for (const int variant : {0, 1, 2, 3, 4}) {
      Gemm op = product.gemm;
      op.out = bench.empty(variant == 3 ? DType::f32 : DType::bf16, out.rows, out.cols);
      if (variant == 4) op.fast_accumulation = op.settled_b = false;
      Floats expected = product.values;
      if (variant == 1 || variant == 2 || variant == 4) {
        op.addend = bench.random(DType::bf16, out.rows, out.cols, 40);
        expected = plus(expected, bench.read(op.addend));
      }
      if (variant == 2 || variant == 4) {
        op.out = op.addend;
        op.bias = bench.random(DType::bf16, 1, out.cols, 30);
        expected = plus(expected, bench.read(op.bias));
      }
      bench.run(op);
      EXPECT_LT(relative_error(bench.read(op.out), expected), tolerance_of(DType::bf16)) << variant;
    }
  });
}

TEST_P(ServingGemmTest, AGatedActivationAfterItIsTheTwoInTurn) {
  for (const ActivationKind kind : {ActivationKind::swiglu, ActivationKind::geglu}) {
    for_each_product(2, [=](Bench& bench, const Product& product) {
      Gemm gemm = product.gemm;
      gemm.out.data = nullptr;
      const int64_t cols = gemm.out.cols / 2;
      Floats expected;
      for (int64_t i = 0; i < gemm.out.rows * cols; ++i) {
        const int64_t gate = i / cols * 2 * cols + i % cols;
        expected.push_back(activate(kind, product.values[gate]).value * product.values[gate + cols]);
      }
      const Layouts cast =
          empty_rowwise(bench, gemm.a.blocks == Blocks::strips ? Blocks::strips : Blocks::rows, gemm.out.rows, cols);
      const Tensor plain = bench.empty(DType::bf16, gemm.out.rows, cols);
      for (const Layouts& out : {cast, Layouts{plain}})
        bench.run(FusedOp{GemmThen<Activation>{gemm, {.kind = kind, .out = out}}});
      EXPECT_LT(relative_error(real_values(bench, cast), expected), 0.03);  // E4M3 rounds by 2.7%
      // A gate, a value and their product are each rounded.
      EXPECT_LT(relative_error(bench.read(plain), expected), std::sqrt(3.0) * tolerance_of(DType::bf16));
    });
  }
}

/// Every fifth row is padding.
CacheWrite scattered_write(Bench& bench, const Heads& heads, DType cache, int64_t rows, bool norms) {
  std::vector<int32_t> positions;
  std::vector<int32_t> slots;
  for (int32_t row = 0; row < rows; ++row) {
    positions.push_back(row * 3 % 11);
    slots.push_back(row % 5 == 4 ? -1 : static_cast<int32_t>(rows) - 1 - row);
  }
  Floats table(11 * heads.size);
  for (int64_t i = 0; i < std::ssize(table); ++i) table[i] = random_normal(2, i);
  Floats calibration(4 * heads.key_cols());
  for (int64_t i = 0; i < std::ssize(calibration); ++i) calibration[i] = static_cast<float>(3 + i % 7);
  const auto norm = [&](int period) {
    Floats gain(heads.size);
    for (int64_t i = 0; i < heads.size; ++i) gain[i] = static_cast<float>(i % period) / 4;
    return norms ? NormWeights{.epsilon = 30, .gain = bench.of(DType::bf16, 1, gain), .gain_offset = 1} : NormWeights{};
  };
  return {.heads = heads,
          .rotary_table = bench.of(DType::f32, 11, table),
          .cache = {bench.of(cache, pages_for(rows), Floats(pages_for(rows) * PagedCache::page_elements(heads))),
                    is_fp8(cache) ? bench.of(DType::f32, 2, calibration) : Tensor{}},
          .rows = {bench.ids(positions), bench.ids(slots), bench.ids(slots)},
          .query_norm = norm(5),
          .key_norm = norm(7)};
}

TEST_P(ServingGemmTest, ACacheWriteAfterItIsTheTwoInTurn) {
  for (const auto& [size, cache, norms] : {std::tuple{128, DType::e4m3, true},
                                           {64, DType::bf16, true},
                                           {32, DType::e4m3, false},
                                           {256, DType::e4m3, true},
                                           {96, DType::e4m3, true}}) {
    for_each_product(
        int64_t{4} * size, [size = size, cache = cache, norms = norms](Bench& bench, const Product& product) {
          const Tensor& out = product.gemm.out;
          const Heads heads{out.cols / size / 2, out.cols / size / 4, size};
          Bench cpu = reference_bench();
          CacheWrite expected = scattered_write(cpu, heads, cache, out.rows, norms);
          set_input(expected, cpu.of(DType::f32, out.rows, product.values));
          cpu.run(expected);
          const CacheWrite op = scattered_write(bench, heads, cache, out.rows, norms);
          bench.run(FusedOp{GemmThen<CacheWrite>{product.gemm, op}});
          EXPECT_LT(relative_error(bench.read(out.slice_cols(0, heads.query_cols())), cpu.read(expected.q)),
                    tolerance_of(DType::bf16));
          // A last bit of BF16 moves some codes by a step.
          EXPECT_LT(relative_error(bench.read(op.cache.pages), cpu.read(expected.cache.pages)),
                    is_fp8(cache) ? 0.03 : tolerance_of(cache));
        });
  }
}

OCTAVO_ON_EACH_DEVICE(ServingGemmTest);

}  // namespace
}  // namespace octavo::testing
