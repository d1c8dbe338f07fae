#pragma once

#include "model/hf/model_folder.h"

namespace octavo {

/// What FP8 in each linear layer alone would add to a model's loss, in nats a token, in the order of the parameters.
/// Nothing if the device has no room for the model in BF16.
///
/// It takes one forward and one backward pass on a built-in text. Where FP8 would move a layer's output by δ, and the
/// loss's gradient there is g, the loss rises by about ½ (g · δ)² on average.
std::optional<std::vector<double>> measure_layer_costs(Backend& backend, const ModelFolder& folder);

}  // namespace octavo
