#pragma once

// From products of INT8 codes to the softmax's weights, with no exponential and no conversion.
//
// A float's bits, read as an integer, are its logarithm in base 2, but for a ripple (Schraudolph, 1999). So a weight's
// bits are a linear function of its score. The ripple is 2% of the weight, less than its rounding to 8 bits.

#include "backend/cuda/launch.cuh"

namespace octavo::cuda::attention {

/// Takes the place of a hidden product. Its weight is zero at any scale.
constexpr int kHidden = -0x60000000;

/// The mean of (1 + x) / 2ˣ from 0 to 1, in base 2: by so much the ripple raises the weights.
constexpr float kRipple = 0.0573F;

/// A subnormal float is its bits times 2⁻¹⁴⁹. So one multiply-add of such floats rounds to an integer, and stops at
/// zero.
struct WeightBits {
  static constexpr int kBias = 1 << 21;  ///< makes any product of 128 codes positive
  static constexpr float kUnit = 0x1p-149F;

  float slope;  ///< bits for each unit of the product

  /// The offset at which a product of zero has these bits.
  __device__ float offset(float bits) const { return fmaf(__int_as_float(kBias), -slope, bits * kUnit); }

  __device__ uint32_t of(int product, float offset) const {
    float bits;
    asm("fma.rn.sat.f32 %0, %1, %2, %3;" : "=f"(bits) : "f"(__int_as_float(product + kBias)), "f"(slope), "f"(offset));
    return __float_as_uint(bits);
  }
};

}  // namespace octavo::cuda::attention
