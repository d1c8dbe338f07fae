#include "train/guard/ladder.h"

#include <fmt/format.h>

namespace octavo {

void Fallback::apply(PrecisionSettings& precision, const DeviceInfo& device) const {
  if (precision.compute != Precision::fp8) return;
  if (bf16) precision.compute = Precision::bf16;
  if (!recipe.empty()) {
    const bool in_blocks = recipe == "block" && device.why_no_blocks.empty();
    precision.recipe = {.kind = in_blocks ? RecipeKind::block : RecipeKind::current,
                        .fast_accumulation = FastAccumulation::off};
    precision.saved = precision.attention = Precision::bf16;
  }
  for (const std::string& layer : layers) {
    if (layer == "head") {
      precision.head = Precision::bf16;
    } else {
      precision.in_bf16.names.push_back(layer);
    }
  }
}

std::string Fallback::flags() const {
  if (bf16) return "--precision bf16";
  std::vector<std::string> flags;
  if (!recipe.empty()) flags.push_back("--recipe " + recipe);
  if (recipe == "current") flags.emplace_back("--margin 0 --fp8-format hybrid --fast-accumulation off");
  std::vector<std::string> blocks = layers;
  if (std::erase(blocks, "head") > 0) flags.emplace_back("--head-precision bf16");
  if (!blocks.empty()) flags.push_back(fmt::format("--bf16-layers {}", fmt::join(blocks, " ")));
  return fmt::format("{}", fmt::join(flags, " "));
}

Fallback Fallback::after(const Alarm& alarm, const PrecisionSettings& precision, int64_t blocks,
                         const DeviceInfo& device) const {
  Fallback next = *this;
  if (recipe.empty() && precision.recipe.kind != RecipeKind::block) {
    next.recipe = device.why_no_blocks.empty() ? "block" : "current";
    return next;
  }
  for (const std::string& layer : alarm.layers) {
    if (std::ranges::count(layers, layer) == 0) next.layers.push_back(layer);
  }
  // Where most layers are to blame, none is the cause.
  const int64_t moved = std::ssize(next.layers) - std::ranges::count(next.layers, "head");
  if (next.layers == layers || moved > ceil_div(blocks, 2)) return {recipe, layers, true};
  return next;
}

}  // namespace octavo
