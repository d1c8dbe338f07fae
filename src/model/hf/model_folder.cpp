#include "model/hf/model_folder.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/log.h"
#include "io/file.h"
#include "io/json.h"
#include "io/replaced.h"
#include "model/arch/presets.h"
#include "model/hf/folder_kind.h"
#include "model/hf/stored_codes.h"
#include "model/hf/weight_index.h"
#include "ops/sampling.h"
#include "text/tokenizer/vocab_files.h"

namespace octavo {

namespace fs = std::filesystem;

namespace {

/// An adapter's base may be an adapter too.
constexpr size_t kMostAdapters = 16;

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

/// Where the weights that were at `name` may be now. A run's last checkpoint is renamed or pruned once the run goes on,
/// but its weights may be those of the final model or adapter.
std::vector<fs::path> later_places_of(const fs::path& name) {
  std::error_code unreadable;
  fs::path path = fs::weakly_canonical(fs::absolute(name) / "", unreadable);
  if (!path.has_filename()) path = path.parent_path();
  if (fs::exists(path / "run.toml", unreadable)) path /= "model";
  std::vector<fs::path> places = replaced_versions_of(path);
  if (path.parent_path().filename() != "checkpoints") return places;
  if (const fs::path fallen = path.parent_path() / ("fallen-" + path.filename().string());
      fs::exists(fallen, unreadable))
    places.push_back(fallen);
  for (const char* result : {"model", "adapter"}) {
    const fs::path final = path.parent_path().parent_path() / result;
    if (fs::exists(final, unreadable)) places.push_back(final);
    std::ranges::move(replaced_versions_of(final), std::back_inserter(places));
  }
  return places;
}

/// Older models have them there, and transformers and vLLM read them where there is no generation_config.json.
nlohmann::json sampling_keys_in(const fs::path& config_file) {
  const nlohmann::json config = read_json(config_file);
  nlohmann::json settings = nlohmann::json::object();
  const auto take = [&](const char* key) {
    if (config.contains(key) && !config[key].is_null()) settings[key] = config[key];
  };
  for (const SamplingOption& option : kSamplingOptions) take(option.name);
  for (const char* key :
       {"do_sample", "typical_p", "no_repeat_ngram_size", "suppress_tokens", "begin_suppress_tokens", "bad_words_ids"})
    take(key);
  return settings;
}

}  // namespace

bool is_adapter(const fs::path& folder) { return fs::exists(folder / kAdapterConfig) && !has_weight_files(folder); }

bool holds_tokenizer(const fs::path& folder) {
  return fs::exists(folder / "tokenizer.json") || has_vocab_files(folder);
}

Tokenizer with_template_in(const fs::path& adapter, const Tokenizer& tokenizer) {
  const fs::path file = adapter / "chat_template.jinja";
  return fs::exists(file) ? tokenizer.with_chat_template(read_file(file)) : tokenizer;
}

fs::path ModelFolder::locate(const fs::path& name, TokenizerUse use) {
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
  if (names_hub_model(name)) return fetch_hub_model(name, use);
  refuse_unknown_model(name);
}

fs::path ModelFolder::find_weights(const fs::path& name, const std::string& fingerprint, size_t depth) {
  if (fingerprint.empty() || names_hub_model(name)) return name;
  const std::vector<fs::path> places = later_places_of(name);
  const auto has_them = [&](const fs::path& folder) {
    try {
      return ModelFolder(folder, TokenizerUse::none, depth).open_weights().fingerprint() == fingerprint;
    } catch (const InputError&) {
      return false;
    }
  };
  if (places.empty() || has_them(name)) return name;
  const auto found = std::ranges::find_if(places, has_them);
  return found == places.end() ? name : *found;
}

ModelFolder::ModelFolder(const fs::path& name, TokenizerUse use, size_t depth) : folders_{locate(name, use)} {
  while (is_adapter(folders_.back())) {
    if (++depth > kMostAdapters) refuse_loop(name);
    const fs::path merged_config = folders_.back() / kMergedConfig;
    if (config_file_.empty() && fs::exists(merged_config)) config_file_ = merged_config;
    if (holds_tokenizer(folders_.back())) use = TokenizerUse::none;
    const Adapter& adapter = weights_.adapters.emplace_back(open_adapter(folders_.back()));
    folders_.push_back(open_base(adapter, [&](const fs::path& named) {
      return locate(find_weights(named, adapter.base_fingerprint, depth), use);
    }));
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
  read_generation_settings();
}

void ModelFolder::read_generation_settings() {
  for (const fs::path& folder : folders_) {
    const fs::path file = folder / "generation_config.json";
    if (!fs::exists(file)) continue;
    const nlohmann::json json = read_json(file);
    for (const int32_t id : ConfigFields(json, file.string()).ids("eos_token_id")) {
      std::vector<int32_t>& ends = config_.end_tokens;
      if (std::find(ends.begin(), ends.end(), id) == ends.end()) ends.push_back(id);
    }
    generation_settings_ = json.dump();
    return;
  }
  generation_settings_ = sampling_keys_in(config_file_).dump();
}

bool ModelFolder::has_tokenizer() const { return std::ranges::any_of(folders_, holds_tokenizer); }

Tokenizer ModelFolder::tokenizer() const {
  const auto holder = std::find_if(folders_.begin(), folders_.end() - 1, holds_tokenizer);
  Tokenizer tokenizer = load_tokenizer_for(config_, *holder);
  for (auto adapter = holder; adapter != folders_.begin();) tokenizer = with_template_in(*--adapter, tokenizer);
  return tokenizer;
}

ModelFolder ModelFolder::without_adapter() const {
  ModelFolder base = *this;
  base.folders_.erase(base.folders_.begin());
  base.weights_.adapters.erase(base.weights_.adapters.begin());
  return base;
}

ModelFolder ModelFolder::with_adapter(const fs::path& folder) const {
  if (!fs::exists(folder / kAdapterConfig))
    reject("{} has no {}; name an adapter's folder", folder.string(), kAdapterConfig);
  ModelFolder adapted = *this;
  adapted.folders_.insert(adapted.folders_.begin(), folder);
  adapted.weights_.adapters.insert(adapted.weights_.adapters.begin(), open_adapter(folder))->base = path().string();
  if (fs::exists(folder / kMergedConfig)) adapted.config_ = read_config(adapted.config_file_ = folder / kMergedConfig);
  adapted.read_generation_settings();
  return adapted;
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

Tokenizer load_tokenizer_for(const ModelConfig& config, const fs::path& folder) {
  Tokenizer tokenizer = Tokenizer::load(folder);
  if (!tokenizer.fits(config.vocabulary)) {
    reject("{}: the tokenizer has {} ids and the model only {}; use the tokenizer that belongs to it", folder.string(),
           tokenizer.size(), config.vocabulary);
  }
  return tokenizer;
}

std::string generation_json(const ModelConfig& config, std::string_view settings) {
  nlohmann::json generation = parse_json(settings, "the generation settings");
  if (config.begin_token) generation.emplace("bos_token_id", *config.begin_token);
  if (!config.end_tokens.empty()) generation["eos_token_id"] = config.end_tokens;
  return generation.dump(2) + "\n";
}

}  // namespace octavo
