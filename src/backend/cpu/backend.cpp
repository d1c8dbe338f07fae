#include "backend/cpu/backend.h"

#include <omp.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "backend/cpu/blas.h"
#include "backend/cpu/execute.h"
#include "backend/cpu/host_memory.h"
#include "core/error.h"
#include "core/log.h"

namespace octavo::cpu {
namespace {

class CpuEvent final : public Event {
 public:
  void wait() const override {}
  double seconds_since(const Event& earlier) const override {
    return std::chrono::duration<double>(time_ - static_cast<const CpuEvent&>(earlier).time_).count();
  }

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

class CpuBackend final : public Backend {
 public:
  CpuBackend() {
    keep_blas_on_one_thread();
    const int threads = omp_get_max_threads();
    reserve_blas_buffers(threads);
    info_.name = fmt::format("CPU ({} thread{})", threads, threads == 1 ? "" : "s");
    info_.memory = host_memory().total;
  }

  const DeviceInfo& info() const override { return info_; }
  int64_t free_memory() const override { return host_memory().available; }
  int64_t used_memory() const override { return peak_resident_memory(); }

  Buffer allocate(int64_t bytes) override {
    const auto size = static_cast<size_t>(round_up(bytes + 1, Arena::kAlignment));
    Buffer buffer(std::aligned_alloc(Arena::kAlignment, size), std::free);
    if (!buffer) fail("cannot allocate {}; close other programs or choose a smaller job", format_bytes(bytes));
    ask_for_huge_pages(buffer.get(), size);
    std::memset(buffer.get(), 0, size);
    return buffer;
  }

  Buffer allocate_staging(int64_t bytes) override { return allocate(bytes); }

  void copy(const Tensor& from, const Tensor& to) override {
    for (int64_t row = 0; row < from.rows; ++row) std::memcpy(to.at(row), from.at(row), from.row_bytes());
  }

  std::unique_ptr<Event> mark() override { return std::make_unique<CpuEvent>(); }
  void synchronize() override {}
  void rehearse(const Work& work) override { work(); }
  Work record(const Work& work) override { return work; }

 private:
  void execute(const Op& op, Arena& scratch) override {
    std::visit(
        [&](const auto& alternative) {
          if constexpr (requires { cpu::execute(alternative, scratch); }) {
            cpu::execute(alternative, scratch);
          } else if (!scratch.dry()) {
            cpu::execute(alternative);
          }
        },
        op);
  }

  DeviceInfo info_;
};

}  // namespace

std::unique_ptr<Backend> open_backend() { return std::make_unique<CpuBackend>(); }

}  // namespace octavo::cpu
