#pragma once

#include "model/health.h"
#include "train/step/device_batch.h"
#include "train/step/draft_states.h"
#include "train/step/teacher.h"

namespace octavo {

/// What a pass does only where it has gradients.
struct TrainingAids {
  const Teacher* teacher = nullptr;
  float dropout = 0;
  float label_smoothing = 0;  ///< without a teacher. The loss then lacks this share of the vocabulary's logarithm
};

/// The predictions that the head takes at once. Those past the micro-batch's last are padding.
struct HeadChunk {
  int64_t first = 0;
  int64_t rows = 0;

  auto operator<=>(const HeadChunk&) const = default;
};

/// A micro-batch's way through a model, in pieces that are the same for every batch and so can be recorded once.
class Pass {
 public:
  /// Keeps references to `model` and any teacher.
  Pass(const Model& model, const BatchShape& shape, RecomputePlan recompute, Memory& memory,
       const TrainingAids& aids = {});

  const Mesh& mesh() const { return mesh_; }
  const BatchShape& shape() const { return shape_; }
  const DeviceBatch& batch() const { return batch_; }
  const Decoder& decoder() const { return decoder_; }
  const Decoder::Activations& activations() const { return activations_; }

  /// Those that hold this many predictions. The last may be cut short, since its padding costs as much as the rest.
  std::vector<HeadChunk> chunks_for(int64_t predictions) const;
  /// All that it may return.
  std::vector<HeadChunk> all_chunks() const;
  /// One of each size among those.
  std::vector<HeadChunk> chunks_of_each_size() const;
  /// Whether a micro-batch can be left out. Among several ranks, none can.
  bool skips(int64_t predictions) const { return predictions == 0 && mesh_.shape.size() == 1; }

  /// Waits, and returns how many of its predictions count.
  int64_t upload(Backend& backend, const Batch& batch) const;
  void forward(const Context& context, bool gradients) const;
  /// Writes a chunk's part of `losses`.
  void score(const Context& context, HeadChunk chunk) const;
  void head(const Context& context, HeadChunk chunk, float* loss, bool gradients) const;
  void backward(const Context& context) const;

  /// Runs one batch forward, waits, and returns its weighted sum of losses. No scaling state changes.
  double measure(const Context& context, const Batch& batch) const;

  /// Runs one batch forward, waits, and returns the log-probability of each prediction that counts.
  std::vector<float> log_probabilities(const Context& context, const Batch& batch) const;
  /// Runs one batch forward, waits, and returns the logits of up to `most` predictions, row after row. Not in training.
  std::vector<float> logits(const Context& context, const Batch& batch, int64_t most) const;
  /// Waits for those that `score` has written.
  std::vector<float> read_log_probabilities(Backend& backend, int64_t predictions) const;

  /// Runs on dry memory what measuring a batch runs, so that their needs enter the plan.
  void plan(const Context& context) const;

 private:
  /// Adds the losses of the batch on the device to `total_`.
  void evaluate(const Context& context, int64_t predictions) const;
  Predictions predictions_in(HeadChunk chunk) const { return batch_.predictions().slice(chunk.first, chunk.rows); }
  /// In scratch space.
  Tensor whole_logits(const Context& context, HeadChunk chunk) const;

  const Mesh& mesh_;
  const Decoder& decoder_;
  TrainingAids aids_;
  BatchShape shape_;
  int64_t vocabulary_;
  int64_t chunk_size_;
  int64_t chunk_unit_;  ///< a last chunk is rounded up to a multiple of it
  DeviceBatch batch_;
  float* total_;
  Tensor losses_;
  Decoder::Activations activations_;
  std::optional<DraftStates> draft_states_;  ///< of a draft head, which cannot run without its teacher
};

/// Runs each layer that has FP8 again on the input that it had in the pass's last micro-batch, as it is and in BF16.
/// Changes nothing but scratch space, and waits for the device.
std::vector<LayerError> measure_layer_errors(const Context& step, const Pass& pass, int64_t predictions);

}  // namespace octavo
