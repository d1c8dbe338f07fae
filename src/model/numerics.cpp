#include "model/numerics.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/error.h"
#include "core/log.h"

namespace octavo {
namespace {

std::string describe(const Bf16Layers& layers) {
  constexpr size_t kMostNamed = 6;
  std::vector<std::string> parts = layers.names;
  if (parts.size() > kMostNamed) parts = {format_count(std::ssize(parts), "linear layer")};
  if (layers.last > 0) parts.insert(parts.begin(), "the last " + format_count(layers.last, "layer"));
  if (layers.first > 0) parts.insert(parts.begin(), "the first " + format_count(layers.first, "layer"));
  return parts.empty() ? "" : fmt::format("; in BF16: {}", fmt::join(parts, ", "));
}

std::string describe(const PrecisionSettings& settings, const DeviceInfo& device, bool training) {
  std::string text = settings.compute == Precision::fp32 ? "FP32" : "BF16";
  if (settings.compute == Precision::fp8) {
    const Recipe& recipe = settings.recipe;
    const bool hybrid = training && recipe.backward_format() == DType::e5m2;
    text = fmt::format(
        "FP8{} ({}{}; {} head{}{})", device.gpu ? "" : ", emulated", hybrid ? "E4M3 forward, E5M2 backward" : "E4M3",
        recipe.kind == RecipeKind::block ? " in blocks" : "", settings.head == Precision::fp8 ? "FP8" : "BF16",
        settings.attention == Precision::fp8 ? "; FP8 attention" : "", describe(settings.in_bf16));
  }
  if (!training) return settings.as_stored ? text + ", on the weights as they are stored" : text;
  if (settings.optimizer == Precision::fp32) return text + ", updates in FP32";
  return fmt::format("{}, updates in BF16{}, rounded stochastically", text,
                     settings.moments == Precision::fp8 ? " with FP8 moments" : "");
}

}  // namespace

void PrecisionSettings::resolve(const DeviceInfo& device, bool training) {
  const bool asked_for_fp8 = compute == Precision::fp8;
  if (compute == Precision::automatic) compute = Precision::fp8;
  if (compute == Precision::fp8 && !device.why_no_fp8.empty()) {
    (asked_for_fp8 ? log_warning : log_line)(fmt::format("Falling back to BF16: {}.", device.why_no_fp8));
    compute = Precision::bf16;
  }
  if (compute == Precision::fp8 && recipe.kind == RecipeKind::block && !device.why_no_blocks.empty()) {
    warn("falling back to --recipe current: {}", device.why_no_blocks);
    recipe.kind = RecipeKind::current;
  }
  if (head == Precision::automatic) head = training ? Precision::fp8 : Precision::bf16;
  const bool has_fp8_attention = training && compute == Precision::fp8 && device.compute_capability == 90;
  if (attention == Precision::fp8 && training && compute == Precision::fp8 && !has_fp8_attention)
    warn("falling back to --attention-precision bf16: FP8 attention needs a GPU of compute capability 9.0");
  if (attention == Precision::automatic && recipe.kind == RecipeKind::delayed) attention = Precision::fp8;
  if (attention == Precision::automatic || !has_fp8_attention) attention = Precision::bf16;
  if (compute == Precision::fp32 && optimizer == Precision::bf16) {
    warn("--precision fp32 needs its weights in FP32, so they are updated in FP32");
    optimizer = Precision::fp32;
  }
  if (saved == Precision::automatic) saved = recipe.kind == RecipeKind::delayed ? Precision::fp8 : Precision::bf16;
  if (moments == Precision::fp8) {
    if (compute == Precision::fp32 || optimizer == Precision::fp32) {
      reject("--moment-precision fp8 needs updates in BF16; pass --optimizer-precision bf16 and no --precision fp32");
    }
    optimizer = Precision::bf16;
  }
  if (optimizer == Precision::automatic) {
    optimizer = compute == Precision::fp32 || (training && !device.gpu) ? Precision::fp32 : Precision::bf16;
  }
  note("Device: {}. Precision: {}.", device.name, describe(*this, device, training));
}

Numerics PrecisionSettings::numerics() const {
  const bool keeps_stored_type = as_stored && compute == Precision::fp32;
  return {.activations = compute == Precision::fp32 ? DType::f32 : DType::bf16,
          .weights = optimizer == Precision::fp32 && !keeps_stored_type ? DType::f32 : DType::bf16,
          .fp8_blocks = compute == Precision::fp8,
          .fp8_head = compute == Precision::fp8 && head == Precision::fp8,
          .fp8_attention = compute == Precision::fp8 && attention == Precision::fp8,
          .recipe = recipe,
          .in_bf16 = in_bf16,
          .fp8_swiglu_inputs = compute == Precision::fp8 && saved == Precision::fp8,
          .fp8_moments = moments == Precision::fp8,
          .as_stored = keeps_stored_type};
}

std::string_view name_of(Precision precision) {
  switch (precision) {
    case Precision::automatic: return "auto";
    case Precision::fp8: return "fp8";
    case Precision::bf16: return "bf16";
    case Precision::fp32: return "fp32";
  }
  return "";
}

}  // namespace octavo
