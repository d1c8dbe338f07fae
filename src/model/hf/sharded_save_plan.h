#pragma once

#include <filesystem>

#include "model/model.h"

namespace octavo {

/// Assigns a model's trained parameters, each one whole, to the ranks that will write them. The files are then those
/// of a sharded Hugging Face folder, whatever the mesh was.
class ShardedSavePlan {
 public:
  /// One rank's parameters, in host memory.
  struct Hand {
    std::shared_ptr<void> memory;
    FlatParameters values;
  };

  /// Keeps a reference. There may be fewer writers than asked for: an adapter's format has one file.
  ShardedSavePlan(const Model& model, int64_t writers);

  bool writes() const { return own_file_ >= 0; }
  std::string own_name(const std::filesystem::path& file) const;

  /// All ranks call it. `held` is laid out like the model's weights.
  Hand collect(Backend& backend, Backend& host, const FlatParameters& held) const;

  /// Writes this rank's shard of `file`, and on the leader the index. Returns the shard's checksum.
  std::string save(Backend& host, const FlatParameters& hand, const std::filesystem::path& file) const;

 private:
  int64_t writer_of(int64_t file) const { return file * model_.mesh().shape.size() / files_; }
  /// Between them they hold it once.
  std::vector<Seat> holders_of(const Parameter& parameter, int64_t writer) const;

  const Model& model_;
  int64_t files_ = 1;
  int64_t own_file_ = -1;
  std::map<std::string, int64_t> file_of_;  ///< by parameter
  ParameterLayout own_;
};

}  // namespace octavo
