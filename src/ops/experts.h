#pragma once

// The ops of a mixture of experts. Each token makes a few choices of an expert. The choices are sorted by expert into
// slots, which are the rows of the experts' GEMMs. No size depends on the routing, which only the device knows.

#include "ops/activation.h"
#include "ops/adapters.h"
#include "ops/gemm.h"
#include "ops/optimizer.h"

namespace octavo {

enum class RouterScores : uint8_t { softmax, sigmoid };

/// How a token's logits become its experts and their weights.
struct RouterRule {
  int64_t experts = 0;
  int64_t top_k = 0;
  RouterScores scores = RouterScores::softmax;
  bool renormalizes = true;  ///< the chosen scores are divided by their sum
  float factor = 1;          ///< on the weights, after that
};

/// Routing::unit in training. The sum of a weight's gradient runs over an expert's slots, so they must share no tile
/// and no block's scale with another expert's.
constexpr int64_t kSlotsInUnit = kBlockSize;

/// Where a batch's tokens go. All are vectors of int32, but for the weights. A token's choices lie side by side.
struct Routing {
  RouterRule rule;
  int64_t unit = 1;  ///< each expert's slots start at a multiple of it
  Tensor experts;    ///< of each choice; −1 for a token that is padding
  Tensor weights;    ///< FP32, of each choice
  Tensor slots;      ///< of each choice; −1 likewise
  Tensor choices;    ///< in each slot; −1 in an empty one
  Tensor counts;     ///< of each expert's choices
  Tensor offsets;    ///< each expert's first slot, and then the end of the last one's
  /// That share out the experts. If several do, `rule.experts` are this rank's alone, which may be fewer than `top_k`,
  /// and a choice of another rank's expert is −1.
  int64_t ranks = 1;

  /// Enough for any routing. A token chooses an expert once at most.
  static int64_t most_slots(const RouterRule& rule, int64_t tokens, int64_t unit) {
    const int64_t all = tokens * (rule.top_k < rule.experts ? rule.top_k : rule.experts);
    return round_up(all + (all < rule.experts ? all : rule.experts) * (unit - 1), unit);
  }
  OCTAVO_PORTABLE int64_t tokens() const { return slots.cols / rule.top_k; }
  /// On the device: the `live_rows` of a matrix that has a row for each slot.
  const int32_t* live_slots() const { return offsets.as<int32_t>() + rule.experts; }
};

/// Writes `out.experts` and `out.weights`: each token's best experts in falling order, the first among equals.
struct RouteTokens {
  Tensor logits;  ///< FP32 [tokens, experts]
  Tensor bias;    ///< optional FP32 [1, experts]: added to sigmoid scores to choose by, and no part of the weights
  Routing out;
  const int32_t* live_rows = nullptr;
  Tensor row_ids;  ///< optional int32 [1, tokens]: a token is padding too where this is negative

  void check() const;
};

/// Writes the rest of a routing from its `experts`. An expert's choices keep their order.
struct SortByExpert {
  Routing routing;

  void check() const;
};

/// out[slot] = x[the slot's token], times the choice's weight if `weighted`. An empty slot gets zeros. Of the routing,
/// this and Combine read only `top_k`, the weights, the slots and the choices, and take any number of slots.
struct Dispatch {
  Tensor x;
  Routing routing;
  bool weighted = false;
  Layouts out;
  const int32_t* live_rows = nullptr;

  void check() const;
};

/// out[token] = addend[token] + the sum of x[slot] over the token's choices, each times its weight if `weighted`.
struct Combine {
  Tensor x;
  Routing routing;
  bool weighted = false;
  Tensor addend;  ///< optional, and may be `out` itself
  Tensor out;

  void check() const;
};

/// What the experts divide among them in each pass of a linear layer, whose weight is a stack of their matrices.
enum class GroupedPass : uint8_t {
  forward,      ///< the rows of a and out are slots, and b is the stack
  input_grad,   ///< likewise, and b is the stack transposed
  weight_grad,  ///< the sum runs over slots, and out is a stack
};

/// A GEMM for each expert, on its own slots and its own matrix. Rows of `out` past the last expert's slots stay as
/// they are. An expert without slots has a weight gradient of zero.
///
/// FP8 operands may have their scales in any blocks, and the stack may have one for each expert.
struct GroupedGemm {
  Gemm whole;  ///< with no bias and no low-rank term
  GroupedPass pass = GroupedPass::forward;
  Routing routing;

  /// One expert's product: out[out_row + i, j] = Σ a[a_row + i, a_col + l] × b[b_row + j, b_col + l], for i < rows and
  /// l < depth. These are the places in operands that are not transposed.
  struct Part {
    int64_t rows, depth, a_row, a_col, b_row, b_col, out_row;
  };

  OCTAVO_PORTABLE Part part(int64_t expert, int64_t first_slot, int64_t slots) const {
    if (pass == GroupedPass::weight_grad) {
      const int64_t rows = whole.out.rows / routing.rule.experts;
      return {rows, slots, 0, first_slot, 0, first_slot, expert * rows};
    }
    const int64_t depth = whole.a.values.cols;
    if (pass == GroupedPass::forward) return {slots, depth, first_slot, 0, expert * whole.out.cols, 0, first_slot};
    return {slots, depth, first_slot, 0, 0, expert * depth, first_slot};
  }

  void check() const;
};

/// out[choice] = activation(x[slot]) · grad[slot], and 0 for padding. Where `grad` comes from a weighted Dispatch, this
/// is the gradient of the logarithm of the choice's weight, for which the experts' outputs need not be kept.
struct ChoiceGrads {
  ActivationKind kind = ActivationKind::swiglu;  ///< a gated one
  Tensor x;
  Tensor grad;
  Routing routing;
  Tensor out;                      ///< FP32 [1, choices]
  const Scale* x_scale = nullptr;  ///< given if x is the E4M3 of `Activation::cast_x`

  void check() const;
};

/// Turns the adapter tiles of the tokens into those of their slots, for a bank that has each expert's part of an
/// adapter as an adapter of its own. The rows of a tile that chose the same expert stay together, in the first such
/// choice's tile, and the other choices get empty ones.
struct TileSlots {
  AdapterTiles of_tokens;
  Routing routing;
  AdapterTile* out = nullptr;  ///< one for each choice

  void check() const;
};

/// out = the gradient of the logits. It includes that of the auxiliary loss, which is `balance` × experts × the sum
/// over the experts of (its choices ÷ tokens) × (its mean share of a token's scores).
struct RouteBackward {
  Tensor logits;
  Routing routing;
  Tensor choice_grads;
  float balance = 0;
  Tensor out;
  Tensor loads;  ///< optional FP32 [1, experts], which the counts are added to

  void check() const;
};

/// Raises by `rate` the bias of each expert whose load is below the mean, and lowers that of each above it. It does
/// nothing in a step that is skipped.
struct BalanceBias {
  Tensor loads;  ///< FP32 [1, experts]
  float rate = 0;
  const StepControl* control = nullptr;
  Tensor bias;  ///< likewise

  void check() const;
};

/// Casts a stack of matrices to E4M3, and gives each the scale that takes its own amax to the largest value.
struct CastExperts {
  Tensor x;
  Layouts out;  ///< FP8 in Blocks::experts. Its padding is not written

  void check() const;
};

}  // namespace octavo
