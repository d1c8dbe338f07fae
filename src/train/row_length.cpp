#include <algorithm>

#include "core/log.h"
#include "train/job.h"

namespace octavo {
namespace {

/// Kernels are fastest on whole tiles.
constexpr int64_t kRowLengthStep = 64;

/// In rising order.
std::vector<int64_t> longer_rows(const std::set<int64_t>& lengths, int64_t usual, int64_t limit) {
  std::vector<int64_t> rows;
  for (const int64_t length : lengths) {
    const int64_t row = std::min(ceil_div(length, kRowLengthStep) * kRowLengthStep, limit);
    if (length > usual && length <= limit && (rows.empty() || rows.back() != row)) rows.push_back(row);
  }
  return rows;
}

}  // namespace

void lengthen_rows(StepSettings& step, const std::set<int64_t>& lengths, int64_t limit, bool packs,
                   const std::function<bool()>& fits) {
  const StepSettings usual = step;
  const std::vector<int64_t> rows = longer_rows(lengths, usual.sequence.value(), limit);
  if (rows.empty()) return;
  const auto take = [&](int64_t row, bool recomputes) {
    step = usual;
    step.sequence = row;
    if (packs && step.has_default_batch) {
      step.batch = std::max<int64_t>(usual.batch.value() * usual.sequence.value() / row, 1);
      if (step.global_batch) step.divide_global_batch(step.layout.shape().data);
    }
    if (recomputes) {
      step.recompute = true;
      step.recompute_layers.reset();
    }
    return fits();
  };
  // Recomputing costs time, and dropping examples would cost the result.
  const auto take_somehow = [&](int64_t row) { return take(row, false) || take(row, true); };
  if (!take_somehow(rows.back())) {
    const auto too_long =
        std::partition_point(rows.begin(), rows.end() - 1, [&](int64_t row) { return take(row, true); });
    if (too_long == rows.begin() || !take_somehow(*std::prev(too_long))) step = usual;
    warn("rows of {} do not fit in memory; a lower --batch, LoRA or more GPUs make room for them",
         format_count(rows.back(), "token"));
  }
  if (step.sequence == usual.sequence) return;
  note("Rows grow from {} to {} to hold the long examples{}. --seq sets their length.",
       format_count(usual.sequence.value()), format_count(step.sequence.value(), "token"),
       step.recompute && !usual.recompute ? ", with --recompute to make room" : "");
}

}  // namespace octavo
