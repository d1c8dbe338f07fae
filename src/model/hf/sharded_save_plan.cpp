#include "model/hf/sharded_save_plan.h"

#include "model/hf/weight_files.h"
#include "model/hf/weight_index.h"

namespace octavo {

ShardedSavePlan::ShardedSavePlan(const Model& model, int64_t writers) : model_(model) {
  std::vector<Parameter> matrices = model.trained_layout().all();
  std::erase_if(matrices, [](const Parameter& parameter) { return !parameter.is_matrix(); });
  std::ranges::stable_sort(matrices, std::greater(), [](const Parameter& matrix) { return matrix.rows * matrix.cols; });
  if (!model.lora())
    files_ = std::clamp<int64_t>(writers, 1, std::min(model.mesh().shape.size(), std::ssize(matrices)));
  std::vector<int64_t> sizes(files_);
  for (const Parameter& matrix : matrices) {
    const auto smallest = std::ranges::min_element(sizes);
    *smallest += matrix.rows * matrix.cols;
    file_of_[matrix.name] = smallest - sizes.begin();
  }
  for (const Parameter& parameter : model.trained_layout().all()) {
    const int64_t file = file_of_[parameter.name];  // the first for a vector
    if (writer_of(file) != model.mesh().all.rank()) continue;
    own_file_ = file;
    own_.add(parameter);
  }
}

std::string ShardedSavePlan::own_name(const std::filesystem::path& file) const {
  return shard_name(file, own_file_, files_);
}

std::vector<Seat> ShardedSavePlan::holders_of(const Parameter& parameter, int64_t writer) const {
  const Placement& placement = model_.placement();
  const Seat nearest = placement.shape().seat_of(writer);
  std::vector<Seat> seats;
  for (int64_t rank = 0; rank < placement.shape().size(); ++rank) {
    const Seat seat = placement.shape().seat_of(rank);
    if (placement.holds_with(parameter, nearest, seat)) seats.push_back(seat);
  }
  return seats;
}

ShardedSavePlan::Hand ShardedSavePlan::collect(Backend& backend, Backend& host, const FlatParameters& held) const {
  Arena dry;
  own_.allocate(dry, held.matrices.dtype, held.gap.has_value());
  Hand hand{host.allocate(dry.peak())};
  Arena arena(hand.memory.get(), dry.peak());
  hand.values = own_.allocate(arena, held.matrices.dtype, held.gap.has_value());

  const Ranks& ranks = model_.mesh().all.ranks();
  std::vector<std::byte> bytes;
  for (const Parameter& whole : model_.trained_layout().all()) {
    if (held.leaves_out(whole)) continue;
    const int64_t writer = writer_of(file_of_.at(whole.name));
    const Tensor stored = held.of(model_.held_layout().at(whole.name));
    for (const Seat seat : holders_of(whole, writer)) {
      const int64_t holder = model_.mesh().shape.rank_at(seat);
      if (holder != ranks.rank() && writer != ranks.rank()) continue;
      for (const Window& window : model_.placement().windows(whole, seat)) {
        bytes.resize(window.part.rows * window.part.cols * size_of(stored.dtype));
        const Tensor packed = Tensor::dense(bytes.data(), stored.dtype, window.part.rows, window.part.cols);
        if (holder == ranks.rank()) {
          backend.copy(window.in_held(stored), packed);
          backend.synchronize();
        } else {
          ranks.receive(bytes, holder);
        }
        writer == ranks.rank() ? host.copy(packed, window.in_whole(hand.values.of(own_.at(whole.name))))
                               : ranks.send(bytes, writer);
      }
    }
  }
  return hand;
}

std::string ShardedSavePlan::save(Backend& host, const FlatParameters& hand, const std::filesystem::path& file) const {
  if (own_file_ == 0 && files_ > 1) {
    std::map<std::string, std::string> shards;
    for (const StoredWeight& weight : trained_tensors(model_, hand))
      shards[weight.name] = shard_name(file, file_of_.at(weight.parameter), files_);
    int64_t bytes = 0;
    for (const Parameter& whole : model_.trained_layout().all()) {
      if (hand.leaves_out(whole)) continue;
      bytes += whole.rows * whole.cols * size_of(whole.is_matrix() ? hand.matrices.dtype : DType::f32);
    }
    write_shard_index(file, shards, bytes);
  }
  return save_parameters(host, model_, hand, file.parent_path() / own_name(file), &own_);
}

}  // namespace octavo
