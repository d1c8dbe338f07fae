#pragma once

#include <cstdint>
#include <string_view>

namespace octavo {

enum class DType : uint8_t { f32, bf16, f16, e4m3, e5m2, i32 };

constexpr int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::f32:
    case DType::i32: return 4;
    case DType::bf16:
    case DType::f16: return 2;
    case DType::e4m3:
    case DType::e5m2: return 1;
  }
  return 0;
}

constexpr bool is_fp8(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }

/// The largest finite value of an FP8 format.
constexpr float fp8_largest(DType format) { return format == DType::e4m3 ? 448.0F : 57344.0F; }

constexpr std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return "fp32";
    case DType::bf16: return "bf16";
    case DType::f16: return "fp16";
    case DType::e4m3: return "e4m3";
    case DType::e5m2: return "e5m2";
    case DType::i32: return "int32";
  }
  return "";
}

}  // namespace octavo
