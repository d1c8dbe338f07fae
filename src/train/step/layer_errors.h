#pragma once

#include "model/health.h"
#include "train/step/pass.h"

namespace octavo {

/// Runs each layer that has FP8 again on the input that it had in the pass's last micro-batch, as it is and in BF16.
/// Changes nothing but scratch space, and waits for the device.
std::vector<LayerError> measure_layer_errors(const Context& step, const Pass& pass, int64_t predictions);

}  // namespace octavo
