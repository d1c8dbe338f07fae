#pragma once

// What attention does to its queries and keys between their projection and their scores: RoPE, and QK norms.

#include <array>

#include "nn/layer_norm.h"

namespace octavo {

enum class QkNorm : uint8_t {
  none,
  before_rope,   ///< an RMSNorm of each head
  after_rope,    ///< likewise
  across_heads,  ///< one of all the queries and one of all the keys, before RoPE
};

/// Where each token stands in its sequence. Each is int32 [1, rows].
struct Positions {
  Tensor within;
  Tensor lengths;  ///< of the sequences, where RoPE depends on them
};

struct RotaryTables {
  Tensor table;            ///< see Rotation; absent in a layer without RoPE
  Tensor query_table;      ///< where the queries have their own
  FillRotation by_length;  ///< in place of `table`, if it has frequencies
};

/// Its tensors hold a token's queries, keys and values side by side.
struct QueryKeyTransform {
  Heads heads;  ///< this rank's
  RotaryTables rope;
  QkNorm norm = QkNorm::none;
  LayerNorm query_norm;
  LayerNorm key_norm;

  /// Of the queries and keys together. It may take scratch space.
  Rotation rotation(const Context& context, const Positions& positions) const;
  /// Whether one op does it all, either way, so that `backward` does not work in place.
  bool is_one_producer(const Rotation& rotation) const {
    return rotation.table && norm != QkNorm::across_heads && !rope.query_table &&
           (norm == QkNorm::none || rotation.unturned == 0);
  }

  struct Saved {
    /// The queries and keys that attention reads: the input itself, unless they are normalized. It is as wide either
    /// way, because cuDNN wants one stride for packed documents.
    Tensor out;
    std::array<Tensor, 2> statistics;  ///< of the norms across heads
  };

  Saved plan(const Room& room, const Tensor& qkv) const;
  /// Runs the GEMM that gives the input too, in the same kernel where that can be.
  void forward(const Context& context, const Saved& saved, const Rotation& rotation, const Gemm& projection) const;
  /// The same on an input that is there already.
  void forward(const Context& context, const Saved& saved, const Rotation& rotation, const Tensor& qkv) const;
  /// `grad` is that of the output. Unless `is_one_producer`, it must be `qkv_grad.plain`.
  void backward(const Context& context, const Saved& saved, const Rotation& rotation, const Tensor& qkv,
                const Tensor& grad, const Layouts& qkv_grad) const;
};

}  // namespace octavo
