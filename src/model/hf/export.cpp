#include "model/hf/export.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <cstring>

#include "core/error.h"
#include "core/log.h"
#include "io/file.h"
#include "io/json.h"
#include "model/arch/linear_names.h"
#include "model/arch/vision_wrapper.h"
#include "model/hf/weight_index.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

int64_t largest_shard() {
  int64_t bytes = 5'000'000'000;
  if (const char* text = std::getenv("OCTAVO_SHARD_BYTES")) std::from_chars(text, text + std::strlen(text), bytes);
  return bytes;
}

void warn_of_ragged_blocks(const WeightFiles& weights) {
  for (const WeightFiles::Entry& entry : weights.entries()) {
    const std::vector<int64_t>& shape = entry.matrix.tensor.shape;
    const auto is_ragged = [](int64_t size) { return size > kExportBlock && size % kExportBlock != 0; };
    if (!entry.in_block || std::ranges::none_of(shape, is_ragged)) continue;
    warn(
        "{} is {}, which blocks of {} do not divide, so transformers may refuse this export; --format fp8 takes any "
        "size",
        entry.weight.name, describe_shape(shape), kExportBlock);
    return;
  }
}

json quantization_config(const ModelConfig& config, ExportFormat format) {
  json unquantized{"lm_head"};
  const ParameterLayout layout(config);
  for (const Parameter& parameter : layout.all()) {
    if (parameter.takes_fp8()) continue;
    for (const StoredWeight& part : parameter.parts) unquantized.push_back(module_of(part));
  }
  if (format == ExportFormat::fp8_block) {
    return {{"quant_method", "fp8"},
            {"fmt", "e4m3"},
            {"activation_scheme", "dynamic"},
            {"weight_block_size", {kExportBlock, kExportBlock}},
            {"modules_to_not_convert", unquantized}};
  }
  const auto scheme = [](const char* strategy, bool dynamic) {
    return json{{"type", "float"}, {"num_bits", 8}, {"symmetric", true}, {"strategy", strategy}, {"dynamic", dynamic}};
  };
  const json group{
      {"targets", {"Linear"}}, {"weights", scheme("channel", false)}, {"input_activations", scheme("token", true)}};
  return {{"quant_method", "compressed-tensors"},
          {"format", "float-quantized"},
          {"quantization_status", "compressed"},
          {"config_groups", {{"group_0", group}}},
          {"ignore", unquantized}};
}

/// The source's own, with the keys that either version of transformers would miss.
std::string exported_config(const ModelFolder& source, ExportFormat format) {
  const json whole = read_json(source.config_file());
  json config = unwrapped_config({whole, source.config_file().string()}).value_or(whole);
  for (const char* key :
       {"dtype", "torch_dtype", "rope_theta", "rope_parameters", "rope_scaling", "architectures", "quantization_config",
        "compression_config", "auto_map", "_name_or_path", "transformers_version"}) {
    config.erase(key);
  }
  const json known = json::parse(config_json(source.config(), plain_type(format)));
  config.insert(known.begin(), known.end());
  if (is_fp8(format)) config["quantization_config"] = quantization_config(source.config(), format);
  return config.dump(2) + "\n";
}

std::vector<Shard> split(const WeightFiles& weights, ExportFormat format) {
  const int64_t largest = largest_shard();
  std::vector<Shard> shards;
  int64_t bytes = 0;
  for (const WeightFiles::Entry& entry : weights.entries()) {
    const int64_t size = exported_bytes(entry, format);
    if (shards.empty() || bytes + size > largest) {
      shards.emplace_back();
      bytes = 0;
    }
    shards.back().push_back(&entry);
    bytes += size;
  }
  return shards;
}

void export_weights(const WeightFiles& weights, ExportFormat format, const fs::path& folder,
                    const ExportProgress& progress) {
  int64_t total = 0;
  for (const WeightFiles::Entry& entry : weights.entries()) total += exported_bytes(entry, format);
  int64_t done = 0;
  const auto advance = [&](int64_t bytes) {
    done += bytes;
    if (progress) progress(done, total);
  };
  const std::vector<Shard> shards = split(weights, format);
  std::map<std::string, std::string> files;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = shard_name(kWeightsFile, static_cast<int64_t>(i), std::ssize(shards));
    for (const TensorInfo& tensor : write_shard(shards[i], format, folder / name, advance)) files[tensor.name] = name;
  }
  if (shards.size() > 1) write_shard_index(folder / kWeightsFile, files, total);
}

}  // namespace

void check_export_format(const ModelConfig& config, ExportFormat format, std::string_view name) {
  if (!is_fp8(format)) return;
  const ParameterLayout layout(config);
  for (const StoredWeight& weight : layout.stored()) {
    if (weight.stacked > 0) {
      reject(
          "{} is a {} model, whose experts are stored as one tensor, which has no FP8 format; use --format bf16, which "
          "Octavo itself runs in FP8",
          name, config.family);
    }
    if (weight.transposed) {
      reject(
          "{} is a {} model, whose Conv1D layers transformers would load from FP8 without their scales; use --format "
          "bf16, which Octavo itself runs in FP8",
          name, config.family);
    }
    // vLLM fuses the same matrices as Octavo, and its validate_fp8_block_shape lets only the last end within a block.
    const bool is_last = weight.first == layout.at(weight.parameter).parts.back().first;
    if (format == ExportFormat::fp8_block && weight.count % kExportBlock != 0 && !is_last &&
        layout.at(weight.parameter).takes_fp8()) {
      reject(
          "{} cannot be exported as fp8-block: {} has {} outputs, and vLLM refuses a fused layer whose parts are no "
          "multiples of {}; use --format fp8, which takes any size",
          name, weight.name, weight.count, kExportBlock);
    }
  }
}

void export_model(const ModelFolder& source, ExportFormat format, const fs::path& folder,
                  const ExportProgress& progress) {
  check_export_format(source.config(), format, source.path().string());
  const WeightFiles weights = source.open_weights();
  if (source.config().has_vision_tower)
    note("The export holds the text model alone, as {}, and leaves out the vision tower.", source.config().family);
  if (format == ExportFormat::fp8_block) warn_of_ragged_blocks(weights);
  if (source.has_tokenizer()) {
    source.tokenizer().save(folder);
  } else {
    warn("{} has no tokenizer.json, so the export has no tokenizer; copy one into it", source.path().string());
  }
  write_file_atomically(folder / "config.json", exported_config(source, format));
  write_file_atomically(folder / "generation_config.json",
                        generation_json(source.config(), source.generation_settings()));
  export_weights(weights, format, folder, progress);
}

}  // namespace octavo
