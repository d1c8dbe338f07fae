#pragma once

// A checkpoint's weights, taken with no second rounding.

#include "model/hf/weight_files.h"

namespace octavo {

/// A CodeSource. Scales for whole tensors or rows suit Blocks::rows, and squares suit squares. Waits for the device.
bool load_stored_codes(Backend& backend, const WeightFiles& files, const Parameter& matrix, const Layouts& to);

/// BF16 if the files hold every matrix so, and else FP32.
DType lossless_type(const WeightFiles& files);

/// Makes inference follow a checkpoint. Under `as_stored` it takes the lossless type. In FP8 it takes the checkpoint's
/// squares where the device can, and keeps in BF16 the layers that the checkpoint does.
Numerics suit_to_checkpoint(Numerics numerics, const WeightFiles& files, const DeviceInfo& device);

}  // namespace octavo
