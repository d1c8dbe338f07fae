#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "io/checksum.h"
#include "io/file.h"
#include "io/mapped_file.h"

namespace octavo {

struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  std::vector<int64_t> shape;

  int64_t bytes() const;
};

/// Streams tensors to a file, so that none need be in host memory at once.
class SafetensorsWriter {
 public:
  SafetensorsWriter(const std::filesystem::path& path, const std::vector<TensorInfo>& tensors);

  /// Takes the tensors' bytes in their order, in pieces of any size.
  void write(std::span<const std::byte> bytes);
  /// Checks the total, syncs, and returns the Checksum of the whole file.
  std::string finish();

 private:
  std::filesystem::path path_;
  FileWriter file_;
  Checksum checksum_;
  int64_t missing_bytes_ = 0;
};

struct StoredTensor {
  std::optional<DType> dtype;  ///< none for the types that Octavo lacks, such as the BOOL and U8 of masks
  std::string dtype_name;      ///< as in the file: "BF16"
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;  ///< not aligned; valid as long as the reader
};

/// A truncated file, or a header that does not describe it exactly, is an InputError.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(const std::filesystem::path& path);

  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  /// Null if there is no such tensor.
  const StoredTensor* find(const std::string& name) const;

 private:
  MappedFile file_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace octavo
