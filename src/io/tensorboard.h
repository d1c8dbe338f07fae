#pragma once

#include "io/file.h"

namespace octavo {

/// A new TensorBoard event file, for scalars.
class EventFile {
 public:
  /// It tells readers to forget what the folder's earlier files say of `first_step` and later ones.
  EventFile(const std::filesystem::path& folder, int64_t first_step);

  void add(int64_t step, std::span<const std::pair<std::string, double>> scalars);

 private:
  AppendFile file_;
};

}  // namespace octavo
