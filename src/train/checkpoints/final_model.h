#pragma once

#include "train/job.h"
#include "train/run_folder.h"

namespace octavo {

/// Writes the run's model/. Under LoRA it writes adapter/ first, and merges that into the base's own files. Earlier
/// ones move to replaced/.
void save_final_model(const Trainer& trainer, const TrainingJob& job, const RunFolder& folder);

}  // namespace octavo
