#pragma once

// Which files of a folder hold a model's weights.

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace octavo {

constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kWeightIndex = "model.safetensors.index.json";

/// The names of the files that an index lists. Each is within the index's own folder.
std::set<std::string> read_shard_names(const std::filesystem::path& index);

/// Whether the folder has safetensors weights, whole or not.
bool has_weight_files(const std::filesystem::path& folder);

/// Refuses a folder that has none, or lacks a shard.
std::vector<std::filesystem::path> find_weight_files(const std::filesystem::path& folder);

/// That file, or else the shards that the index in its place lists.
std::vector<std::filesystem::path> file_or_shards(const std::filesystem::path& file);

/// "model-00002-of-00004.safetensors", or the file's own name if there is only one. `index` counts from 0.
std::string shard_name(const std::filesystem::path& file, int64_t index, int64_t count);

/// Writes the index that stands for `file`. `shards` has each tensor's.
void write_shard_index(const std::filesystem::path& file, const std::map<std::string, std::string>& shards,
                       int64_t bytes);

/// Refuses a model that has no `wanted`, and tells how to make that from a pickle.
[[noreturn]] void refuse_pickle(std::string_view model, std::string_view wanted, std::string_view pickle);

}  // namespace octavo
