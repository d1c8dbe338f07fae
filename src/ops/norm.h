#pragma once

#include "ops/layouts.h"

namespace octavo {

enum class NormKind : uint8_t { rms, layer };

struct NormWeights {
  NormKind kind = NormKind::rms;
  float epsilon = 0;
  Tensor gain;            ///< [1, cols]
  Tensor bias;            ///< optional [1, cols]
  float gain_offset = 0;  ///< added to the gain; 1 where that is stored centred on zero
};

/// out = (x − mean) / deviation × gain + bias + addend, for each row. RMSNorm takes the mean as zero.
struct Norm {
  NormWeights weights;
  Tensor x;
  Tensor statistics;  ///< written: FP32 [1, 2 × rows], the mean and the inverse deviation of each row
  Layouts out;
  const int32_t* live_rows = nullptr;
  Tensor addend;  ///< optional, and may be `out.plain`

  void check() const;
};

/// out = the gradient of x + residual_grad. `out.plain` may be `residual_grad` itself.
struct NormBackward {
  NormWeights weights;
  Tensor x;
  Tensor statistics;
  Tensor grad;           ///< of the norm's output
  Tensor residual_grad;  ///< optional
  Tensor gain_grad;      ///< optional FP32, added to
  Tensor bias_grad;      ///< optional FP32, added to
  Layouts out;
  Layouts forward_out;  ///< the norm's output again, so that nothing has to keep it
  const int32_t* live_rows = nullptr;

  void check() const;
};

}  // namespace octavo
