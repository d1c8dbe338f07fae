#include "model/hf/hub_model.h"

#include <map>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "io/hub/hub.h"
#include "model/arch/presets.h"
#include "model/hf/adapter.h"
#include "model/hf/model_folder.h"
#include "model/hf/quantization.h"
#include "model/hf/weight_index.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

/// Without its chat templates. Returns false if there is no tokenizer.
bool fetch_bare_tokenizer(HubRepo& repo) {
  if (!repo.fetch("tokenizer.json")) {
    if (!repo.fetch("merges.txt") || !repo.fetch("vocab.json")) return false;
    for (const char* file : {"added_tokens.json", "config.json"}) repo.fetch(file);
  }
  for (const char* file : {"tokenizer_config.json", "special_tokens_map.json"}) repo.fetch(file);
  return true;
}

bool fetch_tokenizer_files(HubRepo& repo) {
  if (!fetch_bare_tokenizer(repo)) return false;
  for (const char* file : {"chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja"})
    repo.fetch(file);
  return true;
}

void check_tokenizer(HubRepo& repo, TokenizerUse use) {
  if (use == TokenizerUse::none) return;
  if (fetch_bare_tokenizer(repo)) {
    load_tokenizer_for(read_config(repo.folder() / "config.json"), repo.folder());
  } else if (use == TokenizerUse::needed) {
    repo.refuse_missing("tokenizer.json");
  }
}

[[noreturn]] void refuse_weightless(HubRepo& repo, const char* wanted, std::initializer_list<const char*> pickles) {
  for (const char* pickle : pickles) {
    if (repo.has(pickle)) refuse_pickle(repo.describe(), wanted, pickle);
  }
  repo.refuse_missing(wanted);
}

/// Returns false if the model has neither a whole file nor an index.
bool fetch_weights(HubRepo& repo, TokenizerUse use) {
  const auto check_once = [&] { check_tokenizer(repo, std::exchange(use, TokenizerUse::none)); };
  if (repo.fetch(kWeightsFile, check_once)) return true;
  if (!repo.fetch(kWeightIndex)) return false;
  for (const std::string& shard : read_shard_names(repo.folder() / kWeightIndex)) {
    if (!repo.fetch(shard, check_once)) repo.refuse_missing(shard);
  }
  return true;
}

/// The configs and the tokenizer come first, so that a model that will be refused costs no download.
void fetch_model_files(HubRepo& repo, TokenizerUse use) {
  const bool has_config = repo.fetch("config.json");
  if (has_config) {
    repo.fetch("hf_quant_config.json");
    read_config(repo.folder() / "config.json");
    read_quantization(repo.folder());
  }
  if (!has_config || !fetch_weights(repo, use)) {
    if (!repo.fetch(kAdapterConfig)) {
      if (!has_config) repo.refuse_missing("config.json");
      refuse_weightless(repo, kWeightsFile, {"pytorch_model.bin", "pytorch_model.bin.index.json"});
    }
    read_adapter(repo.folder());
    if (!repo.fetch(kAdapterWeights)) refuse_weightless(repo, kAdapterWeights, {"adapter_model.bin"});
    for (const char* file : {kMergedConfig, kBaseRecord}) repo.fetch(file);
  }
  repo.fetch("generation_config.json");
  fetch_tokenizer_files(repo);
  repo.record_revision();
}

/// The commit on record may have the whole model, which must stay in use offline.
void record_partial_fetch(const HubRepo& repo) {
  if (!repo.has_recorded_revision()) repo.record_revision();
}

/// An adapter's config leads to its base's tokenizer.
void fetch_tokenizer_or_base(HubRepo& repo) {
  if (!fetch_tokenizer_files(repo) && !repo.fetch(kAdapterConfig)) repo.refuse_missing("tokenizer.json");
  record_partial_fetch(repo);
}

void fetch_config(HubRepo& repo) {
  if (!repo.fetch("config.json") && !repo.fetch(kMergedConfig)) repo.refuse_missing("config.json");
  record_partial_fetch(repo);
}

fs::path fetch(const fs::path& name, const std::function<void(HubRepo&)>& fetch_files) {
  static std::mutex mutex;
  static std::map<fs::path, HubRepo> repos;
  const std::lock_guard lock(mutex);
  try {
    HubRepo& repo = repos.try_emplace(name, parse_hub_name(name.string()).value()).first->second;
    fetch_files(repo);
    return repo.folder();
  } catch (const UnknownHubRepo& unknown) {
    refuse_unknown_model(name, unknown.what());
  }
}

}  // namespace

bool names_hub_model(const fs::path& name) {
  std::error_code ignored;
  if (fs::exists(fs::symlink_status(name, ignored)) || find_preset(name.string()) != nullptr) return false;
  for (const char* extension : {".json", ".safetensors", ".toml"}) {
    if (name.extension() == extension) return false;
  }
  return parse_hub_name(name.string()).has_value();
}

fs::path fetch_hub_model(const fs::path& name, TokenizerUse use) {
  return fetch(name, [use](HubRepo& repo) { fetch_model_files(repo, use); });
}

fs::path fetch_hub_tokenizer(const fs::path& name) { return fetch(name, fetch_tokenizer_or_base); }

fs::path fetch_hub_config(const fs::path& name) { return fetch(name, fetch_config); }

void refuse_unknown_model(const fs::path& name, std::string_view cause) {
  reject("there is no model at {}{}{}. Name a model's folder, a run folder, a hub model, or for training a preset ({})",
         name.string(), cause.empty() ? "" : ", and ", cause, preset_names());
}

}  // namespace octavo
