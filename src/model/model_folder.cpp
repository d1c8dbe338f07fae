#include "model/model_folder.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/log.h"
#include "io/file.h"
#include "io/json.h"
#include "model/folder_kind.h"
#include "model/hub_model.h"
#include "model/presets.h"
#include "model/stored_codes.h"
#include "model/weight_index.h"
#include "text/vocab_files.h"

namespace octavo {

namespace fs = std::filesystem;

namespace {

/// An adapter's base may be an adapter too.
constexpr size_t kMostAdapters = 16;

bool is_adapter(const fs::path& folder) { return fs::exists(folder / kAdapterConfig) && !has_weight_files(folder); }

bool holds_tokenizer(const fs::path& folder) {
  return fs::exists(folder / "tokenizer.json") || has_vocab_files(folder);
}

/// Calls `open` on the name of an adapter's base, and makes its refusal say where that name is from.
template <class Open>
auto open_base(const Adapter& adapter, Open open) {
  try {
    return open(adapter.base_name());
  } catch (const InputError& error) {
    reject(
        "the adapter in {} needs its base model; restore that, or correct \"base_model_name_or_path\" in {}. Cause: {}",
        adapter.folder.string(), kAdapterConfig, error.what());
  }
}

Adapter open_adapter(const fs::path& folder) {
  Adapter adapter = read_adapter(folder);
  if (fs::exists(folder / kAdapterWeights)) return adapter;
  if (fs::exists(folder / "adapter_model.bin")) refuse_pickle(folder.string(), kAdapterWeights, "adapter_model.bin");
  reject("{} has no {}; copy or save the adapter again", folder.string(), kAdapterWeights);
}

[[noreturn]] void refuse_loop(const fs::path& name) {
  reject("the bases of the adapter {} form a loop, or are more than {} deep; correct \"base_model_name_or_path\" in {}",
         name.string(), kMostAdapters, kAdapterConfig);
}

fs::path locate_tokenizer(const fs::path& name) {
  if (names_hub_model(name)) return fetch_hub_tokenizer(name);
  return fs::exists(name / "run.toml") ? ModelFolder::locate(name) : name;
}

}  // namespace

fs::path ModelFolder::locate(const fs::path& name) {
  if (fs::exists(name / "run.toml")) {
    if (fs::exists(name / "model")) return name / "model";
    reject("the run in {} has not finished, so it has no model yet; resume it, or name a checkpoint in {}",
           name.string(), (name / "checkpoints").string());
  }
  if (fs::exists(name / "config.json") || fs::exists(name / kAdapterConfig)) return name;
  if (is_folder_of(FolderKind::pipeline, name))
    reject("{0} is a pipeline's folder; name one of its stages, as in {0}/NAME", name.string());
  if (is_folder_of(FolderKind::comparison, name))
    reject("{0} is a comparison's folder; name one of its runs, as in {0}/runs/NAME", name.string());
  if (fs::is_directory(name)) reject("{} has no config.json; name a model's folder or a run folder", name.string());
  if (fs::exists(name))
    reject("{} is a file, and has no weights; name a model's folder or a run folder", name.string());
  if (find_preset(name.string()) != nullptr) {
    reject("{} is a preset, and has no weights; train it first, and name its run folder", name.string());
  }
  if (names_hub_model(name)) return fetch_hub_model(name);
  refuse_unknown_model(name);
}

ModelFolder::ModelFolder(const fs::path& name) : folders_{locate(name)} {
  while (is_adapter(folders_.back())) {
    if (folders_.size() > kMostAdapters) refuse_loop(name);
    const fs::path merged_config = folders_.back() / kMergedConfig;
    if (config_file_.empty() && fs::exists(merged_config)) config_file_ = merged_config;
    folders_.push_back(open_base(weights_.adapters.emplace_back(open_adapter(folders_.back())), locate));
  }
  const fs::path& base = folders_.back();
  if (fs::exists(base / kAdapterConfig)) {
    warn("{} has weights of its own, so its adapter is not applied; to apply it, move it to another folder",
         base.string());
  }
  if (config_file_.empty()) config_file_ = base / "config.json";
  config_ = read_config(config_file_);
  weights_.quantization = read_quantization(base);
  weights_.files = find_weight_files(base);
  for (const fs::path& folder : folders_) {
    const fs::path file = folder / "generation_config.json";
    if (!fs::exists(file)) continue;
    const nlohmann::json json = read_json(file);
    for (const int32_t id : ConfigFields(json, file.string()).ids("eos_token_id")) {
      std::vector<int32_t>& ends = config_.end_tokens;
      if (std::find(ends.begin(), ends.end(), id) == ends.end()) ends.push_back(id);
    }
    generation_settings_ = json.dump();
    break;
  }
}

bool ModelFolder::has_tokenizer() const { return std::ranges::any_of(folders_, holds_tokenizer); }

Tokenizer ModelFolder::tokenizer() const {
  const fs::path& folder = *std::find_if(folders_.begin(), folders_.end() - 1, holds_tokenizer);
  Tokenizer tokenizer = Tokenizer::load(folder);
  if (tokenizer.size() > config_.vocabulary) {
    reject("{}: the tokenizer has {} ids and the model only {}; use the tokenizer that belongs to it", folder.string(),
           tokenizer.size(), config_.vocabulary);
  }
  return tokenizer;
}

WeightFiles ModelFolder::open_weights() const {
  for (WeightSource base = weights_; !base.adapters.empty();) {
    const Adapter adapter = base.adapters.front();
    base.adapters.erase(base.adapters.begin());
    if (adapter.base_fingerprint.empty() || adapter.base_fingerprint == WeightFiles(config_, base).fingerprint())
      continue;
    reject(
        "the adapter in {} was trained over other weights than {} has now; restore those, or delete its {} to apply it "
        "all the same",
        adapter.folder.string(), adapter.base, kBaseRecord);
  }
  return {config_, weights_};
}

void ModelFolder::load_weights(Backend& backend, const Model& model) const {
  model.mesh().all.ranks().patiently([&] {
    const WeightFiles files = open_weights();
    model.set_weights(
        backend, [&](const Parameter& parameter, const Tensor& to) { files.load(backend, parameter, to); },
        [&](const Parameter& matrix, const Layouts& to) { return load_stored_codes(backend, files, matrix, to); });
  });
}

Tokenizer load_tokenizer(const fs::path& name) {
  fs::path path = locate_tokenizer(name);
  for (size_t depth = 0; is_adapter(path) && !holds_tokenizer(path); ++depth) {
    if (depth == kMostAdapters) refuse_loop(name);
    path = open_base(read_adapter(path), locate_tokenizer);
  }
  return Tokenizer::load(path);
}

std::string generation_json(const ModelConfig& config, std::string_view settings) {
  nlohmann::json generation = parse_json(settings, "the generation settings");
  if (config.begin_token) generation.emplace("bos_token_id", *config.begin_token);
  if (!config.end_tokens.empty()) generation["eos_token_id"] = config.end_tokens;
  return generation.dump(2) + "\n";
}

}  // namespace octavo
