#include "core/convert.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/formats.h"

// These loops are most of what FP8 costs on a CPU, and AVX2 more than halves it.
#if defined(__x86_64__) && !defined(__clang__)
#define OCTAVO_WIDE_VECTORS __attribute__((target_clones("avx2", "default"), flatten))
#else
#define OCTAVO_WIDE_VECTORS
#endif

namespace octavo {
namespace {

template <class Stored, class Decode>
void decode_all(const void* source, std::span<float> out, Decode decode) {
  const auto* bytes = static_cast<const std::byte*>(source);
  for (size_t i = 0; i < out.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, bytes + i * sizeof(Stored), sizeof(Stored));
    out[i] = decode(stored);
  }
}

template <class Encode>
void encode_all(std::span<const float> values, void* target, Encode encode) {
  auto* bytes = static_cast<std::byte*>(target);
  for (size_t i = 0; i < values.size(); ++i) {
    const auto stored = encode(values[i]);
    std::memcpy(bytes + i * sizeof(stored), &stored, sizeof(stored));
  }
}

OCTAVO_WIDE_VECTORS void decode(const void* source, DType dtype, std::span<float> out) {
  switch (dtype) {
    case DType::bf16: return decode_all<uint16_t>(source, out, [](uint16_t bits) { return from_bf16(bits); });
    case DType::f16: return decode_all<uint16_t>(source, out, [](uint16_t bits) { return from_f16(bits); });
    case DType::e4m3: return decode_all<uint8_t>(source, out, [](uint8_t code) { return E4M3::decode(code); });
    case DType::e5m2: return decode_all<uint8_t>(source, out, [](uint8_t code) { return E5M2::decode(code); });
    default: return decode_all<float>(source, out, [](float value) { return value; });
  }
}

OCTAVO_WIDE_VECTORS void encode(std::span<const float> values, DType dtype, void* target, float scale) {
  switch (dtype) {
    case DType::bf16: return encode_all(values, target, [](float value) { return to_bf16(value); });
    case DType::e4m3: return encode_all(values, target, [scale](float value) { return E4M3::encode(value * scale); });
    case DType::e5m2: return encode_all(values, target, [scale](float value) { return E5M2::encode(value * scale); });
    default: return encode_all(values, target, [](float value) { return value; });
  }
}

// As integers, magnitudes sort as they do as floats, with infinity and then NaN on top.
OCTAVO_WIDE_VECTORS uint32_t largest_bits(std::span<const float> values, uint32_t largest) {
  for (const float value : values) largest = std::max(largest, bits_of(value) & 0x7fffffffU);
  return largest;
}

}  // namespace

void load_floats(const void* source, DType dtype, std::span<float> out) {
  if (dtype == DType::i32) fail("cannot read {} values as floats", name_of(dtype));
  decode(source, dtype, out);
}

void store_floats(std::span<const float> values, DType dtype, void* target, float scale) {
  if (dtype == DType::i32 || dtype == DType::f16) fail("cannot write floats as {}", name_of(dtype));
  encode(values, dtype, target, scale);
}

float absolute_max(std::span<const float> values, float start) {
  return float_from_bits(largest_bits(values, bits_of(start) & 0x7fffffffU));
}

}  // namespace octavo
