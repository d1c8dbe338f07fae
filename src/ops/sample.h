#pragma once

#include "core/random.h"
#include "ops/sampling.h"

namespace octavo {

/// A log-probability is the model's own, before penalties and temperature.
struct Choice {
  int32_t id = 0;
  float log_probability = 0;
};

/// How to choose from one row of logits. Of equal candidates the lowest id wins, and limits keep them all or none.
struct SampleParams {
  Sampling sampling;
  uint64_t key = 0;
  int32_t table = -1;  ///< see PagedRows; −1 for a row of padding, which is skipped
  int32_t prompt_length = 0;
  int32_t length = 0;
  int32_t forced = -1;  ///< an id to take without choosing
  int32_t alternatives = 0;
  int32_t first_alternative = 0;
  int32_t suppressed = 0;  ///< so many of the op's first suppressed ids are neither chosen nor alternatives

  /// Gumbel's. The largest sum of log-weight and noise is a sample by weight, and needs no sorting.
  OCTAVO_PORTABLE float noise(int32_t id) const {
    const float uniform = (static_cast<float>(random_bits(key, id) >> 33) + 0.5F) * 0x1.fffffep-32F;
    return -logf(-log1pf(-uniform));
  }
};

struct LogitBias {
  int32_t id = 0;
  float value = 0;
};

/// What else bears on one row's choice. Like the penalties, it changes no log-probability and no alternative.
struct Steering {
  int32_t mask = -1;  ///< its row of the op's masks; −1 for none
  int32_t first_bias = 0;
  int32_t biases = 0;  ///< of distinct ids, added after the penalties
};

constexpr int64_t mask_words(int64_t vocabulary) { return ceil_div(vocabulary, 32); }

/// Chooses a token for each row. If the row's logits hold NaN or +∞, the choice is a valid id with NaN beside it.
struct Sample {
  Tensor logits;  ///< FP32; those of suppressed ids are overwritten
  const SampleParams* params = nullptr;
  const int32_t* page_lists = nullptr;
  Tensor contents;  ///< int32 [pages, kPageSize]: the token in each slot
  Choice* chosen = nullptr;
  Choice* alternatives = nullptr;       ///< each row's likeliest tokens, in order, from its `first_alternative`
  const int32_t* suppressed = nullptr;  ///< an id past the logits is skipped, since a draft model may have fewer
  const Steering* steering = nullptr;   ///< optional: of each row
  /// int32 [any, mask_words]. Bit `id % 32` of word `id / 32` says whether the id may be chosen. If none may, any is.
  Tensor masks;
  const LogitBias* biases = nullptr;

  void check() const;
};

/// Replaces each negative token t with `chosen[~t].id`, and enters all in `contents`. So a step can be queued before
/// the host knows what the one before it chose.
struct PlaceTokens {
  Tensor tokens;  ///< int32 [1, rows]
  Tensor slots;
  const Choice* chosen = nullptr;
  Tensor contents;

  void check() const;
};

/// Gives each id its row in a share of a table, or −1 where the share lacks it.
struct LocalIds {
  Tensor ids;  ///< int32 [1, rows]
  int32_t first = 0;
  int32_t count = 0;
  Tensor out;

  void check() const;
};

}  // namespace octavo
