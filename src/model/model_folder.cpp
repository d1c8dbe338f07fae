#include "model/model_folder.h"

#include <nlohmann/json.hpp>

#include <set>

#include "core/error.h"
#include "io/file.h"
#include "io/json.h"
#include "model/family.h"
#include "model/presets.h"
#include "model/weight_files.h"

namespace octavo {

namespace fs = std::filesystem;

namespace {

std::vector<fs::path> find_weight_files(const fs::path& folder) {
  if (fs::exists(folder / "model.safetensors")) return {folder / "model.safetensors"};
  const fs::path index = folder / "model.safetensors.index.json";
  if (!fs::exists(index)) {
    reject(
        "{} has no model.safetensors; save the model in that format, or name its config.json to train it from "
        "random weights",
        folder.string());
  }
  const nlohmann::json json = read_json(index);
  const ConfigFields shards = ConfigFields(json, index.string()).object("weight_map");
  std::set<fs::path> files;
  for (const auto& entry : json["weight_map"].items()) {
    const fs::path shard = shards.text(entry.key());
    if (shard != shard.filename()) shards.refuse(entry.key(), "must name a file in the model's own folder");
    files.insert(folder / shard);
  }
  if (files.empty()) reject("{} names no weights; copy the model again", index.string());
  return {files.begin(), files.end()};
}

}  // namespace

fs::path ModelFolder::locate(const fs::path& name) {
  if (fs::exists(name / "run.toml")) {
    if (fs::exists(name / "model")) return name / "model";
    reject("the run in {} has not finished, so it has no model yet; resume it, or name a checkpoint in {}",
           name.string(), (name / "checkpoints").string());
  }
  if (fs::exists(name / "config.json")) return name;
  if (fs::is_directory(name)) reject("{} has no config.json; name a model's folder or a run folder", name.string());
  if (fs::exists(name))
    reject("{} is a file, and has no weights; name a model's folder or a run folder", name.string());
  if (find_preset(name.string()) != nullptr) {
    reject("{} is a preset, and has no weights; train it first, and name its run folder", name.string());
  }
  reject("there is no model at {}; name a model's folder, a run folder, or for training a preset ({})", name.string(),
         preset_names());
}

ModelFolder::ModelFolder(const fs::path& name)
    : path_(locate(name)), config_(read_config(path_ / "config.json")), weight_files_(find_weight_files(path_)) {
  if (const fs::path file = path_ / "generation_config.json"; fs::exists(file)) {
    const nlohmann::json json = read_json(file);
    for (const int32_t id : ConfigFields(json, file.string()).ids("eos_token_id")) {
      std::vector<int32_t>& ends = config_.end_tokens;
      if (std::find(ends.begin(), ends.end(), id) == ends.end()) ends.push_back(id);
    }
  }
}

Tokenizer ModelFolder::tokenizer() const {
  Tokenizer tokenizer = Tokenizer::load(path_);
  if (tokenizer.size() > config_.vocabulary) {
    reject("{}: the tokenizer has {} ids and the model only {}; use the tokenizer that belongs to it", path_.string(),
           tokenizer.size(), config_.vocabulary);
  }
  return tokenizer;
}

void ModelFolder::load_weights(Backend& backend, const Model& model) const {
  load_parameters(backend, model, model.weights(), weight_files_);
}

Tokenizer load_tokenizer(const fs::path& name) {
  return Tokenizer::load(fs::exists(name / "run.toml") ? ModelFolder::locate(name) : name);
}

std::string save_model(Backend& backend, const Model& model, const Tokenizer& tokenizer, const fs::path& folder) {
  const ModelConfig& config = model.config();
  nlohmann::json generation = nlohmann::json::object();
  if (config.begin_token) generation["bos_token_id"] = *config.begin_token;
  if (!config.end_tokens.empty()) generation["eos_token_id"] = config.end_tokens;
  write_file_atomically(folder / "generation_config.json", generation.dump(2) + "\n");
  write_file_atomically(folder / "config.json", config_json(config, model.numerics().weights));
  tokenizer.save(folder);
  return save_parameters(backend, model, model.weights(), folder / "model.safetensors");
}

}  // namespace octavo
