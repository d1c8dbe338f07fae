#pragma once

// What the persistent kernel is told to do: a list of phases, which every block goes through in order.
//
// The list travels as the kernel's argument, which may have 32 KB. So it holds bare pointers in place of Tensors.
// Strides count elements.

#include "backend/cuda/execute.h"

namespace octavo::cuda::persistent {

constexpr int kMostRows = 16;
constexpr int kMostPhases = 176;  ///< of one launch
constexpr int kWorkers = 256;     ///< the threads of a block that compute
constexpr int kWorkerWarps = kWorkers / 32;
constexpr int kMostNormedValues = 16384;  ///< that their registers hold, of all the rows together
constexpr int kMostCastValues = 32768;    ///< likewise, without a norm
constexpr int kMostSplits = 16;           ///< blocks that share the pages of one row's key head
constexpr int kMostQueries = 8;           ///< heads that a block attends from at once
constexpr int kPieceBytes = 1024;         ///< of a row, that are multiplied at once
constexpr int kMailboxes = 5;             ///< see mailbox.cuh
constexpr int kMailboxBytes = 512 << 10;

/// BF16 rows: x[ids] × factor, or with a gain RMSNorm(x) + addend.
struct RowSource {
  const uint16_t* x;
  const int32_t* ids;  ///< optional; a negative id gives zeros
  const uint16_t* gain;
  const uint16_t* addend;
  int stride;
  int addend_stride;
  float factor;
  float epsilon;
  float gain_offset;
};

/// How a GEMM takes its rows.
enum class Form : uint8_t { bf16, row_scales, strips };

/// A GEMM's rows as they lie in shared memory: [piece][row][kPieceBytes], padded with zeros. Their FP32 scales follow,
/// as [strip][row] or as one such line.
struct Image {
  int cols;
  Form form;

  constexpr int row_bytes() const { return form == Form::bf16 ? 2 * cols : cols; }
  constexpr int pieces() const { return (row_bytes() + kPieceBytes - 1) / kPieceBytes; }
  constexpr int value_bytes(int rows) const { return pieces() * rows * kPieceBytes; }
  constexpr int scale_lines() const {
    return form == Form::strips ? (cols + int{kBlockSize} - 1) / int{kBlockSize} : form == Form::row_scales ? 1 : 0;
  }
  constexpr int bytes(int rows) const { return value_bytes(rows) + scale_lines() * rows * 4; }
};

/// A Gemm, and a gated activation or a soft cap after it.
struct Product {
  const uint8_t* weights;
  const float* scales;  ///< at (row >> `scale_shift`) × `scale_down` + strip × `scale_across`
  const uint16_t* bias;
  const uint16_t* addend;
  int weight_stride_bytes;
  int scale_down;
  int scale_across;
  int addend_stride;
  int outputs;      ///< under a gate, half of the weights' rows
  int least_share;  ///< of those for a block
  float factor;
  float cap;
  uint8_t scale_shift;
  bool is_f32;
  bool gated;
  ActivationKind activation;
};

/// With weights, every block makes its own image of the source and multiplies it with its share of them. If `copies`,
/// the source is an image already. Without weights, a block for each row makes plain rows, or with no `out` an image.
struct LinearPhase {
  RowSource source;
  Image image;
  Product product;
  bool copies;
};

/// A CacheWrite and the PagedAttention after it.
struct AttentionPhase {
  const uint16_t* qkv;
  uint8_t* pages;
  const uint8_t* next_pages;  ///< optional: those of the next attention phase, if that has the same places
  const float* calibration;
  const int32_t* positions;
  const int32_t* slots;
  const int32_t* tables;
  const int32_t* page_lists;
  const float* angles[2];    ///< optional: of the queries and of the keys
  const uint16_t* gains[2];  ///< likewise
  int qkv_stride;
  int page_bytes;
  int calibration_stride;
  int angles_stride;
  int window;
  int key_heads;
  int group;  ///< query heads for each key head
  int head_size;
  int splits;
  float epsilon;
  float gain_offset;
  float scale;  ///< from a score to powers of two
  float unscaled_cap;
  bool same_places;  ///< each block has at most one item, and the same one as in the attention phase before

  constexpr int bunches() const { return (group + kMostQueries - 1) / kMostQueries; }
  constexpr int items(int rows) const { return rows * key_heads * bunches() * splits; }
  /// Of one block's or one warp's sums.
  constexpr int part_bytes() const { return (group < kMostQueries ? group : kMostQueries) * (head_size + 4) * 4; }
};

constexpr int kMostPartBytes = kMostQueries * (kLargestHeadSize + 4) * 4;

struct Phase {
  void* out;
  uint8_t* post;  ///< optional: a mailbox that gets the output too, with no gaps between its rows
  int out_stride;
  bool attends;
  bool polls;  ///< its input is the mailbox of the phase before
  bool lags;   ///< it may run while other blocks are still in that phase
  union {
    LinearPhase linear;
    AttentionPhase attention;
  };
};

/// That of all the attention phases.
struct CacheFormat {
  bool fp8 = true;
  int64_t head_size = 64;

  bool operator==(const CacheFormat&) const = default;
};

/// What the blocks share in global memory, besides the ops' tensors.
struct Workspace {
  uint32_t* counters;  ///< one for each phase
  uint8_t* mailboxes;
  uint8_t* parts;  ///< of attention: kMostPartBytes for each block
};

struct Launch {
  std::vector<Phase> phases;
  int posted_bytes = 0;  ///< the most in one mailbox
};

/// Whether a block's shared memory has room for this phase, beside enough weights.
bool fits_in_block(const Phase& phase, int rows);

/// `rows` is a power of two.
void launch_phases(const Launch& launch, int rows, CacheFormat format, const Workspace& workspace, const Queue& queue);

}  // namespace octavo::cuda::persistent
