#include <algorithm>

#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

template <class Stored>
void update(const AdamW& op) {
  constexpr int64_t kPiece = 1 << 14;
  parallel_for(ceil_div(op.weights.cols, kPiece), [&](int64_t piece) {
    const AdamRule rule(op.settings, *op.control);
    auto* weights = op.weights.as<Stored>();
    auto* grads = op.grads.as<Stored>();
    auto* first = op.first_moments.as<Stored>();
    auto* second = op.second_moments.as<Stored>();
    const int64_t begin = piece * kPiece;
    const int64_t end = std::min(op.weights.cols, begin + kPiece);
    if (op.control->skipped == 0) {
      for (int64_t i = begin; i < end; ++i) rule.apply(i, grads[i], weights[i], first[i], second[i]);
    }
    std::fill(grads + begin, grads + end, Stored{0});
  });
}

}  // namespace

void execute(const DecideStep& op) {
  const auto finite = [](const Scale& scale) { return is_finite(scale.amax); };
  decide_step(op, std::all_of(op.scales, op.scales + op.scale_count, finite));
}

void execute(const AdamW& op) { op.weights.dtype == DType::f32 ? update<float>(op) : update<uint16_t>(op); }

}  // namespace octavo::cpu
