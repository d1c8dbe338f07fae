// Runs the engine's paged attention on memory that a Python script owns.

#include "backend/devices.h"
#include "infer/step_input.h"

namespace octavo {

/// Sequences of which the last `counts` tokens ask. The arrays are in host memory.
struct Batch {
  Heads heads;
  int64_t sequences;
  const int32_t* lengths;
  const int32_t* counts;
  const int32_t* tables;  ///< [sequences, pages_in_table]
  int64_t pages_in_table;
};

/// One step's rows, laid out as the engine lays them out.
class AttentionStep {
 public:
  AttentionStep(const Batch& batch, bool gpu)
      : backend_(open_backend(gpu ? DeviceChoice::cuda : DeviceChoice::cpu)), heads_(batch.heads) {
    const StepPlan plan = plan_of(batch);
    const StepShape shape = StepShape::of(plan, heads_, false);
    const auto input_in = [&](Arena& block) { return StepInput(block, shape, {}, std::ssize(plan.page_lists), 0); };
    Arena dry;
    input_in(dry);
    const Buffer staged = backend_->allocate_staging(dry.peak());
    memory_ = backend_->allocate(dry.peak());
    Arena on_host(staged.get(), dry.peak());
    Arena on_device(memory_.get(), dry.peak());
    input_in(on_host).fill(plan, heads_);
    rows_ = input_in(on_device).rows.front();
    backend_->upload<std::byte>({static_cast<std::byte*>(staged.get()), static_cast<size_t>(dry.peak())},
                                static_cast<std::byte*>(memory_.get()));
  }

  /// The rows are all singles or all in tiles. Without a calibration the pages are in BF16.
  void run(void* q, void* pages, int64_t page_count, void* calibration, void* out, void* stream) {
    const auto rows_at = [&](void* data) {
      return Tensor::dense(data, DType::bf16, rows_.positions.cols, heads_.query_cols());
    };
    const PagedCache cache{Tensor::dense(pages, calibration != nullptr ? DType::e4m3 : DType::bf16, page_count,
                                         PagedCache::page_elements(heads_)),
                           Tensor::dense(calibration, DType::f32, 2, 2 * heads_.key_cols())};
    Arena none(out, 0);
    backend_->queue_on(stream);
    backend_->run(PagedAttention{heads_, rows_at(q), cache, rows_, rows_at(out)}, none);
  }

 private:
  static StepPlan plan_of(const Batch& batch) {
    StepPlan plan{.page_lists = {batch.tables, batch.tables + batch.sequences * batch.pages_in_table}};
    for (int64_t i = 0; i < batch.sequences; ++i) {
      plan.spans.push_back({static_cast<int32_t>(plan.tokens.size()), batch.counts[i],
                            batch.lengths[i] - batch.counts[i], static_cast<int32_t>(i * batch.pages_in_table)});
      plan.tokens.resize(plan.tokens.size() + batch.counts[i]);
    }
    return plan;
  }

  std::unique_ptr<Backend> backend_;
  Heads heads_;
  Buffer memory_{nullptr, nullptr};
  PagedRows rows_;
};

}  // namespace octavo

// An error ends the process, with its message.
extern "C" {

octavo::AttentionStep* open_step(const octavo::Batch* batch, bool gpu) {
  return new octavo::AttentionStep(*batch, gpu);
}

void run_step(octavo::AttentionStep* step, void* q, void* pages, int64_t page_count, void* calibration, void* out,
              void* stream) {
  step->run(q, pages, page_count, calibration, out, stream);
}

void close_step(octavo::AttentionStep* step) { delete step; }
}
