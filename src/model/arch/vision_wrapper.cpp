#include "model/arch/vision_wrapper.h"

#include <nlohmann/json.hpp>

#include <map>

namespace octavo {

std::optional<nlohmann::json> unwrapped_config(const ConfigFields& config) {
  static const std::map<std::string, std::string> usual_text_types{{"gemma3", "gemma3_text"},
                                                                   {"mistral3", "mistral"},
                                                                   {"qwen3_5", "qwen3_5_text"},
                                                                   {"qwen3_5_moe", "qwen3_5_moe_text"}};
  const auto usual = usual_text_types.find(config.text("model_type"));
  if (usual == usual_text_types.end()) return std::nullopt;
  nlohmann::json text = config.object("text_config").content();
  text.emplace("model_type", usual->second);
  for (const char* key : {"tie_word_embeddings", "bos_token_id", "eos_token_id"}) {
    if (config.has(key)) text[key] = config.content()[key];
  }
  return text;
}

std::optional<std::string> unwrapped_name(const std::string& name) {
  constexpr std::string_view kAdapter = "base_model.model.";
  const size_t start = name.starts_with(kAdapter) ? kAdapter.size() : 0;
  const std::string_view own = std::string_view(name).substr(start);
  const std::string_view inner = own.starts_with("model.") ? own.substr(own.find('.') + 1) : own;
  for (const char* left_out : {"vision_tower.", "multi_modal_projector.", "visual.", "mtp."}) {
    if (inner.starts_with(left_out)) return std::nullopt;
  }
  if (!inner.starts_with("language_model.")) return name;
  // Files have `language_model.model.layers`, or `model.language_model.layers`.
  const std::string_view before = own.substr(0, own.size() - inner.size());
  return name.substr(0, start).append(before).append(inner.substr(inner.find('.') + 1));
}

std::string wrapped_module(const std::string& module) {
  return "model.language_model" + module.substr(module.find('.'));
}

}  // namespace octavo
