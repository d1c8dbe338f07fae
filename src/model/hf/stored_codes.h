#pragma once

// An FP8 checkpoint's weights, taken with no second rounding.

#include "model/hf/weight_files.h"

namespace octavo {

/// A CodeSource. Scales for whole tensors or rows suit Blocks::rows, and squares suit squares. Waits for the device.
bool load_stored_codes(Backend& backend, const WeightFiles& files, const Parameter& matrix, const Layouts& to);

/// Makes inference follow an FP8 checkpoint: it takes the checkpoint's squares where the device can, and keeps in BF16
/// the layers that the checkpoint does.
Numerics suit_to_checkpoint(Numerics numerics, const WeightFiles& files, const DeviceInfo& device);

}  // namespace octavo
