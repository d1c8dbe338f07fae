#pragma once

#include <string_view>

#include "ops/scaling.h"

namespace octavo {

enum class Fp8Formats : uint8_t {
  hybrid,  ///< E4M3 forward, E5M2 backward
  e4m3,    ///< in both directions
};

enum class RecipeKind : uint8_t {
  delayed,  ///< a scale for each tensor, from the amaxes of earlier steps
  current,  ///< a scale for each tensor, from its own amax
  block,    ///< a scale for each 1 × 128 of activations and gradients and each 128 × 128 of weights; all E4M3
};

constexpr std::string_view name_of(RecipeKind kind) {
  return kind == RecipeKind::delayed ? "delayed" : kind == RecipeKind::current ? "current" : "block";
}

/// The GEMMs that may sum with fewer bits. The head's backward ones never do: they add many tiny terms to a large one.
enum class FastAccumulation : uint8_t { off, forward, all };

/// How tensors get their FP8 scales.
struct Recipe {
  RecipeKind kind = RecipeKind::delayed;
  int64_t history = 16;
  int64_t margin = 0;  ///< powers of two of headroom above the amax
  AmaxRule rule = AmaxRule::max;
  Fp8Formats formats = Fp8Formats::hybrid;
  FastAccumulation fast_accumulation = FastAccumulation::all;

  DType backward_format() const {
    return formats == Fp8Formats::hybrid && kind != RecipeKind::block ? DType::e5m2 : DType::e4m3;
  }
};

}  // namespace octavo
