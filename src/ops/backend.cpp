#include "ops/backend.h"

namespace octavo {

void Backend::run(const Op& op, Arena& scratch) {
  std::visit([](const auto& alternative) { alternative.check(); }, op);
  const Arena::Scope scope(scratch);
  execute(op, scratch);
}

void Backend::copy_bytes(const void* from, void* to, size_t count) {
  if (count == 0) return;
  const auto size = static_cast<int64_t>(count);
  copy(Tensor::dense(const_cast<void*>(from), DType::e4m3, 1, size), Tensor::dense(to, DType::e4m3, 1, size));
  synchronize();
}

}  // namespace octavo
