#include "train/plan/simulated_gpu.h"

#include "core/error.h"
#include "ops/gram_iteration.h"

namespace octavo {
namespace {

// An H100's rates, from the profile in docs/performance.md. The rest are fitted to the step times there.
constexpr std::array<std::pair<std::string_view, double>, 8> kRatesOfKinds{{{"FP8 GEMM", 1361e12},
                                                                            {"GEMM with SwiGLU", 1333e12},
                                                                            {"GEMM with SwiGLU backward", 1153e12},
                                                                            {"attention", 481e12},
                                                                            {"attention backward", 454e12},
                                                                            {"norm backward", 2.0e12},
                                                                            {"RoPE backward", 1.7e12},
                                                                            {"AdamW", 2.8e12}}};
constexpr std::array kRatesOfLimits{1280e12, 690e12, 50e12, 2.5e12};
constexpr double kSecondsToLaunch = 5e-6;
constexpr double kUnderBlockScales = 0.84;
constexpr double kOnSmallHeads = 0.7;

constexpr int64_t kContextBytes = int64_t{520} << 20;
constexpr int64_t kGemmWorkspace = int64_t{32} << 20;

const CausalAttention* attention_in(const Op& op) {
  const auto* backward = std::get_if<CausalAttentionBackward>(&op);
  return backward != nullptr ? &backward->forward : std::get_if<CausalAttention>(&op);
}

bool has_one_scale(const Gemm& gemm) { return is_fp8(gemm.a.values.dtype) && gemm.a.blocks == Blocks::none; }

}  // namespace

SimulatedGpu::SimulatedGpu(const Sheet& sheet, std::unique_ptr<Backend> real)
    : sheet_(sheet),
      real_(std::move(real)),
      info_(real_ ? real_->info() : DeviceInfo{.gpu = true, .name = "a simulated GPU", .compute_capability = 90}) {
  info_.memory = std::llround(sheet.gibibytes * 0x1p30);
}

int64_t SimulatedGpu::free_memory() const { return info_.memory - (info_.gpu ? kContextBytes : 0); }

Buffer SimulatedGpu::allocate(int64_t /*bytes*/) { fail("a plan allocates nothing"); }

double SimulatedGpu::seconds_for(const Cost& cost) const {
  const auto* const known = std::ranges::find(kRatesOfKinds, cost.kind, &std::pair<std::string_view, double>::first);
  const double rate = known != kRatesOfKinds.end() ? known->second : kRatesOfLimits.at(static_cast<size_t>(cost.limit));
  const double pace =
      cost.limit == Limit::memory ? sheet_.terabytes / kUsualTerabytes : sheet_.teraflops / kUsualTeraflops;
  return kSecondsToLaunch + cost.amount / (rate * pace);
}

void SimulatedGpu::execute(const Op& op, Arena& scratch) {
  if (real_) return real_->run(op, scratch);
  double seconds = seconds_for(cost_of(op));
  if (const auto* gemm = std::get_if<Gemm>(&op)) {
    scratch.bytes(kGemmWorkspace);
    if (is_fp8(gemm->a.values.dtype) && !has_one_scale(*gemm)) seconds /= kUnderBlockScales;
    double moved = 0;  // which is what bounds an adapter's
    for (const Tensor& tensor : {gemm->a.values, gemm->b.values, gemm->addend, gemm->out})
      moved += static_cast<double>(tensor.rows * tensor.row_bytes());
    seconds = std::max(seconds, seconds_for({.amount = moved}));
  } else if (const CausalAttention* attention = attention_in(op)) {
    if (std::holds_alternative<CausalAttentionBackward>(op)) scratch.vector(DType::f32, attention->q.size());
    if (attention->heads.size < 128) seconds /= kOnSmallHeads;
  } else if (const auto* delta = std::get_if<DeltaRuleBackward>(&op)) {
    // For each head, in BF16: a row's share of its chunk's two triangles and two states, and three vectors.
    constexpr int64_t kChunk = 64;
    const DeltaShape& shape = delta->forward.shape;
    const int64_t values = 2 * kChunk + 2 * shape.key_size * shape.value_size / kChunk + shape.head_channels();
    scratch.vector(DType::bf16, delta->grad.rows * shape.value_heads * values);
  } else if (const auto* muon = std::get_if<Orthogonalize>(&op)) {
    for (const GramBatch& batch : GramBatch::of(*muon)) {
      const Arena::Scope scope(scratch);
      batch.take(scratch);
      scratch.bytes(kGemmWorkspace);
    }
  }
  seconds_ += seconds;
}

bool SimulatedGpu::execute_as_one(const FusedOp& op, Arena& /*scratch*/) {
  const bool fuses = !real_ && !std::holds_alternative<GemmThen<CausalAttentionBackward>>(op) &&
                     std::visit(
                         [](const auto& fused) {
                           if constexpr (requires { fused.next.kind; }) {
                             if (!is_gated(fused.next.kind)) return false;
                           }
                           return has_one_scale(fused.gemm);
                         },
                         op);
  if (fuses) seconds_ += seconds_for(cost_of(op));
  return fuses;
}

}  // namespace octavo
