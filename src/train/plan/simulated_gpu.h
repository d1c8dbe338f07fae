#pragma once

#include "ops/backend.h"

namespace octavo {

/// A GPU that a plan needs no access to. It runs dry alone, and adds up how long each op would take on an H100.
class SimulatedGpu final : public Backend {
 public:
  static constexpr double kUsualTeraflops = 989;
  static constexpr double kUsualTerabytes = 3.35;

  /// The speeds are a data sheet's: of dense BF16, and of memory.
  struct Sheet {
    double gibibytes = 79.2;
    double teraflops = kUsualTeraflops;
    double terabytes = kUsualTerabytes;
  };

  /// With `real`, ops take that back end's workspace.
  SimulatedGpu(const Sheet& sheet, std::unique_ptr<Backend> real);

  /// At which the work so far would end.
  double& clock() { return seconds_; }

  const DeviceInfo& info() const override { return info_; }
  int64_t free_memory() const override;
  int64_t used_memory() const override { return 0; }
  Buffer allocate(int64_t bytes) override;
  Buffer allocate_staging(int64_t bytes) override { return allocate(bytes); }
  void copy(const Tensor& /*from*/, const Tensor& /*to*/) override {}
  std::unique_ptr<Event> mark() override { return nullptr; }
  void synchronize() override {}
  void rehearse(const Work& work) override { work(); }
  Work record(const Work& work) override { return work; }

 private:
  void execute(const Op& op, Arena& scratch) override;
  bool execute_as_one(const FusedOp& op, Arena& scratch) override;
  double seconds_for(const Cost& cost) const;

  Sheet sheet_;
  std::unique_ptr<Backend> real_;
  DeviceInfo info_;
  double seconds_ = 0;
};

}  // namespace octavo
