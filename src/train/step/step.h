#pragma once

// The order of a training step. Training, its rehearsal, the memory plan and `plan` all go through it.

#include <map>

#include "train/step/optimizer.h"
#include "train/step/pass.h"

namespace octavo {

/// The device's work in a step, in pieces that are the same for every batch and so can be recorded as CUDA graphs.
struct StepPieces {
  using Prepare = std::function<Backend::Work(const Backend::Work&)>;

  StepPieces() = default;
  /// Keeps references to `source` and `optimizer`. `scores` is for objectives that need log-probabilities first.
  StepPieces(const Pass& source, const Optimizer& optimizer, const Context& context, bool scores,
             const Prepare& prepare = std::identity());

  const Pass* pass = nullptr;
  Backend::Work forward;
  std::map<HeadChunk, Backend::Work> score_chunks;
  std::map<HeadChunk, Backend::Work> head_chunks;
  Backend::Work backward;
  Backend::Work last_backward;  ///< of a step, which also reduces the gradients over the ranks
  Backend::Work update;
};

/// The host's part in a step. As it stands it does nothing, which suits a step on dry memory.
class StepHost {
 public:
  /// Keeps a reference to `pieces`.
  StepHost(const StepPieces& pieces, int64_t predictions) : pieces_(pieces), predictions_(predictions) {}
  virtual ~StepHost() = default;

  /// Puts a micro-batch on the device, and returns how many of its predictions count.
  virtual int64_t stage(int64_t /*micro_batch*/) { return predictions_; }
  /// For that micro-batch.
  virtual const StepPieces& next_pieces() const { return pieces_; }
  /// May replace the predictions' weights, once the forward pass has run.
  virtual void weigh(int64_t /*micro_batch*/, int64_t /*predictions*/) {}
  virtual void after_backward(int64_t /*predictions*/) {}
  /// Returns the pieces whose update is to run.
  virtual const StepPieces& before_update() { return pieces_; }

 private:
  const StepPieces& pieces_;
  int64_t predictions_;
};

/// Adds one micro-batch to the gradients.
void run_micro_batch(StepHost& host, int64_t index, bool is_last);

/// Queues every op that a step may run, at each of its sizes, for a dry run or a rehearsal. The gradients mean nothing.
void run_each_size(const StepPieces& pieces);

void run_step(const Model& model, const Context& context, StepHost& host, int64_t micro_batches);

}  // namespace octavo
