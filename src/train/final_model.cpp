#include "train/final_model.h"

#include "core/log.h"
#include "io/staged_folder.h"
#include "model/export.h"

namespace octavo {

void save_final_model(const Trainer& trainer, const TrainingJob& job, const RunFolder& folder) {
  const Model& model = trainer.model();
  StagedFolder trained(model.lora() ? folder.adapter() : folder.model());
  save_model(trainer.backend(), model, model.weights(), job.tokenizer, job.lineage, trained.path());
  trained.commit();
  if (!model.lora()) return;

  note("The adapter is in {}. Merging it into {}.", folder.adapter().string(), job.lineage.base);
  const ModelFolder adapted(folder.adapter());
  const bool wide = model.numerics().activations == DType::f32 || adapted.open_weights().has_fp32_matrices();
  StagedFolder merged(folder.model());
  export_model(adapted, wide ? ExportFormat::fp32 : ExportFormat::bf16, merged.path());
  merged.commit();
}

}  // namespace octavo
