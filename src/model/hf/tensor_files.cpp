#include "model/hf/tensor_files.h"

#include "core/convert.h"
#include "core/error.h"
#include "model/arch/vision_wrapper.h"

namespace octavo {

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
      const auto [entry, is_new] = left_.emplace(*key, FileTensor{tensor, files[i].string(), name});
      if (!is_new) entry->second.refuse(fmt::format("is in {} too; copy the model again", files[i].string()));
    }
  }
}

std::optional<FileTensor> TensorFiles::take(const std::string& name) {
  auto node = left_.extract(unwrapped_name(name).value_or(name));
  if (node.empty()) return {};
  return std::move(node.mapped());
}

}  // namespace octavo
