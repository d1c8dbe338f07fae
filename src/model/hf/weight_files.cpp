#include "model/hf/weight_files.h"

#include <algorithm>
#include <cstring>

#include "core/convert.h"
#include "core/error.h"
#include "model/hf/weight_index.h"
#include "ops/transfer.h"

namespace octavo {
namespace {

std::vector<int64_t> stored_shape(const StoredWeight& weight, const Parameter& parameter) {
  if (parameter.loose) return parameter.loose->stored_shape;
  if (!parameter.is_matrix()) return {weight.count > 0 ? weight.count : parameter.cols};
  if (weight.stacked > 0) return {weight.stacked, parameter.rows / weight.stacked, parameter.cols};
  if (weight.interleaved > 0) return {parameter.rows / weight.interleaved, parameter.cols * weight.interleaved};
  const int64_t outputs = weight.count > 0 ? weight.count : parameter.rows;
  return weight.transposed ? std::vector{parameter.cols, outputs} : std::vector{outputs, parameter.cols};
}

/// The part of a parameter's view that a stored tensor fills.
Tensor part_of(const Tensor& view, const StoredWeight& weight, const Parameter& parameter) {
  if (weight.count == 0) return view;
  const bool is_matrix = parameter.is_matrix();
  return is_matrix ? view.slice_rows(weight.first, weight.count) : view.slice_cols(weight.first, weight.count);
}

std::vector<float> transpose(std::span<const float> values, int64_t cols) {
  const int64_t rows = std::ssize(values) / cols;
  std::vector<float> out(values.size());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) out[col * rows + row] = values[row * cols + col];
  }
  return out;
}

/// A stored tensor's place on the device.
struct Place {
  Tensor view;
  TensorInfo stored;
  int64_t turned_cols;  ///< if not 0, it is stored as the transpose of its values in rows of this length
};

std::vector<Place> places_of(const Model& model, const ParameterLayout& layout, const FlatParameters& values) {
  std::vector<Place> places;
  for (const StoredWeight& weight : trained_tensors(model, values)) {
    if (!layout.has(weight.parameter)) continue;
    const Parameter& parameter = layout.at(weight.parameter);
    const Tensor view = part_of(values.of(parameter), weight, parameter);
    const int64_t turned_cols = weight.interleaved > 0 ? view.size() / weight.interleaved
                                : weight.transposed    ? view.cols
                                                       : 0;
    places.push_back({view, {weight.name, view.dtype, stored_shape(weight, parameter)}, turned_cols});
  }
  return places;
}

void write_tensor(Backend& backend, const Place& place, SafetensorsWriter& writer) {
  std::vector<std::byte> bytes;
  if (place.turned_cols > 0) {
    bytes.resize(place.stored.bytes());
    store_floats(transpose(read_floats(backend, place.view), place.turned_cols), place.view.dtype, bytes.data());
    writer.write(bytes);
    return;
  }
  for_each_piece(place.view.rows, place.view.cols, [&](int64_t first, int64_t rows) {
    const Tensor piece = place.view.slice_rows(first, rows);
    bytes.resize(rows * piece.row_bytes());
    backend.copy(piece, Tensor::dense(bytes.data(), piece.dtype, rows, piece.cols));
    backend.synchronize();
    writer.write(bytes);
  });
}

/// Copies what `to`, which is the view of `window`, has of a stored tensor. Other rows of plain files are never read.
void read_tensor(Backend& backend, const StoredMatrix& matrix, const StoredWeight& weight, const Parameter& window,
                 const Tensor& to) {
  if (weight.interleaved > 0) {  // an adapter's, which no rank splits
    std::vector<float> all;
    matrix.read_values(
        [&](int64_t /*first*/, std::span<float> some) { all.insert(all.end(), some.begin(), some.end()); });
    return write_floats(backend, transpose(all, weight.interleaved), to);
  }
  const bool is_matrix = window.is_matrix();
  // Copies the common part of the window and a piece of the tensor that starts at this row and column.
  const auto copy_overlap = [&](const Tensor& piece, int64_t row, int64_t col) {
    row += (is_matrix ? weight.first : 0) - window.first_row;
    col += (is_matrix ? 0 : weight.first) - window.first_col;
    const int64_t top = std::max<int64_t>(row, 0);
    const int64_t left = std::max<int64_t>(col, 0);
    const int64_t rows = std::min(row + piece.rows, to.rows) - top;
    const int64_t cols = std::min(col + piece.cols, to.cols) - left;
    if (rows <= 0 || cols <= 0) return;
    backend.copy(piece.slice_rows(top - row, rows).slice_cols(left - col, cols),
                 to.slice_rows(top, rows).slice_cols(left, cols));
    backend.synchronize();
  };
  const int64_t outputs = weight.transposed ? matrix.cols() : matrix.rows();
  if (is_matrix && (weight.first >= window.first_row + to.rows || weight.first + outputs <= window.first_row)) return;
  if (matrix.holds(to.dtype) && !weight.transposed) {
    matrix.read_bytes([&](int64_t first, std::span<const std::byte> bytes) {
      const int64_t rows = std::ssize(bytes) / matrix.cols() / size_of(to.dtype);
      copy_overlap(Tensor::dense(const_cast<std::byte*>(bytes.data()), to.dtype, rows, matrix.cols()), first, 0);
    });
    return;
  }
  std::vector<std::byte> bytes;
  matrix.read_values([&](int64_t first, std::span<float> values) {
    const int64_t rows = std::ssize(values) / matrix.cols();
    bytes.resize(values.size() * size_of(to.dtype));
    if (weight.transposed) {
      store_floats(transpose(values, matrix.cols()), to.dtype, bytes.data());
      return copy_overlap(Tensor::dense(bytes.data(), to.dtype, matrix.cols(), rows), 0, first);
    }
    store_floats(values, to.dtype, bytes.data());
    copy_overlap(Tensor::dense(bytes.data(), to.dtype, rows, matrix.cols()), first, 0);
  });
}

