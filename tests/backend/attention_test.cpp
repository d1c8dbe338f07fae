#include "backend/attention_check.h"

namespace octavo::testing {
namespace {

void expect_the_definition(Backend& backend, const AttentionCase& c) {
  SCOPED_TRACE(::testing::Message() << c.rows << " rows, head size " << c.heads.size << ", window " << c.window
                                    << ", cap " << c.cap);
  Bench bench(backend);
  const Tensor qkv = bench.random(c.dtype, c.rows, c.cols());
  const Tensor grad = random_grad(bench, c);
  const AttentionResults actual = attend(bench, c, qkv, grad);
  const AttentionResults expected = by_definition(c, bench.read(qkv), bench.read(grad));
  EXPECT_LT(relative_error(actual.out, expected.out), tolerance_of(c.dtype));
  // The gradients start from the rounded output, and so round twice.
  EXPECT_LT(relative_error(actual.qkv_grad, expected.qkv_grad), 2 * tolerance_of(c.dtype));
  EXPECT_LT(relative_error(actual.peaks, expected.peaks), tolerance_of(c.dtype));
}

class AttentionTest : public OnEachDevice {};

TEST_P(AttentionTest, MatchesTheDefinitionInBothDirections) {
  for (const AttentionCase& c :
       std::vector<AttentionCase>{{DType::bf16, {4, 2, 64}, {160, 160}, 320},
                                  {DType::bf16, {2, 2, 128}, {77, 77, 77}, 231},
                                  // Whole tiles of Hopper's backward kernel: one, an even and an odd number.
                                  {DType::bf16, {2, 2, 64}, {128, 128, 128}, 384},
                                  {DType::bf16, {1, 1, 128}, {128}, 128},
                                  {DType::bf16, {6, 2, 64}, {256, 256}, 512, 0, 64},
                                  {DType::bf16, {4, 2, 128}, {384, 384}, 768},
                                  {DType::bf16, {2, 1, 64}, {640}, 640},
                                  {DType::bf16, {3, 1, 24}, {21}, 21},
                                  {DType::bf16, {3, 3, 10}, {19, 19}, 38},
                                  {DType::bf16, {4, 2, 32}, {40, 1, 0, 66, 0}, 120},
                                  {DType::bf16, {4, 4, 64}, {3, 200, 17, 129, 1, 0}, 351},
                                  {DType::bf16, {4, 1, 128}, std::vector<int32_t>(40, 7), 300},
                                  {DType::bf16, {4, 2, 64}, {256, 256}, 512, 70},
                                  {DType::bf16, {2, 1, 32}, {50, 50}, 100, 5},
                                  {DType::bf16, {4, 2, 64}, {150, 20, 90}, 270, 33},
                                  {DType::bf16, {4, 2, 32}, {30, 41}, 80, 0, 64},
                                  {DType::bf16, {4, 2, 32}, {40, 40}, 80, 0, 64},
                                  {DType::bf16, {3, 1, 8}, {9, 31, 17}, 58},
                                  {DType::bf16, {2, 2, 80}, {35, 16, 16, 2}, 133},
                                  // Long enough for cuDNN.
                                  {DType::bf16, {2, 1, 32}, {3, 1100, 17, 0}, 1130},
                                  {DType::bf16, {1, 1, 64}, {1030, 90}, 1121, 33},
                                  {DType::bf16, {2, 1, 16}, {30, 1041}, 1080, 0, 64},
                                  // cuDNN takes the forward pass alone.
                                  {DType::bf16, {4, 2, 32}, {40, 40, 40}, 120, 0, 0, 1},
                                  {DType::bf16, {2, 1, 16}, {30, 1041}, 1080, 0, 0, 1},
                                  // Wide heads.
                                  {DType::bf16, {4, 2, 256}, {192, 192}, 384},
                                  {DType::bf16, {2, 1, 256}, {300}, 300, 70},
                                  {DType::bf16, {2, 1, 256}, {3, 90, 17, 0}, 120, 33},
                                  {DType::bf16, {2, 1, 256}, {30, 600}, 640, 100},
                                  {DType::bf16, {4, 2, 256}, {130, 1, 0, 300, 64}, 770},
                                  {DType::bf16, {2, 1, 256}, {40, 40}, 80, 0, 0, 1},
                                  {DType::bf16, {2, 1, 192}, {70, 70}, 140, 33},
                                  {DType::bf16, {2, 1, 248}, {3, 90, 17, 0}, 120, 0, 0, 0, 1.5},
                                  {DType::bf16, {2, 2, 96}, {130, 130}, 260},
                                  {DType::bf16, {2, 2, 96}, {3, 90, 17, 0}, 120},
                                  {DType::bf16, {1, 1, 96}, {30, 600}, 640, 100},
                                  // Soft caps.
                                  {DType::bf16, {4, 2, 256}, {192, 192}, 384, 0, 0, 0, 1.5},
                                  {DType::bf16, {2, 1, 128}, {256, 256}, 512, 70, 0, 0, 1.5},
                                  {DType::bf16, {2, 1, 256}, {3, 90, 17, 0}, 120, 33, 0, 0, 1.5},
                                  {DType::bf16, {2, 1, 256}, {30, 600}, 640, 100, 0, 0, 1.5},
                                  {DType::bf16, {2, 1, 64}, {600, 90, 0}, 700, 0, 0, 0, 50},
                                  {DType::f32, {2, 1, 14}, {45, 3}, 50, 4, 0, 0, 1.5},
                                  // More documents than cuDNN can launch.
                                  {DType::bf16, {1, 1, 8}, std::vector<int32_t>(65536, 2), 131072},
                                  {DType::f32, {2, 1, 14}, {45, 3}, 50, 4},
                                  {DType::f32, {6, 2, 14}, {5, 37, 0}, 50},
                                  {DType::f32, {1, 1, 256}, {1, 1}, 2}}) {
    expect_the_definition(backend(), c);
  }
}

TEST_P(AttentionTest, TakesDocumentsThatFillNoWholeTiles) {
  for (AttentionCase c : std::vector<AttentionCase>{{DType::bf16, {4, 2, 128}, {130, 130, 130}, 390},
                                                    {DType::bf16, {2, 1, 64}, {449, 449}, 898},
                                                    {DType::bf16, {2, 1, 128}, {1152}, 1152},
                                                    {DType::bf16, {4, 2, 128}, {5, 700, 0, 128, 1, 257, 0}, 1100},
                                                    {DType::bf16, {3, 3, 64}, {521, 63, 300, 300, 64}, 1280},
                                                    {DType::bf16, {2, 1, 64}, {1, 2, 3, 900, 4, 5, 6, 7, 8}, 937}}) {
    for (const bool feeds_fp8 : {false, true}) {
      c.feeds_fp8 = feeds_fp8;
      expect_the_definition(backend(), c);
    }
  }
}

TEST_P(AttentionTest, FollowsScoresThatRiseFarWithinARow) {
  const AttentionCase c{DType::bf16, {24, 12, 128}, {300, 300, 300}, 900};  // more tiles than multiprocessors
  Bench bench(backend());
  Floats values = bench.read(bench.random(c.dtype, c.rows, c.cols()));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const bool is_key = i % c.cols() / c.heads.key_cols() == c.heads.queries / c.heads.keys;
    if (is_key && i / c.cols() % 300 < 100) values[i] *= 8;  // the kernels meet the first keys last
  }
  const Tensor qkv = bench.of(c.dtype, c.rows, values);
  const Tensor grad = random_grad(bench, c);
  EXPECT_LT(relative_error(attend(bench, c, qkv, grad).out, by_definition(c, bench.read(qkv), bench.read(grad)).out),
            tolerance_of(c.dtype));
}

OCTAVO_ON_EACH_DEVICE(AttentionTest);

}  // namespace
}  // namespace octavo::testing
