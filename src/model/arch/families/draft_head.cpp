#include "model/arch/draft_head.h"

#include <nlohmann/json.hpp>

#include <set>

#include "model/arch/llama_style.h"

namespace octavo::families {

Family draft_head() {
  static constexpr int64_t kVersion = 1;
  const auto read = [](const ConfigFields& fields) {
    if (fields.size("format_version", INT32_MAX) > kVersion)
      fields.refuse("format_version", fmt::format("this Octavo reads up to {}; update Octavo", kVersion));
    UniformConfig config = read_llama_style(fields, {});
    const std::vector<int32_t> layers = fields.ids("read_layers");
    const std::set<int32_t> distinct(layers.begin(), layers.end());
    if (layers.empty() || layers.size() >= kStateReaders.size() || !std::ranges::equal(layers, distinct))
      fields.refuse("read_layers", "must be one to three numbers of layers, in rising order");
    config.model.read_layers.assign(layers.begin(), layers.end());
    return config.stacked();
  };
  const auto write = [](const ModelConfig& config, nlohmann::json& out) {
    write_llama_style(UniformConfig::of(config), out);
    out.update({{"format_version", kVersion}, {"read_layers", config.read_layers}});
  };
  std::vector<WeightNames::Module> readers;
  for (const auto& [norm, linear] : kStateReaders) readers.insert(readers.end(), {{norm, {norm}}, {linear, {linear}}});
  return {kDraftHeadType, "OctavoDraftHead", llama_weight_names(readers), read, write};
}

}  // namespace octavo::families
