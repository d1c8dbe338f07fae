#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/arena.h"
#include "core/buffer.h"
#include "ops/activation.h"
#include "ops/adapters.h"
#include "ops/attention.h"
#include "ops/cast.h"
#include "ops/channel.h"
#include "ops/delta_net.h"
#include "ops/divergence.h"
#include "ops/dropout.h"
#include "ops/experts.h"
#include "ops/fused.h"
#include "ops/gate.h"
#include "ops/gemm.h"
#include "ops/inspection.h"
#include "ops/loss.h"
#include "ops/muon.h"
#include "ops/narrow_gemm.h"
#include "ops/norm.h"
#include "ops/optimizer.h"
#include "ops/paged.h"
#include "ops/rope.h"
#include "ops/sample.h"
#include "ops/scaling.h"

namespace octavo {

/// An op is a struct of views. Each back end has an `execute` overload for each, or does not compile.
using Op = std::variant<
    Cast, Transpose, Gather, ScatterAdd, Fill, Gemm, Norm, NormBackward, Activation, ActivationBackward, Rope,
    RopeBackward, NormedRope, NormedRopeBackward, CausalAttention, CausalAttentionBackward, CrossEntropy,
    CrossEntropyBackward, Dot, FitScale, CopyScales, UpdateScales, DecideStep, AdamW, CacheWrite, PagedAttention,
    CopyPages, Sample, PlaceTokens, Divergence, DivergenceBackward, Dropout, CountCodes, RowErrors, Widen, MergeLosses,
    LocalIds, UpdateManyScales, SoftCap, FillRotation, ScaleRows, CrossEntropyWithGrad, DownProjections, OuterProducts,
    MuonMomentum, Orthogonalize, MuonUpdate, ClipScores, AddAdapters, RouteTokens, SortByExpert, Dispatch, Combine,
    GroupedGemm, ChoiceGrads, RouteBackward, BalanceBias, TileSlots, CastExperts, CausalConvolution,
    CausalConvolutionBackward, DeltaRule, DeltaRuleBackward, DeltaNetStep, Gate, GateBackward, SplitGates, JoinGates>;

/// What bounds the speed of an op.
enum class Limit : uint8_t { fp8_products, bf16_products, fp32_products, memory };

/// The least work that an op has to do.
struct Cost {
  std::string_view kind;
  Limit limit = Limit::memory;
  double amount = 0;  ///< FLOPs or bytes
};

Cost cost_of(const Op& op);
Cost cost_of(const FusedOp& op);

struct DeviceInfo {
  bool gpu = false;
  std::string name;
  int compute_capability = 0;  ///< 90 for 9.0
  int64_t memory = 0;
  std::string why_no_fp8;     ///< empty where FP8 runs
  std::string why_no_blocks;  ///< empty where its GEMMs take block scales
  double peak_flops = 0;      ///< dense BF16, which MFU is measured against; 0 if unknown
};

/// A point in a back end's queue of work.
class Event {
 public:
  virtual ~Event() = default;
  virtual void wait() const = 0;
  /// Both events must have been reached.
  virtual double seconds_since(const Event& earlier) const = 0;
};

/// One device and its queue of work. Ops and copies run in order, and may still be running when a call returns.
class Backend {
 public:
  using Work = std::function<void()>;

  virtual ~Backend() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual int64_t free_memory() const = 0;
  /// What this process has taken from the device, libraries included and the GPU's context left out.
  virtual int64_t used_memory() const = 0;
  /// Zeroed, and aligned for an Arena.
  virtual Buffer allocate(int64_t bytes) = 0;
  /// Host memory that `copy` can use without waiting. Any thread may ask for it.
  virtual Buffer allocate_staging(int64_t bytes) = 0;

  /// Checks the op and queues it. It takes its workspace from `scratch`; if that is dry, it does nothing else.
  void run(const Op& op, Arena& scratch);
  void run(const FusedOp& op, Arena& scratch);

  /// Queues the ops of `step`, which a GPU may run as one kernel. Only their first `rows` rows count, and of what they
  /// write only the KV cache, the residual stream and the last op's output need reach memory. `step` queues nothing but
  /// ops, and may be called twice.
  virtual void run_decoding_step(int64_t /*rows*/, Arena& /*scratch*/, const Work& step) { step(); }

  /// Calls `watcher` after queueing each op, until it is given an empty one.
  void watch(std::function<void(const Cost&)> watcher) { watcher_ = std::move(watcher); }
  bool is_watched() const { return static_cast<bool>(watcher_); }

  /// Queues a copy between views of one shape and type. Either may be in host memory.
  virtual void copy(const Tensor& from, const Tensor& to) = 0;
  virtual std::unique_ptr<Event> mark() = 0;
  virtual void synchronize() = 0;

  /// Runs `work` so that the back end can time its choices of algorithm. What the ops add to is left undefined.
  virtual void rehearse(const Work& work) = 0;
  /// Returns a way to queue the ops of `work` again and again; on a GPU, as one graph. Nothing runs yet.
  virtual Work record(const Work& work) = 0;

  /// Until the next `record`, work joins another library's queue: on a GPU, that CUDA stream. Any thread may call it
  /// and then run ops.
  virtual void queue_on(void* /*stream*/) {}

  /// All the peers call it at once. Null where the device's memory is the host's, which MPI then moves.
  virtual std::unique_ptr<Channel> connect(const Peers& /*peers*/) { return nullptr; }

  /// Copies and waits.
  template <class T>
  void upload(std::span<const T> values, T* to) {
    copy_bytes(values.data(), to, values.size_bytes());
  }

  /// Copies and waits.
  template <class T>
  std::vector<T> download(const T* from, int64_t count) {
    std::vector<T> values(count);
    copy_bytes(from, values.data(), values.size() * sizeof(T));
    return values;
  }

 private:
  virtual void execute(const Op& op, Arena& scratch) = 0;
  /// Returns false, and does nothing, where the back end has no single kernel for it.
  virtual bool execute_as_one(const FusedOp& /*op*/, Arena& /*scratch*/) { return false; }
  void copy_bytes(const void* from, void* to, size_t count);

  std::function<void(const Cost&)> watcher_;
};

}  // namespace octavo
