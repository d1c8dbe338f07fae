#include "model/hf/weight_index.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/file.h"
#include "io/json.h"
#include "model/arch/config_fields.h"

namespace octavo {

namespace fs = std::filesystem;

std::set<std::string> read_shard_names(const fs::path& index) {
  const nlohmann::json json = read_json(index);
  const ConfigFields shards = ConfigFields(json, index.string()).object("weight_map");
  std::set<std::string> names;
  for (const std::string& tensor : shards.keys()) {
    const fs::path shard = shards.text(tensor);
    if (shard != shard.filename() || shard.extension() != ".safetensors" ||
        shard.native().find('\0') != std::string::npos) {
      shards.refuse(tensor, "must name a safetensors file in the model's own folder");
    }
    names.insert(shard);
  }
  if (names.empty()) reject("{} names no weights; copy the model again", index.string());
  return names;
}

bool has_weight_files(const fs::path& folder) {
  return fs::exists(folder / kWeightsFile) || fs::exists(folder / kWeightIndex);
}

std::vector<fs::path> find_weight_files(const fs::path& folder) {
  if (!has_weight_files(folder)) {
    for (const char* pickle : {"pytorch_model.bin", "pytorch_model.bin.index.json", "consolidated.00.pth"}) {
      if (fs::exists(folder / pickle)) refuse_pickle(folder.string(), kWeightsFile, pickle);
    }
    reject("{} has no {}; save the model in that format, or name its config.json to train it from random weights",
           folder.string(), kWeightsFile);
  }
  return file_or_shards(folder / kWeightsFile);
}

std::vector<fs::path> file_or_shards(const fs::path& file) {
  const fs::path index = file.string() + ".index.json";
  if (fs::exists(file) || !fs::exists(index)) return {file};
  const fs::path folder = file.parent_path();
  std::vector<fs::path> files;
  for (const std::string& shard : read_shard_names(index)) {
    if (!fs::exists(files.emplace_back(folder / shard))) {
      reject("{} lacks the shard {}, which {} lists; copy or download it again", folder.string(), shard,
             index.filename().string());
    }
  }
  return files;
}

std::string shard_name(const fs::path& file, int64_t index, int64_t count) {
  if (count == 1) return file.filename();
  return fmt::format("{}-{:05}-of-{:05}.safetensors", file.stem().string(), index + 1, count);
}

void write_shard_index(const fs::path& file, const std::map<std::string, std::string>& shards, int64_t bytes) {
  const nlohmann::json index{{"metadata", {{"total_size", bytes}}}, {"weight_map", shards}};
  write_file_atomically(file.string() + ".index.json", index.dump(2) + "\n");
}

void refuse_pickle(std::string_view model, std::string_view wanted, std::string_view pickle) {
  reject(
      "{} has {} but no {}, and Octavo reads no pickles, since they can run code; load it in transformers, and write "
      "it "
      "as safetensors with save_pretrained()",
      model, pickle, wanted);
}

}  // namespace octavo
