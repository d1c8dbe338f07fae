#pragma once

#include "backend/cuda/check.h"
#include "ops/backend.h"

namespace octavo::cuda {

class CublasLt;
class CudnnAttention;

/// What decides between kernels.
struct GpuTraits {
  bool hopper = false;  ///< the kernels in hopper/ can run
  bool deterministic = false;
  bool row_scales = false;  ///< cuBLASLt applies them
  bool plain_attention = false;
  int multiprocessors = 0;
};

/// Where an op runs. If `scratch` is dry, ops take their workspace and build their plans, but launch nothing.
struct Queue {
  cudaStream_t stream;
  Arena& scratch;
  CublasLt& cublas;
  CudnnAttention& cudnn;
  GpuTraits gpu;
};

void execute(const Cast& op, const Queue& queue);
void execute(const Transpose& op, const Queue& queue);
void execute(const ScaleRows& op, const Queue& queue);
void execute(const Gather& op, const Queue& queue);
void execute(const ScatterAdd& op, const Queue& queue);
void execute(const Fill& op, const Queue& queue);
void execute(const Gemm& op, const Queue& queue);
void execute(const DownProjections& op, const Queue& queue);
void execute(const OuterProducts& op, const Queue& queue);
void execute(const Norm& op, const Queue& queue);
void execute(const NormBackward& op, const Queue& queue);
void execute(const Activation& op, const Queue& queue);
void execute(const ActivationBackward& op, const Queue& queue);
void execute(const Rope& op, const Queue& queue);
void execute(const RopeBackward& op, const Queue& queue);
void execute(const NormedRope& op, const Queue& queue);
void execute(const NormedRopeBackward& op, const Queue& queue);
void execute(const FillRotation& op, const Queue& queue);
void execute(const SoftCap& op, const Queue& queue);
void execute(const CausalAttention& op, const Queue& queue);
void execute(const CausalAttentionBackward& op, const Queue& queue);
void execute(const CrossEntropy& op, const Queue& queue);
void execute(const CrossEntropyBackward& op, const Queue& queue);
void execute(const CrossEntropyWithGrad& op, const Queue& queue);
void execute(const MergeLosses& op, const Queue& queue);
void execute(const Dropout& op, const Queue& queue);
void execute(const Divergence& op, const Queue& queue);
void execute(const DivergenceBackward& op, const Queue& queue);
void execute(const Dot& op, const Queue& queue);
void execute(const FitScale& op, const Queue& queue);
void execute(const UpdateScales& op, const Queue& queue);
void execute(const UpdateManyScales& op, const Queue& queue);
void execute(const CopyScales& op, const Queue& queue);
void execute(const DecideStep& op, const Queue& queue);
void execute(const AdamW& op, const Queue& queue);
void execute(const MuonMomentum& op, const Queue& queue);
void execute(const Orthogonalize& op, const Queue& queue);
void execute(const MuonUpdate& op, const Queue& queue);
void execute(const ClipScores& op, const Queue& queue);
void execute(const CausalConvolution& op, const Queue& queue);
void execute(const CausalConvolutionBackward& op, const Queue& queue);
void execute(const DeltaRule& op, const Queue& queue);
void execute(const DeltaRuleBackward& op, const Queue& queue);
void execute(const DeltaNetStep& op, const Queue& queue);
void execute(const Gate& op, const Queue& queue);
void execute(const GateBackward& op, const Queue& queue);
void execute(const SplitGates& op, const Queue& queue);
void execute(const JoinGates& op, const Queue& queue);
void execute(const CacheWrite& op, const Queue& queue);
void execute(const PagedAttention& op, const Queue& queue);
void execute(const CopyPages& op, const Queue& queue);
void execute(const Sample& op, const Queue& queue);
void execute(const PlaceTokens& op, const Queue& queue);
void execute(const LocalIds& op, const Queue& queue);
void execute(const CountCodes& op, const Queue& queue);
void execute(const RowErrors& op, const Queue& queue);
void execute(const Widen& op, const Queue& queue);
void execute(const AddAdapters& op, const Queue& queue);
void execute(const RouteTokens& op, const Queue& queue);
void execute(const SortByExpert& op, const Queue& queue);
void execute(const Dispatch& op, const Queue& queue);
void execute(const Combine& op, const Queue& queue);
void execute(const GroupedGemm& op, const Queue& queue);
void execute(const ChoiceGrads& op, const Queue& queue);
void execute(const RouteBackward& op, const Queue& queue);
void execute(const BalanceBias& op, const Queue& queue);
void execute(const TileSlots& op, const Queue& queue);
void execute(const CastExperts& op, const Queue& queue);

bool execute_as_one(const GemmThen<Activation>& op, const Queue& queue);
bool execute_as_one(const GemmThen<ActivationBackward>& op, const Queue& queue);
bool execute_as_one(const GroupedGemmThen<Activation>& op, const Queue& queue);
bool execute_as_one(const GroupedGemmThen<ActivationBackward>& op, const Queue& queue);
bool execute_as_one(const GemmThen<NormBackward>& op, const Queue& queue);
bool execute_as_one(const GemmThen<CausalAttentionBackward>& op, const Queue& queue);
bool execute_as_one(const GemmThen<Rope>& op, const Queue& queue);
bool execute_as_one(const GemmThen<NormedRope>& op, const Queue& queue);
bool execute_as_one(const GemmThen<CrossEntropy>& op, const Queue& queue);
bool execute_as_one(const GemmThen<CrossEntropyWithGrad>& op, const Queue& queue);
bool execute_as_one(const GemmThen<CacheWrite>& op, const Queue& queue);

/// For a GEMM with a low-rank term, which no other overload takes.
void execute_with_low_rank(const Gemm& op, const Queue& queue);

/// Whether this build has machine code for the current device.
bool has_kernels_for_device();

}  // namespace octavo::cuda
