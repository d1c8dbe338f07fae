#include "model/hf/shape.h"

#include "core/error.h"
#include "model/arch/family.h"
#include "model/arch/presets.h"
#include "model/hf/hub_model.h"
#include "model/hf/saved_model.h"

namespace octavo {

ModelConfig read_shape(const std::string& name) {
  if (const Preset* preset = find_preset(name)) return preset->config;
  const std::filesystem::path path = name;
  if (!(path.has_parent_path() && names_hub_model(path)) && !std::filesystem::exists(path)) {
    reject("there is no shape '{}'; name a config.json, a model, or one of: {}", name, preset_names());
  }
  if (names_hub_model(path)) return read_saved_config(fetch_hub_config(path));
  return std::filesystem::is_regular_file(path) ? read_config(path) : read_saved_config(ModelFolder::locate(path));
}

}  // namespace octavo
