#pragma once

// Many LoRA adapters in one batch.

#include "ops/activation.h"

namespace octavo {

constexpr int64_t kAdapterTileRows = 16;
/// Ranks are padded with zeros to a multiple of this.
constexpr int64_t kRankStep = 16;

/// Rows that have one adapter, and so read its matrices once.
struct AdapterTile {
  int32_t slot = 0;
  int32_t rank = 0;   ///< padded; 0 for rows that have no adapter
  int32_t count = 0;  ///< of `rows`; 0 for a tile of padding
  int32_t rows[kAdapterTileRows] = {};
};

/// Each row of a batch is in one of them.
struct AdapterTiles {
  const AdapterTile* all = nullptr;
  int64_t count = 0;

  explicit operator bool() const { return count > 0; }
};

/// The adapters of one linear layer, each in a slot. Each part of a fused layer has an `a` of its own.
struct AdapterBank {
  Tensor a;  ///< [slots × parts × the highest rank, inputs]
  Tensor b;  ///< [slots × outputs, the highest rank], with the adapter's scale in it
  int64_t parts = 1;
  int64_t second = INT64_MAX;  ///< the first output of the second part
  int64_t third = INT64_MAX;

  explicit operator bool() const { return static_cast<bool>(a); }
  OCTAVO_PORTABLE int64_t part_of(int64_t output) const {
    return (output >= second ? 1 : 0) + (output >= third ? 1 : 0);
  }
  OCTAVO_PORTABLE int64_t first_of_a(int64_t slot, int64_t part) const { return (slot * parts + part) * b.cols; }
};

/// Adds x · aᵀ · bᵀ to each row of y, with that row's adapter. x · aᵀ is rounded to the type of the tensors.
struct AddAdapters {
  AdapterBank bank;
  AdapterTiles tiles;
  Tensor x;
  Tensor y;
  Tensor activated;  ///< optional: gets a gated activation of that sum, and y then stays as it is
  ActivationKind activation = ActivationKind::swiglu;

  OCTAVO_PORTABLE float activate(float gate, float value) const {
    return (activation == ActivationKind::swiglu ? silu(gate) : gelu(gate)).value * value;
  }
  void check() const;
};

}  // namespace octavo
