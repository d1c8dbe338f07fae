#include "model/hf/quantization.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/json.h"
#include "model/arch/family.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOnlyFp8 =
    "Octavo reads no quantized weights but FP8; use the unquantized model, or an FP8 one";

void expect(const ConfigFields& fields, const std::string& key, std::initializer_list<std::string_view> supported) {
  if (std::ranges::find(supported, fields.text(key, "")) == supported.end()) fields.refuse(key, kOnlyFp8);
}

ScaleBlock read_block(const ConfigFields& fields, const std::string& key) {
  const std::vector<int64_t> sizes = fields.sizes(key, 2, kLargestWidth);
  return {sizes[0], sizes[1]};
}

Quantization read_fp8(const ConfigFields& fields) {
  expect(fields, "fmt", {"", "e4m3"});
  Quantization format{.scale_names = {"weight_scale", "weight_scale_inv"},
                      .blocks = {ScaleBlock{}},
                      .input_scales = true,
                      .cache_scales = fields.has("kv_cache_scheme")};
  if (!fields.has("weight_block_size")) return format;
  format.scale_names = {"weight_scale_inv"};
  format.blocks = {read_block(fields, "weight_block_size")};
  format.input_scales = fields.text("activation_scheme", "dynamic") == "static";
  return format;
}

void read_group(const ConfigFields& group, Quantization& format) {
  if (group.has("input_activations") && !group.object("input_activations").flag("dynamic", false)) {
    format.input_scales = true;
  }
  if (!group.has("weights")) return;
  const ConfigFields weights = group.object("weights");
  expect(weights, "type", {"float"});
  if (weights.number("num_bits", 8) != 8) weights.refuse("num_bits", kOnlyFp8);
  weights.expect("symmetric", true);
  weights.expect_one_of("strategy", {"tensor", "channel", "block"});
  const std::string strategy = weights.text("strategy", "tensor");
  format.blocks.push_back(strategy == "block" ? read_block(weights, "block_structure")
                                              : ScaleBlock{.rows = strategy == "channel" ? 1 : 0});
}

Quantization read_compressed_tensors(const ConfigFields& fields) {
  expect(fields, "format", {"float-quantized", "naive-quantized", "mixed-precision", "dense", ""});
  if (fields.is_set("sparsity_config")) fields.object("sparsity_config").expect_one_of("format", {"dense"});
  fields.expect_unset("transform_config");
  Quantization format{.scale_names = {"weight_scale"}, .cache_scales = fields.has("kv_cache_scheme")};
  if (!fields.has("config_groups")) return format;
  const ConfigFields groups = fields.object("config_groups");
  for (const std::string& name : groups.keys()) read_group(groups.object(name), format);
  return format;
}

Quantization read_modelopt(const ConfigFields& fields) {
  // With none, only the keys and values are quantized.
  expect(fields, "quant_algo", {"FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "fp8_pb_wo", ""});
  const std::string algorithm = fields.text("quant_algo", "");
  ScaleBlock block;
  if (algorithm == "FP8_PER_CHANNEL_PER_TOKEN") block = {.rows = 1};
  if (algorithm == "FP8_PB_WO" || algorithm == "fp8_pb_wo") block = {128, 128};
  return {.scale_names = {"weight_scale"}, .blocks = {block}, .input_scales = true, .cache_scales = true};
}

Quantization read_method(const ConfigFields& fields) {
  for (const char* key : {"load_in_4bit", "load_in_8bit"}) {  // how bitsandbytes once announced itself
    if (fields.is_set(key) && !fields.has("quant_method")) fields.refuse(key, kOnlyFp8);
  }
  if (!fields.has("quant_method") && fields.has("quant_algo")) return read_modelopt(fields);
  expect(fields, "quant_method", {"fp8", "compressed-tensors", "modelopt", "fbgemm_fp8"});
  const std::string method = fields.text("quant_method");
  if (method == "fp8") return read_fp8(fields);
  if (method == "fbgemm_fp8") return {.scale_names = {"weight_scale"}, .blocks = {{.rows = 1}}, .input_scales = true};
  return method == "modelopt" ? read_modelopt(fields) : read_compressed_tensors(fields);
}

std::optional<Quantization> read_key(const fs::path& file, const std::string& key,
                                     Quantization (*read)(const ConfigFields&)) {
  if (!fs::exists(file)) return {};
  const nlohmann::json content = read_json(file);
  const ConfigFields fields(content, file.string());
  if (!fields.is_set(key)) return {};
  Quantization format = read(fields.object(key));
  format.file = file.string();
  return format;
}

/// A side of one may be left out, since a lone scale is often a scalar, and those of the rows a vector.
bool same_but_for_ones(std::vector<int64_t> stored, std::vector<int64_t> wanted) {
  if (stored.size() == 4 && stored[1] == 1 && stored[3] == 1) stored = {stored[0], stored[2]};  // ModelOpt's blocks
  if (stored.size() >= wanted.size()) return stored == wanted;
  std::erase(stored, 1);
  std::erase(wanted, 1);
  return stored == wanted;
}

BlockScales read_scales(const Quantization& quantization, const FileTensor& weight, const FileTensor& stored) {
  if (!stored.is_plain()) {
    stored.refuse(
        fmt::format("is {}, and a scale must be F32, BF16 or F16; use the unquantized model", stored.dtype_name));
  }
  std::string wanted;
  for (const ScaleBlock& block : quantization.blocks) {
    BlockScales scales(weight.shape[0], weight.shape[1], block);
    wanted += (wanted.empty() ? "" : " or ") + describe_shape(scales.shape());
    if (!same_but_for_ones(stored.shape, scales.shape())) continue;
    std::ranges::copy(stored.floats(), scales.values().begin());
    for (const float scale : scales.values()) {
      if (!is_finite(scale) || scale < 0)
        stored.refuse(fmt::format("holds the scale {}; quantize the model again", scale));
    }
    return scales;
  }
  stored.refuse(fmt::format("is {}, but {} makes it {}; use the config that belongs to these weights",
                            describe_shape(stored.shape), quantization.file, wanted.empty() ? "needless" : wanted));
}

}  // namespace

std::optional<Quantization> read_quantization(const fs::path& folder) {
  if (auto format = read_key(folder / "hf_quant_config.json", "quantization", read_modelopt)) return format;
  if (auto format = read_key(folder / "config.json", "quantization_config", read_method)) return format;
  return read_key(folder / "config.json", "compression_config", read_method);  // its name until late 2024
}

BlockScales take_scales(const Quantization& quantization, const FileTensor& weight, TensorFiles& files) {
  const std::string module = weight.name.substr(0, weight.name.rfind('.') + 1);
  for (const char* name : {"input_scale", "input_scale_ub", "activation_scale"}) {
    if (quantization.input_scales) files.take(module + name);
  }
  for (const std::string& name : quantization.scale_names) {
    if (const std::optional<FileTensor> stored = files.take(module + name)) {
      return read_scales(quantization, weight, *stored);
    }
  }
  weight.refuse(fmt::format("is FP8, and its scale {}{} is missing; copy the model again, or use the unquantized one",
                            module, quantization.scale_names.front()));
}

bool is_cache_scale(const Quantization& quantization, std::string_view name) {
  const auto ends_name = [&](std::string_view end) { return name.ends_with(end); };
  return quantization.cache_scales &&
         std::ranges::any_of(std::array{".k_scale", ".v_scale", ".kv_scale", ".q_scale"}, ends_name);
}

}  // namespace octavo
