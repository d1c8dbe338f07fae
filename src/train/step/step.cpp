#include "train/step/step.h"

namespace octavo {

StepPieces::StepPieces(const Pass& source, const Optimizer& optimizer, const Context& context, bool scores,
                       const Prepare& prepare)
    : pass(&source),
      forward(prepare([&source, context] { source.forward(context, true); })),
      backward(prepare([&source, context] { source.backward(context); })),
      update(prepare([&optimizer, context] { optimizer.step(context); })) {
  Context last = context;
  last.ends_step = true;
  last_backward = source.mesh().shape.data > 1 ? prepare([&source, last] { source.backward(last); }) : backward;
  float* loss = &optimizer.control()->loss;
  for (const HeadChunk chunk : source.all_chunks()) {
    head_chunks[chunk] = prepare([&source, context, chunk, loss] { source.head(context, chunk, loss, true); });
    if (scores) score_chunks[chunk] = prepare([&source, context, chunk] { source.score(context, chunk); });
  }
}

void run_micro_batch(StepHost& host, int64_t index, bool is_last) {
  const int64_t predictions = host.stage(index);
  const StepPieces& pieces = host.next_pieces();
  if (pieces.pass->skips(predictions)) return;
  pieces.forward();
  host.weigh(index, predictions);
  for (const HeadChunk chunk : pieces.pass->chunks_for(predictions)) pieces.head_chunks.at(chunk)();
  (is_last ? pieces.last_backward : pieces.backward)();
  host.after_backward(predictions);
}

void run_each_size(const StepPieces& pieces) {
  pieces.forward();
  for (const HeadChunk chunk : pieces.pass->chunks_of_each_size()) pieces.head_chunks.at(chunk)();
  pieces.backward();
}

void run_step(const Model& model, const Context& context, StepHost& host, int64_t micro_batches) {
  for (int64_t index = 0; index < micro_batches; ++index) run_micro_batch(host, index, index + 1 == micro_batches);
  model.share_amaxes(context);
  host.before_update().update();
}

}  // namespace octavo
