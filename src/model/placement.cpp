#include "model/placement.h"

#include <fmt/format.h>

namespace octavo {
namespace {

/// "--expert-parallel 1 or 2"
std::string expert_layouts(const ModelConfig& config, int64_t all_ranks) {
  std::vector<int64_t> sizes;
  for (int64_t ranks = 1; ranks <= all_ranks; ++ranks) {
    if (all_ranks % ranks == 0 && Placement::divides_experts(config, ranks)) sizes.push_back(ranks);
  }
  return fmt::format("--expert-parallel {}", fmt::join(sizes, " or "));
}

void check_experts(const ModelConfig& config, const MeshShape& shape) {
  const MixtureSpec* mixture = config.mixture();
  if (mixture == nullptr && shape.experts > 1)
    reject("--expert-parallel needs a mixture of experts, and this model is dense; leave it out");
  if (mixture != nullptr && shape.tensor > 1) {
    reject(
        "--tensor-parallel cannot split a mixture of experts; leave it out. To train on {} ranks, use {}, with any "
        "--zero",
        shape.size(), expert_layouts(config, shape.size()));
  }
  if (mixture != nullptr && !Placement::divides_experts(config, shape.experts)) {
    reject("--expert-parallel {} does not divide this model's {} experts; on {} ranks use {}", shape.experts,
           mixture->router.experts, shape.size(), expert_layouts(config, shape.size()));
  }
}

}  // namespace

bool Placement::divides_experts(const ModelConfig& config, int64_t ranks) {
  return (config.mixture() != nullptr ? config.mixture()->router.experts : 1) % ranks == 0;
}

std::string Placement::why_not_split(const ModelConfig& config, int64_t ranks) {
  for (const LayerSpec& layer : config.layers) {
    if (std::string obstacle = layer.why_not_split(ranks); !obstacle.empty()) return obstacle;
  }
  for (const int64_t ids : {config.vocabulary, config.learned_positions ? config.context : config.vocabulary}) {
    if (ceil_div(ids, ranks) * (ranks - 1) >= ids) return fmt::format("its table of only {} ids", ids);
  }
  return {};
}

Placement::Placement(const ModelConfig& config, const MeshShape& shape, bool frozen) : shape_(shape), frozen_(frozen) {
  check(config, shape);
}

void Placement::check(const ModelConfig& config, const MeshShape& shape) {
  check_experts(config, shape);
  const std::string obstacle = why_not_split(config, shape.tensor);
  if (obstacle.empty()) return;
  std::vector<std::string> layouts;
  for (int64_t ranks = 1; ranks <= std::min(shape.size(), kMostHeads); ++ranks) {
    if (shape.size() % ranks != 0 || !why_not_split(config, ranks).empty()) continue;
    layouts.push_back(
        fmt::format("--tensor-parallel {} ({})", ranks, MeshShape{shape.size() / ranks, ranks}.describe()));
  }
  reject("--tensor-parallel {} does not divide this model, because of {}; on {} ranks use {}", shape.tensor, obstacle,
         shape.size(), fmt::join(layouts, " or "));
}

bool Placement::is_sharded(const Parameter& parameter) const {
  if (!parameter.is_matrix() || parameter.role == Parameter::Role::adapter) return false;
  const MeshShape among = splits_experts(parameter) ? shape_.of_experts() : shape_;
  return frozen_ ? among.shards(Zero::weights) && parameter.layer : among.shards(Zero::optimizer);
}

bool Placement::holds_with(const Parameter& parameter, Seat seat, Seat other) const {
  const int64_t sharers = sharers_of(parameter);
  return (splits_inputs(parameter) || splits_outputs(parameter) || other.tensor == seat.tensor) &&
         (is_sharded(parameter) || other.data / sharers == seat.data / sharers);
}

int64_t Placement::held_rows_of(const Parameter& own) const {
  return is_sharded(own) ? ceil_div(own.rows, shape_.data / sharers_of(own)) : own.rows;
}

std::vector<std::pair<int64_t, int64_t>> Placement::outputs_of(const Parameter& matrix, int64_t tensor_rank) const {
  if (!splits_outputs(matrix)) return {{0, matrix.rows}};
  std::vector<std::pair<int64_t, int64_t>> ranges;
  int64_t start = 0;
  for (const int64_t size : matrix.fused) {
    const int64_t share = ceil_div(size, shape_.tensor);
    ranges.emplace_back(start + tensor_rank * share, std::min(share, size - tensor_rank * share));
    start += size;
  }
  return ranges;
}

Parameter Placement::split(Parameter whole, int64_t tensor_rank) const {
  if (splits_experts(whole)) {  // every share is laid out like the first
    whole.rows /= shape_.experts;
    whole.experts /= shape_.experts;
    whole.fused.resize(whole.fused.size() / shape_.experts);
    std::erase_if(whole.parts, [&](const StoredWeight& part) { return part.first >= whole.rows; });
    return whole;
  }
  int64_t rows = 0;
  for (const auto& [first, count] : outputs_of(whole, tensor_rank)) rows += count;
  whole.rows = rows;
  if (splits_inputs(whole)) {
    whole.cols /= shape_.tensor;
    whole.first_col = tensor_rank * whole.cols;
  }
  return whole;
}

ParameterLayout Placement::held(const ParameterLayout& whole, int64_t tensor_rank) const {
  ParameterLayout layout;
  for (const Parameter& parameter : whole.all()) {
    Parameter own = split(parameter, tensor_rank);
    own.rows = held_rows_of(own);
    own.first_col = 0;
    layout.add(std::move(own));
  }
  return layout;
}

std::vector<Window> Placement::windows(const Parameter& whole, Seat seat) const {
  Parameter part = split(whole, seat.tensor);
  const int64_t held_rows = held_rows_of(part);
  const int64_t sharers = sharers_of(whole);
  std::vector<std::pair<int64_t, int64_t>> ranges = outputs_of(whole, seat.tensor);
  if (sharers > 1) ranges = {{seat.data % sharers * part.rows, part.rows}};
  int64_t start = is_sharded(whole) ? -(seat.data / sharers) * held_rows : 0;  // of the next range, among the held rows
  std::vector<Window> found;
  for (const auto& [first, count] : ranges) {
    const int64_t held_row = std::max<int64_t>(start, 0);
    part.first_row = first + held_row - start;
    part.rows = std::min(start + count, held_rows) - held_row;
    if (part.rows > 0) found.push_back({part, held_row});
    start += count;
  }
  return found;
}

}  // namespace octavo
