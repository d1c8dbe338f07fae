#include "train/checkpoints/checkpoint.h"

#include <nlohmann/json.hpp>

#include "core/convert.h"
#include "io/checksum.h"
#include "io/file.h"
#include "io/json.h"
#include "io/safetensors.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kState = "state.json";
constexpr const char* kFirstMoments = "first_moments.safetensors";
constexpr const char* kSecondMoments = "second_moments.safetensors";
constexpr const char* kScales = "scales.safetensors";

json to_json(const RunState& state) {
  json out{{"step", state.step},
           {"planned_steps", state.planned_steps},
           {"rows_seen", state.rows_seen},
           {"skipped_steps", state.skipped_steps},
           {"healthy_step", state.healthy_step},
           {"seed", state.seed},
           {"sequence", state.sequence},
           {"rows_per_step", state.rows_per_step},
           {"data_fingerprint", state.data_fingerprint},
           {"valid_fingerprint", state.valid_fingerprint},
           {"data_rules", state.data_rules}};
  if (state.steps_per_epoch) out["steps_per_epoch"] = *state.steps_per_epoch;
  if (state.learned_pairs) {
    auto& pairs = out["learned_pairs"] = nlohmann::json::array();
    for (const LanguagePair& pair : *state.learned_pairs) pairs.push_back(std::array{pair.from, pair.to});
  }
  if (state.loss) out["loss"] = *state.loss;
  for (const BestValidation& one : state.best) out["best"].push_back({{"step", one.step}, {"loss", one.loss}});
  if (!state.unranked.empty()) out["unranked"] = state.unranked;
  if (state.initial_loss) out["initial_loss"] = *state.initial_loss;
  if (state.held_step) out["held_step"] = *state.held_step;
  if (state.plateau) out["plateau"] = *state.plateau;
  out["optimizer"] = state.uses_muon ? "muon" : "adamw";
  if (!state.first_day.empty()) out["first_day"] = state.first_day;
  if (state.asked_vocabulary) out["asked_vocabulary"] = *state.asked_vocabulary;
  if (!state.objective.empty()) out["objective"] = state.objective;
  if (!state.lora.empty()) out["lora"] = state.lora;
  if (!state.base_fingerprint.empty()) out["base_fingerprint"] = state.base_fingerprint;
  return out;
}

RunState from_json(const json& manifest) {
  const json& in = manifest.at("run");
  RunState state{.step = in.at("step"),
                 .planned_steps = in.at("planned_steps"),
                 .rows_seen = in.at("rows_seen"),
                 .skipped_steps = in.at("skipped_steps"),
                 .healthy_step = in.value("healthy_step", in.at("step")),
                 .first_day = in.value("first_day", ""),
                 .seed = in.at("seed"),
                 .sequence = in.at("sequence"),
                 .rows_per_step = in.at("rows_per_step"),
                 .objective = in.value("objective", ""),
                 .lora = in.value("lora", ""),
                 .base_fingerprint = in.value("base_fingerprint", ""),
                 .data_fingerprint = in.at("data_fingerprint"),
                 .valid_fingerprint = in.at("valid_fingerprint"),
                 .data_rules = in.value("data_rules", int64_t{1})};
  if (in.contains("steps_per_epoch")) state.steps_per_epoch = in["steps_per_epoch"].get<double>();
  if (in.contains("learned_pairs")) {
    std::vector<LanguagePair>& pairs = state.learned_pairs.emplace();
    for (const auto& pair : in["learned_pairs"]) pairs.push_back({pair.at(0), pair.at(1)});
  }
  if (in.contains("loss")) state.loss = in["loss"].get<double>();
  state.format_version = manifest.at("format_version");
  state.uses_muon = in.value("optimizer", "") == "muon";
  const json best = in.value("best", json::array());  // version 1 has only the best itself
  for (const json& one : best.is_array() ? best : json::array({best}))
    state.best.push_back({one.at("step"), one.at("loss")});
  state.unranked = in.value("unranked", std::set<int64_t>());
  if (in.contains("initial_loss")) state.initial_loss = in["initial_loss"].get<double>();
  if (in.contains("held_step")) state.held_step = in["held_step"].get<int64_t>();
  if (in.contains("plateau")) state.plateau = in["plateau"].get<int64_t>();
  if (in.contains("asked_vocabulary")) state.asked_vocabulary = in["asked_vocabulary"].get<int64_t>();
  return state;
}

