#include "train/final_model.h"

#include "core/log.h"
#include "io/staged_folder.h"
#include "model/export.h"

namespace octavo {
namespace {

/// Of each file that several ranks write, and so of the host memory that its writer needs.
constexpr int64_t kBytesOfAShard = 5'000'000'000;

void save_alone(const Trainer& trainer, const TrainingJob& job, const RunFolder& folder) {
  const Model& model = trainer.model();
  StagedFolder trained(model.lora() ? folder.adapter() : folder.model());
  describe_model(model, job.tokenizer, job.lineage, trained.path());
  save_parameters(trainer.backend(), model, model.weights(), trained.path() / trained_file(model));
  trained.commit();
  if (!model.lora()) return;

  note("The adapter is in {}. Merging it into {}.", folder.adapter().string(), job.lineage.base);
  const ModelFolder adapted(folder.adapter());
  const bool wide = model.numerics().activations == DType::f32 || adapted.open_weights().has_fp32_matrices();
  StagedFolder merged(folder.model());
  export_model(adapted, wide ? ExportFormat::fp32 : ExportFormat::bf16, merged.path());
  merged.commit();
}

}  // namespace

void save_final_model(const Trainer& trainer, const TrainingJob& job, const RunFolder& folder) {
  const Model& model = trainer.model();
  const Ranks& ranks = model.mesh().all.ranks();
  if (model.holders().size() == 1) return ranks.on_leader([&] { save_alone(trainer, job, folder); });

  std::optional<StagedFolder> staged;
  const std::filesystem::path path = ranks.ask_leader([&] {
    describe_model(model, job.tokenizer, job.lineage, staged.emplace(folder.model()).path());
    return std::filesystem::absolute(staged->path()).string();
  });
  const Dealing dealing(model, ceil_div(model.layout().count() * size_of(model.numerics().weights), kBytesOfAShard));
  const std::unique_ptr<Backend> host = open_backend(DeviceChoice::cpu);
  const Dealing::Hand hand = dealing.collect(trainer.backend(), *host, model.weights());
  ranks.patiently([&] {
    if (dealing.writes()) dealing.save(*host, hand.values, path / trained_file(model));
  });
  ranks.on_leader([&] { staged.value().commit(); });
}

}  // namespace octavo
