#include "model/hf/tensor_files.h"

#include "core/convert.h"
#include "core/error.h"
#include "model/arch/mixture_style.h"
#include "model/arch/vision_wrapper.h"

namespace octavo {
namespace {

/// Some files stack all of a layer's experts as transformers holds them. Those become a tensor for each matrix.
std::vector<std::pair<std::string, FileTensor>> unstacked(const std::string& key, const FileTensor& tensor) {
  const bool is_gated = key.ends_with(".experts.gate_up_proj");
  const std::vector<const char*> parts = is_gated ? std::vector{"gate_proj", "up_proj"} : std::vector{"down_proj"};
  const std::vector<int64_t>& shape = tensor.shape;
  if ((!is_gated && !key.ends_with(".experts.down_proj")) || shape.size() != 3 || !tensor.is_plain() ||
      tensor.bytes.empty() || shape[0] > kMostExperts || shape[1] % std::ssize(parts) != 0)
    return {{key, tensor}};
  std::vector<std::pair<std::string, FileTensor>> all;
  const size_t count = shape[0] * parts.size();
  const size_t bytes = tensor.bytes.size() / count;
  for (size_t index = 0; index < count; ++index) {
    FileTensor one = tensor;
    one.shape = {shape[1] / std::ssize(parts), shape[2]};
    one.bytes = tensor.bytes.subspan(index * bytes, bytes);
    all.emplace_back(fmt::format("{}.{}.{}.weight", key.substr(0, key.rfind('.')), index / parts.size(),
                                 parts[index % parts.size()]),
                     std::move(one));
  }
  return all;
}

}  // namespace

bool FileTensor::is_plain() const { return dtype == DType::f32 || dtype == DType::bf16 || dtype == DType::f16; }

std::vector<float> FileTensor::floats() const {
  std::vector<float> values(bytes.size() / size_of(dtype.value()));
  load_floats(bytes.data(), dtype.value(), values);
  return values;
}

void FileTensor::refuse(std::string_view problem) const { reject("{}: {} {}", file, name, problem); }

std::string describe_shape(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

TensorFiles::TensorFiles(const std::vector<std::filesystem::path>& files) : readers_(files.begin(), files.end()) {
  for (size_t i = 0; i < files.size(); ++i) {
    for (const auto& [name, tensor] : readers_[i].tensors()) {
      const std::optional<std::string> key = unwrapped_name(name);
      if (!key) continue;
      for (auto& [own_key, own] : unstacked(*key, {tensor, files[i].string(), name})) {
        const auto [entry, is_new] = left_.emplace(own_key, std::move(own));
        if (!is_new) entry->second.refuse(fmt::format("is in {} too; copy the model again", files[i].string()));
      }
    }
  }
}

std::optional<FileTensor> TensorFiles::take(const std::string& name) {
  auto node = left_.extract(unwrapped_name(name).value_or(name));
  if (node.empty()) return {};
  return std::move(node.mapped());
}

}  // namespace octavo
