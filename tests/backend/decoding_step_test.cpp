// Backend::run_decoding_step, which on Hopper is the persistent kernel, against the same ops in turn on the CPU.

#include <numeric>

#include "backend/row_scales.h"

namespace octavo::testing {
namespace {

/// Ops on tensors of kPadding rows, whose GEMMs have weights with these blocks: none for BF16.
class Step {
 public:
  Step(Backend& backend, Blocks blocks) : bench(backend), blocks_(blocks) {}

  Bench bench;

  Tensor stream(int64_t cols) { return uneven(bench, DType::bf16, kPadding, cols, 1); }
  Tensor empty(int64_t cols) { return bench.empty(DType::bf16, kPadding, cols); }

  Layouts input(int64_t cols) {
    if (blocks_ == Blocks::none) return {empty(cols)};
    return empty_rowwise(bench, blocks_ == Blocks::rows ? blocks_ : Blocks::strips, kPadding, cols);
  }

  NormWeights norm_weights(int64_t cols) {
    return {.epsilon = 0.01F, .gain = bench.random(DType::bf16, 1, cols, 2), .gain_offset = -1};
  }

  Layouts norm(const Tensor& x) {
    const Layouts out = input(x.cols);
    add(Op{Norm{norm_weights(x.cols), x, bench.empty(DType::f32, 1, 2 * kPadding), out}});
    return out;
  }

  Layouts cast(const Tensor& x) {
    if (blocks_ == Blocks::none) return {x};
    const Layouts out = input(x.cols);
    add(Op{Cast{x, out}});
    return out;
  }

  /// Its weights keep the size of its input.
  Gemm gemm(const Layouts& x, const Tensor& out) {
    const int64_t depth = x.fp8 ? x.fp8.cols : x.plain.cols;
    Floats values(out.cols * depth);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int64_t square = i / depth / kBlockSize + i % depth / kBlockSize;
      values[i] = std::ldexp(random_normal(depth, i), static_cast<int>(square % 3) - 1) / std::sqrt(2.0F * depth);
    }
    const Tensor plain = bench.of(DType::bf16, out.cols, values);
    if (!x.fp8) return {.a = {x.plain}, .b = {plain}, .out = out, .settled_b = true};
    const Layouts weights = empty_rowwise(bench, blocks_, out.cols, depth);
    bench.run(Cast{plain, weights});
    return {.a = x.scaled(), .b = weights.scaled(), .out = out, .settled_b = true};
  }

  template <class AnyOp>
  void add(const AnyOp& op) {
    ops_.emplace_back([this, op](Arena& scratch) { bench.backend().run(op, scratch); });
  }

  /// Returns the first rows of `out`, which has been NaN so far.
  Floats run(int64_t rows, const Tensor& out) {
    const auto run_on = [&](Arena& scratch) {
      bench.backend().run_decoding_step(rows, scratch, [&] {
        for (const auto& op : ops_) op(scratch);
      });
    };
    Arena dry;
    run_on(dry);
    Arena scratch(bench.empty(DType::e4m3, kPadding, ceil_div(dry.peak(), kPadding) + 1).data, dry.peak());
    run_on(scratch);
    bench.backend().synchronize();
    if (bench.backend().info().compute_capability == 90 && rows <= kPadding / 2) {
      EXPECT_TRUE(std::isnan(bench.read(out).back())) << "the ops ran one by one, and so on all the rows";
    }
    return bench.read(out.slice_rows(0, rows));
  }

 private:
  Blocks blocks_;
  std::vector<std::function<void(Arena&)>> ops_;
};

class DecodingStepTest : public OnEachDevice {
 protected:
  /// `build(step)` adds the ops, and returns the last one's output.
  template <class Build>
  static void expect_parity(Blocks blocks, int64_t rows, double tolerance, Build build) {
    if (blocks != Blocks::none && (!has_fp8() || !backend().info().why_no_blocks.empty())) return;
    SCOPED_TRACE(::testing::Message() << rows << " rows, blocks " << static_cast<int>(blocks));
    Step expected(*shared_backend(DeviceChoice::cpu), blocks);
    Step actual(backend(), blocks);
    EXPECT_LT(relative_error(actual.run(rows, build(actual)), expected.run(rows, build(expected))), tolerance);
  }
};

constexpr std::array kAllBlocks{Blocks::none, Blocks::rows, Blocks::squares, Blocks::spread_squares};

TEST_P(DecodingStepTest, ANormAndAGemmWithABiasAndAnAddend) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  for (const auto& [rows, outputs, depth] : std::vector<std::array<int64_t, 3>>{{1, 48, 16},
                                                                                {1, 4112, 576},
                                                                                {1, 80, 14352},
                                                                                {2, 400, 2064},
                                                                                {3, 9008, 144},
                                                                                {8, 272, 4096},
                                                                                {16, 2400, 1040}}) {
    for (const Blocks blocks : kAllBlocks) {
      expect_parity(blocks, rows, tolerance_of(DType::bf16), [outputs = outputs, depth = depth](Step& step) {
        Gemm op = step.gemm(step.norm(step.stream(depth)), step.empty(outputs));
        op.bias = step.bench.random(DType::bf16, 1, outputs);
        op.addend = step.stream(outputs);
        step.add(Op{op});
        return op.out;
      });
    }
  }
}

