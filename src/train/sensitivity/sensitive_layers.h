#pragma once

#include "model/hf/model_folder.h"

namespace octavo {

/// Keeps in BF16 the layers of a trained model that FP8 harms most for their size, and says so. It changes nothing
/// unless `precision` is FP8 and leaves that choice to Octavo. All ranks call it, before they allocate.
void spare_sensitive_layers(Backend& backend, const ModelFolder& folder, bool for_training,
                            PrecisionSettings& precision);

}  // namespace octavo
