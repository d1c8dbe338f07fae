#include "model/arch/parameters.h"

#include <algorithm>

#include "core/error.h"
#include "model/arch/draft_head.h"
#include "model/arch/tensor_names.h"

namespace octavo {
namespace {

using Role = Parameter::Role;

/// Adds each module's parameters to a layout, under its family's names.
class Declarer {
 public:
  Declarer(const WeightNames& names, ParameterLayout& layout) : names_(names), layout_(layout) {}

  void table(std::string_view name, int64_t ids, int64_t size) {
    const ModuleSpec module{name, size, {ids}, false, SplitAxis::outputs};
    add(module, {.name = std::string(name), .role = Role::table, .rows = ids, .cols = size}, ".weight");
  }

  /// It is part of the embedding, and so is sharded and optimized as a table is.
  void state_projection(std::string_view name, int64_t size) {
    add({name, size, {size}}, {std::string(name) + ".weight", Role::table, size, size}, ".weight");
  }

  void module(const ModuleSpec& module, std::optional<size_t> layer = {}) {
    const std::string name = (layer ? layer_prefix(*layer) : "").append(module.name);
    const int64_t outputs = module.all_outputs() * module.copies;
    if (module.in_mixture == MixturePart::choice_bias || module.loose)
      return add(module, {name, Role::bias, 1, outputs, layer}, "");
    const Role linear = layer ? Role::linear : Role::head;
    add(module,
        module.is_linear() ? Parameter{name + ".weight", linear, outputs, module.inputs, layer}
                           : Parameter{name + ".gain", Role::gain, 1, outputs, layer},
        ".weight");
    if (module.bias) add(module, {name + ".bias", Role::bias, 1, outputs, layer}, ".bias");
  }

  /// In the family's order: by layer, by module, by fused part, and a weight before its bias.
  std::vector<StoredWeight> stored() {
    std::ranges::stable_sort(stored_, {}, &std::pair<Place, StoredWeight>::first);
    std::vector<StoredWeight> all;
    all.reserve(stored_.size());
    for (auto& [place, weight] : stored_) all.push_back(std::move(weight));
    return all;
  }

 private:
  using Place = std::tuple<std::optional<size_t>, ptrdiff_t, int64_t>;

  void add(const ModuleSpec& module, Parameter parameter, std::string_view suffix) {
    const auto entry = std::ranges::find(names_.modules, module.name, &WeightNames::Module::name);
    if (entry == names_.modules.end()) fail("the model's family has no name for its {}", module.name);
    const std::string prefix = parameter.layer ? fmt::format("{}{}.", names_.layer_prefix, *parameter.layer) : "";
    parameter.in_mixture = module.in_mixture;
    parameter.stays_plain = module.stays_plain;
    parameter.loose = module.loose;
    if (module.loose) parameter.initial_mean = module.loose->initial_mean;
    const std::vector<int64_t>& outputs = module.stored_outputs.empty() ? module.outputs : module.stored_outputs;
    if (module.in_mixture == MixturePart::experts) parameter.experts = module.copies;
    const bool is_by_expert = entry->stored.front().find("{}") != std::string_view::npos;
    const bool has_parts = entry->stored.size() > 1 || is_by_expert;
    int64_t first = 0;
    for (int64_t expert = 0; expert < (is_by_expert ? module.copies : 1); ++expert) {
      for (size_t part = 0; part < entry->stored.size(); ++part) {
        const std::string stored = fmt::format(fmt::runtime(entry->stored[part]), expert);
        parameter.parts.push_back(
            {fmt::format("{}{}{}", prefix, stored, suffix), parameter.name, first, has_parts ? outputs.at(part) : 0,
             names_.transposed && parameter.role == Role::linear, is_by_expert ? 0 : parameter.experts});
        stored_.emplace_back(Place{parameter.layer, entry - names_.modules.begin(), first}, parameter.parts.back());
        first += outputs[part];
      }
    }
    parameter.module = module.name;
    if (parameter.role == Role::gain && !module.zero_centred) parameter.initial_mean = 1;
    if (parameter.is_matrix()) {
      parameter.split = module.split;
      for (int64_t copy = 0; copy < module.copies; ++copy)
        parameter.fused.insert(parameter.fused.end(), module.outputs.begin(), module.outputs.end());
    }
    layout_.add(std::move(parameter));
  }

  const WeightNames& names_;
  ParameterLayout& layout_;
  std::vector<std::pair<Place, StoredWeight>> stored_;
};

}  // namespace

Tensor FlatParameters::of(const Parameter& parameter) const {
  const Tensor& buffer = parameter.is_matrix() ? matrices : vectors;
  if (!buffer || leaves_out(parameter)) return {};
  const int64_t offset = parameter.offset - (parameter.role == Role::head ? gap.value_or(0) : 0);
  return {buffer.at(0, offset), buffer.dtype, parameter.rows, parameter.cols, padded(parameter.cols)};
}

ParameterLayout::ParameterLayout(const ModelConfig& config) {
  Declarer declare(family_of(config).names, *this);
  declare.table("embedding", config.vocabulary, config.hidden_size);
  if (config.learned_positions) declare.table("positions", config.context, config.hidden_size);
  for (size_t index = 0; config.is_draft_head() && index <= config.read_layers.size(); ++index) {
    declare.module(config.final_norm.module(kStateReaders.at(index).norm, config.hidden_size));
    declare.state_projection(kStateReaders.at(index).linear, config.hidden_size);
  }
  for (size_t layer = 0; layer < config.layers.size(); ++layer) {
    for (const ModuleSpec& module : config.layers[layer].modules(config.hidden_size)) declare.module(module, layer);
  }
  declare.module(config.final_norm.module("final_norm", config.hidden_size));
  if (!config.tied_embeddings)
    declare.module({"head", config.hidden_size, {config.vocabulary}, false, SplitAxis::outputs});
  stored_ = declare.stored();
}

void ParameterLayout::add(Parameter parameter) {
  int64_t& size = parameter.is_matrix() ? matrix_size_ : vector_size_;
  parameter.offset = size;
  size += round_up(parameter.rows * padded(parameter.cols), Arena::kAlignment / size_of(DType::bf16));
  if (parameter.role == Role::table) first_linear_ = size;
  if (parameter.role == Role::linear) linear_size_ = size - first_linear_;
  indices_[parameter.name] = parameters_.size();
  parameters_.push_back(std::move(parameter));
}

const Parameter& ParameterLayout::at(const std::string& name) const {
  if (!has(name)) fail("the model has no parameter {}", name);
  return parameters_[indices_.at(name)];
}

int64_t ParameterLayout::count() const {
  int64_t total = 0;
  for (const Parameter& parameter : parameters_) total += parameter.rows * parameter.cols;
  return total;
}

FlatParameters ParameterLayout::allocate(Arena& arena, DType matrix_dtype, bool has_gap) const {
  const std::optional<int64_t> gap = has_gap ? std::optional(linear_size_) : std::nullopt;
  return {arena.vector(matrix_dtype, matrix_size_ - gap.value_or(0)), allocate_vectors(arena), gap};
}

Tensor ParameterLayout::allocate_vectors(Arena& arena) const {
  return vector_size_ > 0 ? arena.vector(DType::f32, vector_size_) : Tensor{};
}

}  // namespace octavo
