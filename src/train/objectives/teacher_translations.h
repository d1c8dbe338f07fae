#pragma once

#include "train/model_choice.h"

namespace octavo {

/// Sequence-level distillation: the sources, and what the teacher makes of them. Those are kept in the cache.
/// `others` are read through first.
Input translate_with_teacher(Backend& backend, const ModelFolder& teacher, const TrainSettings& settings,
                             const Inputs& others);

}  // namespace octavo
