#include "model/hf/saved_model.h"

#include <nlohmann/json.hpp>

#include "io/file.h"
#include "model/hf/hub_model.h"
#include "model/hf/weight_index.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

std::string adapter_json(const LoraLayout& lora, const Lineage& lineage) {
  nlohmann::json content{{"peft_type", "LORA"},
                         {"task_type", "CAUSAL_LM"},
                         {"base_model_name_or_path", lineage.base},
                         {"r", lora.settings().rank},
                         {"lora_alpha", lora.settings().alpha},
                         {"lora_dropout", 0.0},
                         {"bias", "none"},
                         {"fan_in_fan_out", lora.has_transposed_base()},
                         {"target_modules", lora.target_modules()},
                         {"inference_mode", true}};
  if (!lora.target_parameters().empty()) content["target_parameters"] = lora.target_parameters();
  if (!lineage.revision.empty()) content["revision"] = lineage.revision;
  return content.dump(2) + "\n";
}

}  // namespace

Lineage Lineage::of(const ModelFolder& folder, const fs::path& name) {
  if (!names_hub_model(name)) return {folder.generation_settings(), fs::canonical(folder.path())};
  const std::string text = name.string();
  return {folder.generation_settings(), text.substr(0, text.find('@')), folder.path().filename()};
}

const char* trained_file(const Model& model) { return model.lora() ? kAdapterWeights : kWeightsFile; }

void describe_model(const Model& model, const Tokenizer& tokenizer, const Lineage& lineage, const fs::path& folder) {
  write_file_atomically(folder / "generation_config.json",
                        generation_json(model.config(), lineage.generation_settings));
  // Beside a config.json, transformers would look for the base's weights in the adapter's own folder.
  write_file_atomically(folder / (model.lora() ? kMergedConfig : "config.json"),
                        config_json(model.config(), model.numerics().weights));
  if (const auto& lora = model.lora()) {
    write_file_atomically(folder / kAdapterConfig, adapter_json(*lora, lineage));
    write_file_atomically(folder / kBaseRecord, nlohmann::json{{"fingerprint", lineage.fingerprint}}.dump(2) + "\n");
  }
  tokenizer.save(folder);
}

ModelConfig read_saved_config(const fs::path& folder) {
  return read_config(folder / (fs::exists(folder / kMergedConfig) ? kMergedConfig : "config.json"));
}

}  // namespace octavo
