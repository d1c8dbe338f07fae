#include <algorithm>

#include "core/log.h"
#include "io/checksum.h"
#include "io/replaced.h"
#include "io/staged_folder.h"
#include "model/hf/export.h"
#include "train/checkpoints/checkpoint_writer.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

/// Of each file that several ranks write, and so of the host memory that its writer needs.
constexpr int64_t kBytesOfAShard = 5'000'000'000;

bool has_same_files(const fs::path& staged, const fs::path& earlier) {
  return std::all_of(fs::recursive_directory_iterator(staged), {}, [&](const fs::directory_entry& file) {
    const fs::path other = earlier / file.path().lexically_relative(staged);
    std::error_code absent;
    return file.is_directory() ||
           (file.file_size() == fs::file_size(other, absent) && checksum_of_file(file) == checksum_of_file(other));
  });
}

/// A finished run that is started again writes the same files, and then its folder stays, with all that was added to
/// it.
void commit_keeping_earlier(StagedFolder& staged, const fs::path& target) {
  if (has_same_files(staged.path(), target)) return;
  keep_as_replaced(target, target.parent_path());
  staged.commit();
}

void save_alone(const Trainer& trainer, const TrainingJob& job, const RunFolder& folder) {
  const Model& model = trainer.model();
  const fs::path target = model.lora() ? folder.adapter() : folder.model();
  StagedFolder trained(target);
  describe_model(model, job.tokenizer, job.lineage, trained.path());
  save_parameters(trainer.backend(), model, model.weights(), trained.path() / trained_file(model));
  commit_keeping_earlier(trained, target);
  if (!model.lora()) return;

  note("The adapter is in {}. Merging it into {}.", folder.adapter().string(), job.lineage.base);
  const ModelFolder adapted(folder.adapter());
  const bool wide = model.numerics().activations == DType::f32 || adapted.open_weights().has_fp32_matrices();
  StagedFolder merged(folder.model());
  export_model(adapted, wide ? ExportFormat::fp32 : ExportFormat::bf16, merged.path());
  commit_keeping_earlier(merged, folder.model());
}

}  // namespace

void save_final_model(const Trainer& trainer, const TrainingJob& job, const RunFolder& folder) {
  const Model& model = trainer.model();
  const Ranks& ranks = model.mesh().all.ranks();
  if (model.has_all_it_trains()) return ranks.on_leader([&] { save_alone(trainer, job, folder); });

  std::optional<StagedFolder> staged;
  const std::filesystem::path path = ranks.ask_leader([&] {
    describe_model(model, job.tokenizer, job.lineage, staged.emplace(folder.model()).path());
    return std::filesystem::absolute(staged->path()).string();
  });
  const ShardedSavePlan save_plan(model,
                                  ceil_div(model.layout().count() * size_of(model.numerics().weights), kBytesOfAShard));
  const std::unique_ptr<Backend> host = open_backend(DeviceChoice::cpu);
  const ShardedSavePlan::Hand hand = save_plan.collect(trainer.backend(), *host, model.weights());
  ranks.patiently([&] {
    if (save_plan.writes()) save_plan.save(*host, hand.values, path / trained_file(model));
  });
  ranks.on_leader([&] { commit_keeping_earlier(staged.value(), folder.model()); });
}

}  // namespace octavo