TEST_P(DecodingStepTest, AGatherANormOntoTheStreamAndACappedHead) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  for (const int64_t rows : {1, 4, 16}) {
    expect_parity(Blocks::none, rows, tolerance_of(DType::bf16), [](Step& step) {
      const Tensor x = step.empty(208);
      const Tensor y = step.stream(208);
      step.add(Op{Gather{.table = step.bench.random(DType::bf16, 50, 208),
                         .ids = step.bench.ids({7, -1, 49, 0, 3, 3, 8, 9, 1, 2, 4, 5, 6, 11, -1, 12}),
                         .out = {x},
                         .factor = 0.05F}});
      step.add(Op{Norm{step.norm_weights(208), x, step.bench.empty(DType::f32, 1, 2 * kPadding), {y}, nullptr, y}});
      Gemm head = step.gemm(step.norm(y), step.bench.empty(DType::f32, kPadding, 40003));
      head.factor = 3;
      step.add(Op{head});
      step.add(Op{SoftCap{head.out, 5}});
      return head.out;
    });
  }
}

TEST_P(DecodingStepTest, AGatedMlp) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  for (const auto& [rows, size] : {std::pair{1, 18960}, {2, 48}, {8, 4400}, {16, 2304}}) {
    for (const Blocks blocks : kAllBlocks) {
      // A last bit of BF16 moves some codes by a step.
      expect_parity(blocks, rows, blocks == Blocks::none ? 0.008 : 0.03, [rows = rows, size = size](Step& step) {
        Gemm up = step.gemm(step.norm(step.stream(320)), step.empty(int64_t{2} * size));
        up.bias = step.bench.random(DType::bf16, 1, up.out.cols);
        up.out.data = nullptr;
        const Layouts activated = step.input(size);
        step.add(FusedOp{GemmThen<Activation>{
            up, {.kind = rows > 2 ? ActivationKind::geglu : ActivationKind::swiglu, .out = activated}}});
        const Gemm down = step.gemm(activated, step.empty(320));
        step.add(Op{down});
        return down.out;
      });
    }
  }
}

TEST_P(DecodingStepTest, MoreOpsThanOneLaunchHolds) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  // Each GEMM adds to the stream in place, so a phase that is lost or starts early shows.
  expect_parity(Blocks::none, 2, 0.02, [](Step& step) {
    const Tensor x = step.stream(144);
    for (int layer = 0; layer < 200; ++layer) {
      Gemm op = step.gemm(step.norm(x), x);
      op.addend = x;
      op.factor = layer % 2 == 0 ? 0.01F : -0.008F;
      step.add(Op{op});
    }
    const Gemm last = step.gemm({x}, step.empty(32));
    step.add(Op{last});
    return last.out;
  });
}

struct CachedCase {
  Heads heads;
  std::vector<int32_t> lengths;  ///< with the new token; 0 for padding, and −1 for the next token of the row before
  bool norms = false;
  bool turns = true;
  int64_t window = 0;
  float cap = 0;
};

PagedRows paged_rows(Bench& bench, const std::vector<int32_t>& lengths, int32_t& pages) {
  std::vector<int32_t> positions(kPadding);
  std::vector<int32_t> tables(kPadding, -1);
  for (size_t row = 0; row < lengths.size(); ++row) {
    if (lengths[row] == 0) continue;
    positions[row] = lengths[row] < 0 ? positions[row - 1] + 1 : lengths[row] - 1;
    tables[row] = lengths[row] < 0 ? tables[row - 1] : pages;
    pages = tables[row] + static_cast<int32_t>(pages_for(positions[row] + 1));
  }
  std::vector<int32_t> list(pages);
  std::iota(list.begin(), list.end(), 0);
  std::ranges::sort(list, {}, [](int32_t page) { return random_bits(3, page); });
  std::vector<int32_t> slots(kPadding, -1);
  for (size_t row = 0; row < lengths.size(); ++row) {
    const int32_t at = positions[row];
    if (tables[row] >= 0)
      slots[row] = static_cast<int32_t>(list[tables[row] + at / kPageSize] * kPageSize + at % kPageSize);
  }
  return {.positions = bench.ids(positions),
          .slots = bench.ids(slots),
          .tables = bench.ids(tables),
          .page_lists = bench.put(list),
          .singles = kPadding,
          .about_singles = std::ssize(lengths),
          .about_longest = std::ranges::max(positions) + 1};
}

