#include "model/arch/parameters.h"

#include "core/error.h"

namespace octavo {

Tensor FlatParameters::of(const Parameter& parameter) const {
  const Tensor& buffer = parameter.kind == Parameter::Kind::matrix ? matrices : vectors;
  if (!buffer) return {};
  return {buffer.at(0, parameter.offset), buffer.dtype, parameter.rows, parameter.cols, padded(parameter.cols)};
}

ParameterLayout::ParameterLayout(const ModelConfig& config) {
  using Kind = Parameter::Kind;
  const auto norm = [&](const std::string& name) {
    add(name + ".gain", Kind::gain, 1, config.width);
    if (config.norm == NormKind::layer) add(name + ".bias", Kind::bias, 1, config.width);
  };
  const auto linear = [&](const std::string& name, int64_t inputs, int64_t outputs, bool bias) {
    add(name + ".weight", Kind::matrix, outputs, inputs);
    if (bias) add(name + ".bias", Kind::bias, 1, outputs);
  };

  const Heads& heads = config.heads;
  add("embedding", Kind::matrix, config.vocabulary, config.width);
  if (config.learned_positions) add("positions", Kind::matrix, config.context, config.width);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string prefix = fmt::format("layers.{}.", layer);
    norm(prefix + "attention_norm");
    linear(prefix + "qkv", config.width, heads.query_cols() + 2 * heads.key_cols(), config.qkv_bias);
    if (config.normed_heads) {
      add(prefix + "query_norm.gain", Kind::gain, 1, heads.size);
      add(prefix + "key_norm.gain", Kind::gain, 1, heads.size);
    }
    linear(prefix + "out", heads.query_cols(), config.width, config.out_bias);
    norm(prefix + "mlp_norm");
    linear(prefix + "up", config.width, inputs_of(config.activation) * config.mlp_width, config.mlp_bias);
    linear(prefix + "down", config.mlp_width, config.width, config.mlp_bias);
  }
  norm("final_norm");
  if (!config.tied_embeddings) linear("head", config.width, config.vocabulary, false);
}

void ParameterLayout::add(std::string name, Parameter::Kind kind, int64_t rows, int64_t cols) {
  int64_t& size = kind == Parameter::Kind::matrix ? matrix_size_ : vector_size_;
  indices_[name] = parameters_.size();
  parameters_.push_back({std::move(name), kind, rows, cols, size});
  size += round_up(rows * padded(cols), Arena::kAlignment / size_of(DType::bf16));
}

const Parameter* ParameterLayout::find(const std::string& name) const {
  const auto found = indices_.find(name);
  return found == indices_.end() ? nullptr : &parameters_[found->second];
}

const Parameter& ParameterLayout::at(const std::string& name) const {
  const Parameter* parameter = find(name);
  if (parameter == nullptr) fail("the model has no parameter {}", name);
  return *parameter;
}

int64_t ParameterLayout::count() const {
  int64_t total = 0;
  for (const Parameter& parameter : parameters_) total += parameter.rows * parameter.cols;
  return total;
}

FlatParameters ParameterLayout::allocate(Arena& arena, DType matrix_dtype) const {
  return {arena.vector(matrix_dtype, matrix_size_), allocate_vectors(arena)};
}

Tensor ParameterLayout::allocate_vectors(Arena& arena) const {
  return vector_size_ > 0 ? arena.vector(DType::f32, vector_size_) : Tensor{};
}

}  // namespace octavo
