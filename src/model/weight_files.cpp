#include "model/weight_files.h"

#include <algorithm>

#include "core/convert.h"
#include "core/error.h"
#include "io/safetensors.h"
#include "model/family.h"
#include "ops/transfer.h"

namespace octavo {
namespace {

/// Large tensors move in pieces of this many elements, so that host memory stays small.
constexpr int64_t kPieceSize = int64_t{16} << 20;

/// A stored tensor's place on the device.
struct Place {
  Tensor view;
  TensorInfo stored;
  bool transposed;
};

Place place_of(const StoredWeight& weight, const Model& model, const FlatParameters& values) {
  const Parameter& parameter = model.layout().at(weight.parameter);
  Tensor view = values.of(parameter);
  if (parameter.kind != Parameter::Kind::matrix) {
    if (weight.count > 0) view = view.slice_cols(weight.first, weight.count);
    return {view, {weight.name, view.dtype, {view.cols}}, false};
  }
  if (weight.count > 0) view = view.slice_rows(weight.first, weight.count);
  std::vector<int64_t> shape{view.rows, view.cols};
  if (weight.transposed) std::swap(shape[0], shape[1]);
  return {view, {weight.name, view.dtype, shape}, weight.transposed};
}

template <class Visit>
void for_each_piece(const Tensor& view, Visit visit) {
  const int64_t rows = std::max<int64_t>(kPieceSize / view.cols, 1);
  for (int64_t first = 0; first < view.rows; first += rows) {
    visit(view.slice_rows(first, std::min(rows, view.rows - first)), first * view.cols);
  }
}

std::vector<float> transpose(const std::vector<float>& values, int64_t cols) {
  const int64_t rows = std::ssize(values) / cols;
  std::vector<float> out(values.size());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) out[col * rows + row] = values[row * cols + col];
  }
  return out;
}

void write_tensor(Backend& backend, const Place& place, SafetensorsWriter& writer) {
  std::vector<std::byte> bytes;
  if (place.transposed) {
    bytes.resize(place.stored.bytes());
    store_floats(transpose(read_floats(backend, place.view), place.view.cols), place.view.dtype, bytes.data());
    writer.write(bytes);
    return;
  }
  for_each_piece(place.view, [&](const Tensor& piece, int64_t /*offset*/) {
    bytes.resize(piece.rows * piece.row_bytes());
    backend.copy(piece, Tensor::dense(bytes.data(), piece.dtype, piece.rows, piece.cols));
    backend.synchronize();
    writer.write(bytes);
  });
}

void read_tensor(Backend& backend, std::span<const std::byte> bytes, DType dtype, const Place& place) {
  std::vector<float> values;
  if (place.transposed) {
    values.resize(place.view.size());
    load_floats(bytes.data(), dtype, values);
    write_floats(backend, transpose(values, place.view.rows), place.view);
    return;
  }
  for_each_piece(place.view, [&](const Tensor& piece, int64_t offset) {
    values.resize(piece.size());
    load_floats(bytes.data() + offset * size_of(dtype), dtype, values);
    write_floats(backend, values, piece);
  });
}

std::string describe(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

struct Found {
  const StoredTensor* tensor;
  std::string file;
};

void read_checked(Backend& backend, const Found& found, const Place& place) {
  const StoredTensor& tensor = *found.tensor;
  const DType dtype = tensor.dtype.value_or(DType::i32);
  if (dtype != DType::f32 && dtype != DType::bf16 && dtype != DType::f16) {
    reject("{}: {} is {}, and Octavo reads F32, BF16 and F16; use the unquantized model", found.file, place.stored.name,
           tensor.dtype_name);
  }
  if (tensor.shape != place.stored.shape) {
    reject("{}: {} is {}, but config.json makes it {}; use the config that belongs to these weights", found.file,
           place.stored.name, describe(tensor.shape), describe(place.stored.shape));
  }
  read_tensor(backend, tensor.bytes, dtype, place);
}

/// Buffers that old files carry, and the second copy of a tied embedding.
bool is_ignorable(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") || name.ends_with("rotary_emb.inv_freq") ||
         name == "lm_head.weight";
}

}  // namespace

std::string save_parameters(Backend& backend, const Model& model, const FlatParameters& values,
                            const std::filesystem::path& file) {
  std::vector<Place> places;
  std::vector<TensorInfo> tensors;
  for (const StoredWeight& weight : family_of(model.config()).weights(model.config())) {
    places.push_back(place_of(weight, model, values));
  }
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
                     const std::vector<std::filesystem::path>& files) {
  const std::vector<SafetensorsReader> readers(files.begin(), files.end());
  std::map<std::string, Found> unused;
  for (size_t i = 0; i < files.size(); ++i) {
    for (const auto& [name, tensor] : readers[i].tensors()) unused[name] = {&tensor, files[i].string()};
  }
  const Family family = family_of(model.config());
  for (const StoredWeight& weight : family.weights(model.config())) {
    auto found = unused.find(weight.name);
    if (found == unused.end() && weight.name.starts_with(family.optional_prefix)) {
      found = unused.find(weight.name.substr(family.optional_prefix.size()));
    }
    if (found == unused.end()) {
      reject("{} lacks the tensor {}; use the config that belongs to these weights, or copy them again",
             files.size() == 1 ? files[0].string() : files[0].parent_path().string(), weight.name);
    }
    read_checked(backend, found->second, place_of(weight, model, values));
    unused.erase(found);
  }
  for (const auto& [name, found] : unused) {
    if (is_ignorable(name)) continue;
    reject("{}: config.json has no place for the tensor {}; use the config that belongs to these weights", found.file,
           name);
  }
}

}  // namespace octavo