/// Of the manifest's compact text with sorted keys, less this checksum itself.
std::string checksum_of_manifest(json manifest) {
  manifest.erase("checksum");
  return checksum_of_text(manifest.dump());
}

[[noreturn]] void damaged(const fs::path& file, std::string_view cause) {
  throw DamagedCheckpoint(fmt::format("{} {}", file.string(), cause));
}

json read_manifest(const fs::path& folder) {
  const fs::path file = folder / kState;
  if (!fs::exists(file)) damaged(file, "is missing");
  const std::string text = read_file(file);  // a file that cannot be read now may still be whole
  json manifest;
  try {
    manifest = parse_json(text, kState);
  } catch (const InputError&) {
    damaged(file, "is truncated, or is not JSON");
  }
  if (!manifest.is_object() || !manifest["format_version"].is_number_integer()) damaged(file, "has no format version");
  refuse_newer_format(manifest, kCheckpointVersion, file);
  if (manifest["checksum"] != checksum_of_manifest(manifest)) damaged(file, "fails its checksum");
  return manifest;
}

json entry_for(const fs::path& file, const std::string& checksum) {
  return {{"bytes", fs::file_size(file)}, {"xxh3_128", checksum}};
}

void verify_file(const fs::path& file, const json& expected) {
  if (!fs::exists(file)) damaged(file, "is missing");
  const uintmax_t size = fs::file_size(file);
  const uintmax_t saved = expected.at("bytes");
  if (size < saved) damaged(file, fmt::format("is truncated: it has {} of {} bytes", size, saved));
  if (expected.at("xxh3_128") != checksum_of_file(file)) damaged(file, "fails its checksum");
}

/// Each tensor is a multiplier, followed by its history.
std::string save_scales(const fs::path& file, const SavedScales& scales) {
  std::vector<TensorInfo> tensors;
  std::vector<float> values;
  for (const auto& [name, scale] : scales) {
    tensors.push_back({name, DType::f32, {1 + std::ssize(scale.history)}});
    values.push_back(scale.multiplier);
    values.insert(values.end(), scale.history.begin(), scale.history.end());
  }
  SafetensorsWriter writer(file, tensors);
  writer.write(std::as_bytes(std::span(values)));
  return writer.finish();
}

SavedScales load_scales(const fs::path& file) {
  const SafetensorsReader reader(file);
  SavedScales scales;
  for (const auto& [name, tensor] : reader.tensors()) {
    if (tensor.dtype != DType::f32 || tensor.bytes.empty()) damaged(file, "holds no scale for " + name);
    std::vector<float> values(tensor.bytes.size() / sizeof(float));
    load_floats(tensor.bytes.data(), DType::f32, values);
    scales[name] = {values.front(), {values.begin() + 1, values.end()}};
  }
  return scales;
}

}  // namespace

int64_t checkpoint_size(const Trainer& trainer) {
  const ParameterLayout& layout = trainer.model().trained_layout();
  const int64_t left_out = trainer.optimizer().moments().second.gap ? layout.linear_size() : 0;
  return (3 * layout.count() - left_out) * size_of(trainer.model().numerics().weights);
}