CacheWrite write_for(Step& step, const CachedCase& c, DType type) {
  Bench& bench = step.bench;
  int32_t pages = 0;
  CacheWrite write{.heads = c.heads, .rows = paged_rows(bench, c.lengths, pages)};
  write.cache.pages = bench.random(type, pages, PagedCache::page_elements(c.heads));
  Floats calibration(4 * c.heads.key_cols());
  for (int64_t col = 0; col < 2 * c.heads.key_cols(); ++col) {
    calibration[col] = c.cap > 0 && col < c.heads.key_cols() ? 0 : 0.3F * random_normal(4, col);
    calibration[2 * c.heads.key_cols() + col] = 0.25F * static_cast<float>(1 + col % 5);
  }
  if (is_fp8(type)) write.cache.calibration = bench.of(DType::f32, 2, calibration);
  for (Tensor* table : {&write.rotary_table, &write.query_table}) {
    Floats angles(write.rows.about_longest * c.heads.size);
    for (int64_t i = 0; i < std::ssize(angles); ++i) angles[i] = 0.5F * random_normal(table == &write.query_table, i);
    if (c.turns) *table = bench.of(DType::f32, write.rows.about_longest, angles);
  }
  if (c.norms) write.query_norm = step.norm_weights(c.heads.size), write.key_norm = step.norm_weights(c.heads.size);
  return write;
}

TEST_P(DecodingStepTest, AProjectionACacheWriteAndAttention) {
  OCTAVO_SKIP_ON_THE_REFERENCE();
  const std::vector<CachedCase> cases{
      {{4, 2, 128}, {1}, true},
      {{16, 8, 128}, {200}, true},
      {{9, 3, 64}, {15, -1, -1, 0}},
      {{7, 1, 128}, {2500, 3}},
      {{20, 2, 64}, {700, 0, 40}, true, true, 600},
      {{2, 2, 96}, {530, 17}, true, true, 0, 4},
      {{4, 1, 256}, {31, -1, -1, 900, 5, 0, 64, 65}, true, true, 50},
      {{12, 12, 64}, {3, 20, 33, -1, 600, 0, 7, 8, 9, 10, 11, 12, 130, 14, 15, 16}, false, false}};
  for (const CachedCase& c : cases) {
    for (const DType type : {DType::bf16, DType::e4m3}) {
      if (is_fp8(type) && !has_fp8()) continue;
      SCOPED_TRACE(::testing::Message() << c.heads.queries << " heads of " << c.heads.size << ", " << name_of(type));
      std::vector<Floats> pages;
      std::vector<Floats> outs;
      for (Backend* device : {&backend(), shared_backend(DeviceChoice::cpu)}) {
        Step step(*device, Blocks::none);
        const CacheWrite write = write_for(step, c, type);
        const Gemm qkv =
            step.gemm(step.norm(step.stream(80)), step.empty(c.heads.query_cols() + 2 * c.heads.key_cols()));
        const Tensor q = qkv.out.slice_cols(0, c.heads.query_cols());
        const PagedAttention attention{c.heads, q, write.cache, write.rows, step.empty(q.cols), c.window, c.cap};
        step.add(FusedOp{GemmThen<CacheWrite>{qkv, write}});
        step.add(Op{attention});
        outs.push_back(step.run(std::ssize(c.lengths), attention.out));
        pages.push_back(step.bench.read(write.cache.pages));
      }
      // A last bit of BF16 moves some codes by a step.
      EXPECT_LT(relative_error(outs[0], outs[1]), is_fp8(type) ? 0.03 : 2 * tolerance_of(type));
      EXPECT_LT(relative_error(pages[0], pages[1]), is_fp8(type) ? 0.03 : tolerance_of(type));
    }
  }
}

OCTAVO_ON_EACH_DEVICE(DecodingStepTest);

}  // namespace
}  // namespace octavo::testing
