#include "model/placement.h"

#include <fmt/format.h>

#include "model/arch/family.h"

namespace octavo {
namespace {

bool is_in_a_layer(const Parameter& parameter) { return parameter.name.starts_with("layers."); }

bool is_base_matrix(const Parameter& parameter) {
  return parameter.kind == Parameter::Kind::matrix &&
         (!is_in_a_layer(parameter) || parameter.name.ends_with(".weight"));
}

}  // namespace

std::string Placement::why_not_split(const ModelConfig& config, int64_t ranks) {
  if (config.heads.queries % ranks != 0) return fmt::format("its {} heads", config.heads.queries);
  if (config.heads.keys % ranks != 0) return fmt::format("its {} key heads", config.heads.keys);
  if (config.mlp_width % ranks != 0) return fmt::format("its MLP of {}", config.mlp_width);
  for (const int64_t ids : {config.vocabulary, config.learned_positions ? config.context : config.vocabulary}) {
    if (ceil_div(ids, ranks) * (ranks - 1) >= ids) return fmt::format("its table of only {} ids", ids);
  }
  return {};
}

Placement::Placement(const ModelConfig& config, const MeshShape& shape, bool frozen)
    : config_(config), shape_(shape), frozen_(frozen) {
  check(config, shape);
}

void Placement::check(const ModelConfig& config, const MeshShape& shape) {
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

Heads Placement::heads() const {
  return {config_.heads.queries / shape_.tensor, config_.heads.keys / shape_.tensor, config_.heads.size};
}

bool Placement::splits_inputs(const Parameter& matrix) const {
  return shape_.tensor > 1 && (matrix.name.ends_with(".out.weight") || matrix.name.ends_with(".down.weight"));
}

bool Placement::splits_outputs(const Parameter& matrix) const {
  return shape_.tensor > 1 && is_base_matrix(matrix) && !splits_inputs(matrix);
}

bool Placement::is_sharded(const Parameter& parameter) const {
  return is_base_matrix(parameter) &&
         (frozen_ ? shape_.shards(Zero::weights) && is_in_a_layer(parameter) : shape_.shards(Zero::optimizer));
}

std::vector<std::pair<int64_t, int64_t>> Placement::outputs_of(const Parameter& matrix, int64_t tensor_rank) const {
  if (!splits_outputs(matrix)) return {{0, matrix.rows}};
  const Heads& heads = config_.heads;
  std::vector<int64_t> fused{matrix.rows};
  if (matrix.name.ends_with(".qkv.weight")) fused = {heads.query_cols(), heads.key_cols(), heads.key_cols()};
  if (matrix.name.ends_with(".up.weight")) fused.assign(inputs_of(config_.activation), config_.mlp_width);
  std::vector<std::pair<int64_t, int64_t>> ranges;
  int64_t start = 0;
  for (const int64_t size : fused) {
    const int64_t share = ceil_div(size, shape_.tensor);
    ranges.emplace_back(start + tensor_rank * share, std::min(share, size - tensor_rank * share));
    start += size;
  }
  return ranges;
}

Parameter Placement::split(Parameter whole, int64_t tensor_rank) const {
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
    const Parameter own = split(parameter, tensor_rank);
    layout.add(own.name, own.kind, is_sharded(own) ? ceil_div(own.rows, shape_.data) : own.rows, own.cols);
  }
  return layout;
}

std::vector<Window> Placement::windows(const Parameter& whole, Seat seat) const {
  Parameter part = split(whole, seat.tensor);
  const int64_t held_rows = is_sharded(whole) ? ceil_div(part.rows, shape_.data) : part.rows;
  int64_t start = is_sharded(whole) ? -seat.data * held_rows : 0;  // of the next range, among the held rows
  std::vector<Window> found;
  for (const auto& [first, count] : outputs_of(whole, seat.tensor)) {
    const int64_t held_row = std::max<int64_t>(start, 0);
    part.first_row = first + held_row - start;
    part.rows = std::min(start + count, held_rows) - held_row;
    if (part.rows > 0) found.push_back({part, held_row});
    start += count;
  }
  return found;
}

}  // namespace octavo