std::string write_checkpoint_files(const fs::path& staged, const TrainerState& trainer, const Tokenizer& tokenizer,
                                   const Lineage& lineage) {
  const ShardedSavePlan* save_plan = trainer.save_plan;
  json record = json::object();
  if (save_plan != nullptr && !save_plan->writes()) return record.dump();
  const auto save = [&](const char* file, const FlatParameters& values) {
    const std::string name = save_plan != nullptr ? save_plan->own_name(file) : file;
    const std::string checksum = save_plan != nullptr
                                     ? save_plan->save(trainer.backend, values, staged / file)
                                     : save_parameters(trainer.backend, trainer.model, values, staged / file);
    record[name] = entry_for(staged / name, checksum);
  };
  save(trained_file(trainer.model), trainer.weights);
  trainer.moments.read(trainer.backend, Moments::first_ones, std::bind_front(save, kFirstMoments));
  trainer.moments.read(trainer.backend, Moments::second_ones, std::bind_front(save, kSecondMoments));
  if (!trainer.model.mesh().all.ranks().leads()) return record.dump();
  describe_model(trainer.model, tokenizer, lineage, staged);
  record[kScales] = entry_for(staged / kScales, save_scales(staged / kScales, trainer.scales));
  return record.dump();
}

void commit_checkpoint(StagedFolder& staged, std::span<const std::string> records, const RunState& state) {
  json files = json::object();
  for (const std::string& record : records) files.update(json::parse(record));
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(staged.path())) {
    const std::string name = file.path().lexically_relative(staged.path());
    if (!file.is_directory() && !files.contains(name)) files[name] = entry_for(file, checksum_of_file(file));
  }
  json manifest{{"format_version", kCheckpointVersion}, {"run", to_json(state)}, {"files", files}};
  manifest["checksum"] = checksum_of_manifest(manifest);
  write_file_atomically(staged.path() / kState, manifest.dump(2) + "\n");
  staged.commit();
}

RunState verify_checkpoint(const fs::path& folder) {
  const json manifest = read_manifest(folder);
  for (const auto& file : manifest.at("files").items()) verify_file(folder / file.key(), file.value());
  return from_json(manifest);
}

RunState read_run_state(const fs::path& folder) { return from_json(read_manifest(folder)); }

void verify_checkpoint_model(const fs::path& folder) {
  if (!fs::exists(folder / kState) || !fs::exists(folder / kScales)) return;
  try {
    const json manifest = read_manifest(folder);
    const std::set<std::string> others{kAdapterWeights, "config.json", kMergedConfig, "tokenizer.json"};
    for (const auto& file : manifest.at("files").items()) {
      if (file.key().starts_with("model") || others.contains(file.key()))
        verify_file(folder / file.key(), file.value());
    }
  } catch (const DamagedCheckpoint& damage) {
    reject("{}; use another checkpoint, or restore this one from a copy", damage.what());
  }
}

void load_mean_weights(std::span<const fs::path> folders, const Trainer& trainer) {
  Backend& backend = trainer.backend();
  const Model& model = trainer.model();
  std::vector<fs::path> files;
  for (const fs::path& folder : folders) files.push_back(folder / trained_file(model));
  model.mesh().all.ranks().patiently([&] { load_mean_parameters(backend, model, model.weights(), files); });
  if (const SavedScales scales = load_scales(folders.front() / kScales); !scales.empty())
    model.scales().restore(backend, scales);
  model.cast_weights(model.validation_context(backend));
}

SavedScales load_checkpoint(const fs::path& folder, const Trainer& trainer, const RunState& state) {
  Backend& backend = trainer.backend();
  const Model& model = trainer.model();
  const Optimizer& optimizer = trainer.optimizer();
  load_parameters(backend, model, model.weights(), folder / trained_file(model));
  optimizer.moments().load(backend, model, Moments::first_ones, folder / kFirstMoments);
  optimizer.moments().load(backend, model, Moments::second_ones, folder / kSecondMoments);
  const auto updates = static_cast<int32_t>(state.step - state.skipped_steps);
  backend.upload<int32_t>({&updates, 1}, optimizer.updates());
  return load_scales(folder / kScales);
}

}  // namespace octavo