StoredMatrix take_matrix(TensorFiles& files, const WeightSource& source, const TensorInfo& wanted,
                         std::string_view optional_prefix) {
  std::optional<FileTensor> tensor = files.take(wanted.name);
  if (!tensor && wanted.name.starts_with(optional_prefix))
    tensor = files.take(wanted.name.substr(optional_prefix.size()));
  if (!tensor) {
    reject("{} lacks the tensor {}; use the config that belongs to these weights, or copy them again",
           (source.files.size() == 1 ? source.files[0] : source.files[0].parent_path()).string(), wanted.name);
  }
  const bool scaled = tensor->dtype == DType::e4m3 && wanted.shape.size() == 2;
  if (!scaled && !tensor->is_plain()) {
    tensor->refuse(
        fmt::format("is {}, and Octavo reads F32, BF16, F16 and matrices in F8_E4M3; use the unquantized model",
                    tensor->dtype_name));
  }
  if (tensor->shape != wanted.shape) {
    tensor->refuse(fmt::format("is {}, but config.json makes it {}; use the config that belongs to these weights",
                               describe_shape(tensor->shape), describe_shape(wanted.shape)));
  }
  if (!scaled) return {*tensor};
  if (!source.quantization) {
    tensor->refuse(
        "is FP8, but the model has no quantization_config or hf_quant_config.json to say how it is scaled; use the "
        "config that belongs to these weights");
  }
  return {*tensor, take_scales(*source.quantization, *tensor, files)};
}

std::vector<float> floats_of(std::span<const std::byte> bytes, DType dtype) {
  std::vector<float> values(bytes.size() / size_of(dtype));
  load_floats(bytes.data(), dtype, values);
  return values;
}

bool is_copy(const FileTensor& copy, const FileTensor& original) {
  if (copy.shape != original.shape || !copy.is_plain() || !original.is_plain()) return false;
  const StoredMatrix matrix{copy};
  const size_t row_bytes = original.bytes.size() / matrix.rows();
  bool same = true;
  matrix.read_bytes([&](int64_t first, std::span<const std::byte> piece) {
    const size_t rows = piece.size() / (copy.bytes.size() / matrix.rows());
    const std::span<const std::byte> other = original.bytes.subspan(first * row_bytes, rows * row_bytes);
    same = same && (copy.dtype == original.dtype
                        ? std::memcmp(piece.data(), other.data(), piece.size()) == 0
                        : floats_of(piece, copy.dtype.value()) == floats_of(other, original.dtype.value()));
  });
  return same;
}

/// Some files hold a tied embedding a second time, as the head.
void take_tied_head(TensorFiles& files, const FileTensor& embedding) {
  const std::optional<FileTensor> head = files.take("lm_head.weight");
  if (!head || is_copy(*head, embedding)) return;
  head->refuse(fmt::format("differs from {}, to which config.json ties it; set tie_word_embeddings to false there",
                           embedding.name));
}

/// Buffers that old files carry, and the scaling state of layers that were trained in FP8 under PyTorch.
bool is_ignorable(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") || name.ends_with("rotary_emb.inv_freq") ||
         name.ends_with("._extra_state");
}

void refuse_unused(const TensorFiles& files, const std::optional<Quantization>& quantization,
                   std::string_view left_out_prefix = {}) {
  for (const auto& [name, tensor] : files.left()) {
    if (!left_out_prefix.empty() && name.starts_with(left_out_prefix)) continue;
    if (is_ignorable(name) || (quantization && is_cache_scale(*quantization, name))) continue;
    const bool is_scale = name.ends_with("_scale") || name.ends_with("_scale_inv");
    tensor.refuse(fmt::format("{}; use the config that belongs to these weights",
                              is_scale ? "is a scale that nothing uses" : "has no place in the model of config.json"));
  }
}

}  // namespace

