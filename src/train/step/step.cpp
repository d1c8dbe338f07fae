#include "train/step/step.h"

namespace octavo {

StepPieces::StepPieces(const Pass& pass, const Optimizer& optimizer, const Context& context, bool scores,
                       const Prepare& prepare)
    : forward(prepare([&pass, context] { pass.forward(context, true); })),
      backward(prepare([&pass, context] { pass.backward(context); })),
      update(prepare([&optimizer, context] { optimizer.step(context); })) {
  Context last = context;
  last.ends_step = true;
  last_backward = pass.mesh().shape.data > 1 ? prepare([&pass, last] { pass.backward(last); }) : backward;
  float* loss = &optimizer.control()->loss;
  for (int64_t chunk = 0; chunk < pass.chunks_for(pass.shape().tokens); ++chunk) {
    head_chunks.push_back(prepare([&pass, context, chunk, loss] { pass.head(context, chunk, loss, true); }));
    if (scores) score_chunks.push_back(prepare([&pass, context, chunk] { pass.score(context, chunk); }));
  }
}

void run_micro_batch(const Pass& pass, StepHost& host, int64_t index, bool is_last) {
  const int64_t predictions = host.stage(index);
  if (pass.skips(predictions)) return;
  const StepPieces& pieces = host.next_pieces();
  pieces.forward();
  host.weigh(index, predictions);
  for (int64_t chunk = 0; chunk < pass.chunks_for(predictions); ++chunk) pieces.head_chunks[chunk]();
  (is_last ? pieces.last_backward : pieces.backward)();
  host.after_backward(predictions);
}

void run_step(const Model& model, const Pass& pass, const Context& context, StepHost& host, int64_t micro_batches) {
  for (int64_t index = 0; index < micro_batches; ++index)
    run_micro_batch(pass, host, index, index + 1 == micro_batches);
  model.share_amaxes(context);
  host.before_update().update();
}

}  // namespace octavo
