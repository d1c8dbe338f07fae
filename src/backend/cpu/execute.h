#pragma once

#include "ops/backend.h"

namespace octavo::cpu {

void execute(const Cast& op);
void execute(const Transpose& op);
void execute(const ScaleRows& op);
void execute(const Gather& op);
void execute(const ScatterAdd& op);
void execute(const Fill& op);
void execute(const Gemm& op, Arena& scratch);
void execute(const DownProjections& op, Arena& scratch);
void execute(const OuterProducts& op, Arena& scratch);
void execute(const Norm& op);
void execute(const NormBackward& op);
void execute(const Activation& op);
void execute(const ActivationBackward& op);
void execute(const Rope& op);
void execute(const RopeBackward& op);
void execute(const NormedRope& op);
void execute(const NormedRopeBackward& op);
void execute(const FillRotation& op);
void execute(const SoftCap& op);
void execute(const CausalAttention& op);
void execute(const CausalAttentionBackward& op);
void execute(const CrossEntropy& op);
void execute(const CrossEntropyBackward& op);
void execute(const CrossEntropyWithGrad& op);
void execute(const MergeLosses& op);
void execute(const Dropout& op);
void execute(const Divergence& op);
void execute(const DivergenceBackward& op);
void execute(const Dot& op);
void execute(const FitScale& op);
void execute(const UpdateScales& op);
void execute(const UpdateManyScales& op);
void execute(const CopyScales& op);
void execute(const DecideStep& op);
void execute(const AdamW& op);
void execute(const MuonMomentum& op);
void execute(const Orthogonalize& op);
void execute(const MuonUpdate& op);
void execute(const ClipScores& op);
void execute(const CausalConvolution& op);
void execute(const CausalConvolutionBackward& op);
void execute(const DeltaRule& op);
void execute(const DeltaRuleBackward& op);
void execute(const DeltaNetStep& op, Arena& scratch);
void execute(const Gate& op);
void execute(const GateBackward& op);
void execute(const SplitGates& op);
void execute(const JoinGates& op);
void execute(const CacheWrite& op);
void execute(const PagedAttention& op);
void execute(const CopyPages& op);
void execute(const Sample& op);
void execute(const PlaceTokens& op);
void execute(const LocalIds& op);
void execute(const CountCodes& op);
void execute(const RowErrors& op);
void execute(const Widen& op);
void execute(const AddAdapters& op);
void execute(const RouteTokens& op);
void execute(const SortByExpert& op);
void execute(const Dispatch& op);
void execute(const Combine& op);
void execute(const GroupedGemm& op, Arena& scratch);
void execute(const ChoiceGrads& op);
void execute(const RouteBackward& op);
void execute(const BalanceBias& op);
void execute(const TileSlots& op);
void execute(const CastExperts& op);

}  // namespace octavo::cpu
