#pragma once

// A draft head is a decoder of one layer that drafts for a larger model, as in EAGLE-3. To a token's embedding it adds
// a projection of the hidden states that the model had before that token, at a low, a middle and a high layer. After a
// token that it has drafted itself, its own last hidden state stands in for those.

#include <array>

#include "model/arch/config.h"

namespace octavo {

constexpr std::string_view kDraftHeadType = "octavo_draft_head";

/// A norm and a projection, by their modules' names.
struct StateReaderNames {
  std::string_view norm;
  std::string_view linear;
};

/// For its own state, and then for each of `read_layers`.
constexpr std::array<StateReaderNames, 4> kStateReaders{{{"own_norm", "own_projection"},
                                                         {"low_norm", "low_projection"},
                                                         {"middle_norm", "middle_projection"},
                                                         {"high_norm", "high_projection"}}};

ModelConfig draft_head_for(const ModelConfig& model);

/// Refuses a head that was made for a model of another shape.
void check_draft_head(const ModelConfig& head, const ModelConfig& model);

/// Where `name` is to run alone.
void refuse_draft_head(const ModelConfig& config, std::string_view name);

}  // namespace octavo
