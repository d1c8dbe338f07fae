#pragma once

#include <optional>
#include <set>

#include "backend/cuda/hopper/persistent/phase_list.h"

namespace octavo::cuda::persistent {

/// Collects the ops of Backend::run_decoding_step, and turns them into the phases of the persistent kernel.
class DecodingStep {
 public:
  /// Takes its workspace from the queue's scratch space.
  DecodingStep(int64_t rows, const Queue& queue);

  void add(const Op& op);
  void add(const FusedOp& op);

  /// Returns false, and does nothing, if the kernel lacks one of the ops or would be slower than their own kernels.
  bool launch();

 private:
  /// A producer that waits for the next op, which may be a GEMM that can make the rows for itself.
  struct Producer {
    RowSource source;
    Touched touched;
    Layouts out;
  };

  template <class Other>
  void take(const Other& /*op*/) {
    require(false);
  }
  void take(const Cast& op);
  void take(const Gather& op);
  void take(const Norm& op);
  void take(const Gemm& op);
  void take(const GemmThen<Activation>& op);
  void take(const GemmThen<CacheWrite>& op);
  void take(const PagedAttention& op);
  void take(const SoftCap& op);

  void require(bool condition) { suits_ = suits_ && condition; }
  /// Of an optional BF16 tensor.
  const uint16_t* read(const Tensor& tensor);
  void produce(const Tensor& x, const Layouts& out, RowSource source, const Tensor& addend = {});
  void finish_producer();
  Producer producer_of(const ScaledTensor& a);
  void multiply(const Gemm& op, const Tensor& out, std::optional<ActivationKind> gate = {});
  void push(const Phase& phase, const Touched& touched);

  GpuTraits gpu_;
  int rows_;
  bool suits_;
  PhaseList phases_;
  Tensor activated_;  ///< a gated activation before its cast
  std::optional<CacheFormat> format_;
  std::optional<Producer> producer_;
  std::optional<CacheWrite> write_;  ///< that waits for its attention
  std::set<const void*> unwritten_;  ///< tensors that exist only within a GEMM's blocks
};

}  // namespace octavo::cuda::persistent
