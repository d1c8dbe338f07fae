#pragma once

#include <filesystem>

#include "io/safetensors.h"

namespace octavo {

struct FileTensor : StoredTensor {
  std::string file;
  std::string name;

  /// FP32, BF16 or FP16.
  bool is_plain() const;
  std::vector<float> floats() const;
  /// Refuses it as "FILE: NAME `problem`".
  [[noreturn]] void refuse(std::string_view problem) const;
};

/// "[4, 96]"
std::string describe_shape(const std::vector<int64_t>& shape);

/// The tensors of some safetensors files, less a vision tower's. Each is taken once, so that those left over are known.
class TensorFiles {
 public:
  explicit TensorFiles(const std::vector<std::filesystem::path>& files);

  /// Its bytes are valid as long as this object, or the one that it is moved to.
  std::optional<FileTensor> take(const std::string& name);

  const std::map<std::string, FileTensor>& left() const { return left_; }

 private:
  std::vector<SafetensorsReader> readers_;
  std::map<std::string, FileTensor> left_;
};

}  // namespace octavo