WeightFiles::WeightFiles(const ModelConfig& config, const WeightSource& source) : tensors_(source.files) {
  const std::string_view optional_prefix = family_of(config).names.optional_prefix;
  const ParameterLayout layout(config);
  for (const Adapter& adapter : source.adapters) adapters_.emplace_back(adapter, optional_prefix);
  for (const StoredWeight& weight : layout.stored()) {
    const Parameter& parameter = layout.at(weight.parameter);
    const TensorInfo wanted{.name = weight.name, .shape = stored_shape(weight, parameter)};
    StoredMatrix matrix = take_matrix(tensors_, source, wanted, optional_prefix);
    matrix.is_vector = !parameter.is_matrix();
    if (config.tied_embeddings && parameter.name == "embedding") take_tied_head(tensors_, matrix.tensor);
    const bool in_block = parameter.role == Parameter::Role::linear;
    for (AdapterFile& adapter : adapters_) {
      if (!in_block && parameter.role != Parameter::Role::head) break;
      std::optional<LowRankChange> change = adapter.take(weight, parameter);
      if (change) matrix.changes.push_back(std::move(*change));
    }
    entries_.push_back({weight, std::move(matrix), in_block && parameter.takes_fp8(),
                        parameter.in_mixture == MixturePart::choice_bias || parameter.loose});
  }
  const WeightNames& names = family_of(config).names;
  refuse_unused(tensors_, source.quantization,
                names.has_prediction_layer ? fmt::format("{}{}.", names.layer_prefix, config.layers.size()) : "");
  for (const AdapterFile& adapter : adapters_) adapter.finish();
}

void WeightFiles::load(Backend& backend, const Parameter& parameter, const Tensor& to) const {
  if (to.rows != parameter.rows || to.cols != parameter.cols || (to.dtype != DType::bf16 && to.dtype != DType::f32)) {
    fail("cannot load {} into {}", parameter.name, to.describe());
  }
  bool found = false;
  for (const Entry& entry : entries_) {
    if (entry.weight.parameter != parameter.name) continue;
    read_tensor(backend, entry.matrix, entry.weight, parameter, to);
    found = true;
  }
  if (!found) fail("the model's files have no parameter {}", parameter.name);
}

bool WeightFiles::has_fp32_matrices() const {
  return std::ranges::any_of(
      entries_, [](const Entry& entry) { return entry.in_block && entry.matrix.tensor.dtype == DType::f32; });
}

std::string WeightFiles::fingerprint() const {
  Checksum checksum;
  const auto add_ends = [&](std::span<const std::byte> bytes) {
    const size_t count = std::min<size_t>(bytes.size(), 4096);
    checksum.add(bytes.first(count));
    checksum.add(bytes.last(count));
  };
  for (const Entry& entry : entries_) {
    add_ends(entry.matrix.tensor.bytes);
    for (const LowRankChange& change : entry.matrix.changes) add_ends(change.b.bytes);
  }
  return checksum.hex();
}

std::vector<StoredWeight> trained_tensors(const Model& model, const FlatParameters& values) {
  std::vector<StoredWeight> all = model.lora() ? model.lora()->stored() : model.layout().stored();
  std::erase_if(all,
                [&](const StoredWeight& one) { return values.leaves_out(model.trained_layout().at(one.parameter)); });
  return all;
}

std::string save_parameters(Backend& backend, const Model& model, const FlatParameters& values,
                            const std::filesystem::path& file, const ParameterLayout* share) {
  std::vector<Place> places = places_of(model, share != nullptr ? *share : model.trained_layout(), values);
  std::vector<TensorInfo> tensors;
  // Wide types first, so that every tensor lies aligned.
  std::stable_partition(places.begin(), places.end(),
                        [](const Place& place) { return place.view.dtype == DType::f32; });
  tensors.reserve(places.size());
  for (const Place& place : places) tensors.push_back(place.stored);
  SafetensorsWriter writer(file, tensors);
  for (const Place& place : places) write_tensor(backend, place, writer);
  return writer.finish();
}

void load_parameters(Backend& backend, const Model& model, const FlatParameters& values,
                     const std::filesystem::path& file) {
  load_mean_parameters(backend, model, values, {&file, 1});
}

void load_mean_parameters(Backend& backend, const Model& model, const FlatParameters& values,
                          std::span<const std::filesystem::path> files) {
  std::vector<std::pair<WeightSource, TensorFiles>> opened;
  for (const std::filesystem::path& file : files) {
    const WeightSource source{file_or_shards(file)};
    opened.emplace_back(source, TensorFiles(source.files));
  }
  for (const StoredWeight& weight : trained_tensors(model, values)) {
    const Parameter& whole = model.trained_layout().at(weight.parameter);
    const auto take = [&](auto& one) {
      return take_matrix(one.second, one.first, {.name = weight.name, .shape = stored_shape(weight, whole)}, "");
    };
    StoredMatrix matrix = take(opened.front());
    matrix.is_vector = !whole.is_matrix();
    for (auto& other : std::span(opened).subspan(1)) matrix.averaged_with.push_back(take(other).tensor);
    const Tensor held = values.of(model.held_layout().at(whole.name));
    for (const Window& window : model.placement().windows(whole, model.mesh().seat()))
      read_tensor(backend, matrix, weight, window.part, window.in_held(held));
  }
  for (const auto& [source, tensors] : opened) refuse_unused(tensors, {});
}

}  // namespace octavo
