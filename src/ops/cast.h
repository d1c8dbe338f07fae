#pragma once

#include "ops/layouts.h"

namespace octavo {

/// out = x
struct Cast {
  Tensor x;
  Layouts out;
  const int32_t* live_rows = nullptr;

  void check() const;
};

/// out = xᵀ, in one type. FP8 matrices must be from Arena::matrix, and their padding moves too.
struct Transpose {
  Tensor x;
  Tensor out;

  void check() const;
};

/// x[i] ×= factors[i]
struct ScaleRows {
  Tensor x;
  Tensor factors;  ///< FP32 [1, rows]

  void check() const;
};

/// out[i] = factor × (table[ids[i]] + second_table[second_ids[i]]). A negative id gives zeros.
struct Gather {
  Tensor table;
  Tensor ids;           ///< int32 [1, rows]
  Tensor second_table;  ///< optional: learned positions
  Tensor second_ids;
  Layouts out;
  const int32_t* live_rows = nullptr;
  float factor = 1;

  void check() const;
};

/// table[ids[i]] += factor × x[i], skipping negative ids. The rows of one id are summed in FP32, in a fixed order.
struct ScatterAdd {
  Tensor x;
  Tensor ids;    ///< int32 [1, rows]
  Tensor order;  ///< int32 [1, rows]: the rows sorted by id; may be absent if no id repeats
  Tensor table;
  float factor = 1;

  void check() const;
};

/// out = mean + deviation × a normal sample, which depends only on the key and the element's place.
struct Fill {
  Tensor out;
  float mean = 0;
  float deviation = 0;
  uint64_t key = 0;

  void check() const;
};

}  // namespace octavo
