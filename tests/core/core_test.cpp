#include <gtest/gtest.h>

#include <array>

#include "core/arena.h"
#include "core/error.h"
#include "core/formats.h"
#include "core/log.h"
#include "core/random.h"

namespace octavo {
namespace {

TEST(Arena, DryRunMeasuresWhatTheRealOneNeeds) {
  const auto job = [](Arena& arena) {
    arena.vector(DType::f32, 10);
    for (int pass = 0; pass < 3; ++pass) {
      const Arena::Scope scope(arena);
      EXPECT_EQ(arena.matrix(DType::bf16, 17, 17).stride, 32);
    }
  };
  Arena dry;
  job(dry);
  EXPECT_EQ(dry.peak(), 256 + 32 * 32 * 2);
  std::array<std::byte, 2304> memory{};
  Arena enough(memory.data(), dry.peak());
  job(enough);
  Arena too_small(memory.data(), dry.peak() - 1);
  EXPECT_THROW(job(too_small), Error);
}

TEST(Arena, RefusesSizesThatOverflow) {
  EXPECT_THROW(Arena().matrix(DType::f32, int64_t{1} << 40, int64_t{1} << 40), InputError);
}

TEST(Tensor, SlicesStayInBoundsAndPastFourBillion) {
  const Tensor tensor = Arena().matrix(DType::bf16, 1 << 20, 1 << 13);
  const auto offset = [&](const Tensor& slice) { return slice.as<std::byte>() - tensor.as<std::byte>(); };
  EXPECT_EQ(offset(tensor.slice_rows(1 << 19, 1).slice_cols(3, 2)), (int64_t{1} << 33) + 6);
  EXPECT_THROW(tensor.slice_cols(1 << 13, 1), Error);
  EXPECT_FALSE(Tensor{}.slice_rows(5, 5));
}

TEST(Formats, Bf16RoundsTiesToEven) {
  EXPECT_EQ(from_bf16(to_bf16(1 + 0x1p-8F)), 1);
  EXPECT_EQ(from_bf16(to_bf16(1 + 0x3p-8F)), 1 + 0x1p-6F);
  EXPECT_TRUE(std::isnan(from_bf16(to_bf16(float_from_bits(0x7f800001)))));
}

TEST(Formats, StochasticRoundingIsUnbiased) {
  const float value = -1.2345F;
  double total = 0;
  for (uint32_t random = 0; random < 0x10000; ++random) total += from_bf16(to_bf16_stochastic(value, random));
  EXPECT_EQ(total / 0x10000, value);
}

TEST(Formats, HalfPrecisionCoversItsWholeRange) {
  EXPECT_EQ(from_f16(0x0001), 0x1p-24F);
  EXPECT_EQ(from_f16(0xc100), -2.5F);
  EXPECT_EQ(from_f16(0x7bff), 65504);
  EXPECT_EQ(from_f16(0xfc00), -INFINITY);
  EXPECT_TRUE(std::isnan(from_f16(0x7e00)));
}

TEST(Random, IsSplitMix64) {
  EXPECT_EQ(random_bits(0, 0), 0xe220a8397b1dcdafULL);
  EXPECT_EQ(random_bits(0, 1), 0x6e789e6aa1b965f4ULL);
}

TEST(Log, FormatsForPeople) {
  EXPECT_EQ(format_count(-1234567), "-1,234,567");
  EXPECT_EQ(format_bytes(int64_t{3} << 29), "1.50 GiB");
  EXPECT_EQ(format_duration(3725), "1h 02m");
}

}  // namespace
}  // namespace octavo
