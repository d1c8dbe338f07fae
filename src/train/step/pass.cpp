#include "train/step/pass.h"

#include <algorithm>
#include <set>

#include "model/arch/draft_head.h"
#include "ops/transfer.h"
#include "parallel/watchdog.h"

namespace octavo {
namespace {

/// Each size of a last chunk has GEMMs of its own to time and record.
constexpr int64_t kChunkSizes = 4;
constexpr int64_t kLeastChunk = 256;

}  // namespace

Pass::Pass(const Model& model, const BatchShape& shape, RecomputePlan recompute, Memory& memory,
           const TrainingAids& aids)
    : mesh_(model.mesh()),
      decoder_(model.decoder()),
      aids_(aids),
      // Each rank's share of the rows must be whole tiles of an FP8 operand.
      shape_(shape.in_units_of(decoder_.sequence_parallel > 1 ? decoder_.sequence_parallel * kPadding : 1)),
      vocabulary_(model.config().vocabulary),
      chunk_size_(LossHead::chunk_size(ceil_div(model.config().vocabulary, decoder_.sequence_parallel))),
      chunk_unit_(shape.equal_rows ? chunk_size_ : std::max(chunk_size_ / kChunkSizes, kLeastChunk)),
      batch_(memory[Use::activations], shape_, model.config(), mesh_.tensor.ranks()),
      total_(memory[Use::activations].vector(DType::f32, 1).as<float>()),
      losses_(memory[Use::activations].vector(DType::f32, shape_.tokens)),
      activations_(decoder_.plan(memory[Use::activations], model.numerics().activations, shape_.tokens, recompute)) {
  if (aids.teacher == nullptr) refuse_draft_head(model.config(), "the model");
  if (!model.config().is_draft_head()) return;
  check_draft_head(model.config(), aids.teacher->model().config());
  draft_states_.emplace(decoder_, Room{memory[Use::activations], model.numerics().activations, shape_.tokens},
                        aids.teacher->kept().places);
}

std::vector<HeadChunk> Pass::chunks_for(int64_t predictions) const {
  const int64_t end = std::min(round_up(std::max<int64_t>(predictions, 1), chunk_unit_), shape_.tokens);
  std::vector<HeadChunk> chunks;
  for (int64_t first = 0; first < end; first += chunk_size_)
    chunks.push_back({first, std::min(chunk_size_, end - first)});
  return chunks;
}

std::vector<HeadChunk> Pass::all_chunks() const {
  std::vector<HeadChunk> chunks;
  for (int64_t last = 0; last < shape_.tokens; last += chunk_unit_) chunks.push_back(chunks_for(last + 1).back());
  return chunks;
}

std::vector<HeadChunk> Pass::chunks_of_each_size() const {
  std::vector<HeadChunk> chunks;
  std::set<int64_t> sizes;
  for (const HeadChunk chunk : all_chunks()) {
    if (sizes.insert(chunk.rows).second) chunks.push_back(chunk);
  }
  return chunks;
}

void Pass::forward(const Context& context, bool gradients) const {
  if (aids_.teacher != nullptr && (gradients || draft_states_)) aids_.teacher->forward(context.backend, batch_.input());
  const DecoderInput input = batch_.input(gradients ? aids_.dropout : 0);
  if (draft_states_) return draft_states_->forward(batch_.narrow(context), input, activations_);
  decoder_.forward(batch_.narrow(context), input, activations_);
}

void Pass::score(const Context& context, HeadChunk chunk) const {
  decoder_.head.score(context, activations_.hidden, predictions_in(chunk), losses_.slice_cols(chunk.first, chunk.rows));
}

void Pass::head(const Context& context, HeadChunk chunk, float* loss, bool gradients) const {
  if (gradients && chunk.first == 0) context.run(Fill{activations_.hidden_grad});
  const Predictions predictions = predictions_in(chunk);
  if (gradients && (aids_.teacher != nullptr || aids_.label_smoothing > 0)) {
    const LossHead::Lesson lesson = aids_.teacher != nullptr
                                        ? aids_.teacher->lesson()
                                        : LossHead::Lesson{.settings = {.entropy_share = 1 - aids_.label_smoothing}};
    return decoder_.head.add_divergence(context, activations_.hidden, predictions, loss, activations_.hidden_grad,
                                        lesson);
  }
  decoder_.head.add_loss(context, activations_.hidden, predictions, loss,
                         gradients ? activations_.hidden_grad : Tensor{});
}

void Pass::backward(const Context& context) const {
  if (draft_states_) return draft_states_->backward(batch_.narrow(context), batch_.input(aids_.dropout), activations_);
  decoder_.backward(batch_.narrow(context), batch_.input(aids_.dropout), activations_);
}

void Pass::evaluate(const Context& context, int64_t predictions) const {
  if (skips(predictions)) return;
  forward(context, false);
  for (const HeadChunk chunk : chunks_for(predictions)) head(context, chunk, total_, false);
}

void Pass::plan(const Context& context) const {
  forward(context, false);
  for (const HeadChunk chunk : chunks_of_each_size()) {
    head(context, chunk, total_, false);
    score(context, chunk);
    const Arena::Scope scope(context.scratch);
    if (activations_.recompute.kind == Recompute::no_backward) whole_logits(context, chunk);
  }
}

int64_t Pass::upload(Backend& backend, const Batch& batch) const {
  Watchdog::note_progress();
  std::vector<int32_t> words(batch_.words().cols);
  const int64_t predictions = batch_.pack(batch, 1, words);
  backend.upload<int32_t>(words, batch_.words().as<int32_t>());
  return predictions;
}

std::vector<float> Pass::log_probabilities(const Context& context, const Batch& batch) const {
  const int64_t predictions = upload(context.backend, batch);
  forward(context, false);
  for (const HeadChunk chunk : chunks_for(predictions)) score(context, chunk);
  return read_log_probabilities(context.backend, predictions);
}

Tensor Pass::whole_logits(const Context& context, HeadChunk chunk) const {
  const Tensor own = decoder_.head.logits(context, activations_.hidden, predictions_in(chunk).rows);
  if (context.sequence_parallel == nullptr) return own;
  const Tensor all = context.temporary(own.rows, vocabulary_);
  fill_by_shares(context, all, [&](const Tensor& to) { context.run(Cast{own, {to}}); });
  return all;
}

std::vector<float> Pass::logits(const Context& context, const Batch& batch, int64_t most) const {
  const int64_t count = std::min(upload(context.backend, batch), most);
  forward(context, false);
  std::vector<float> values;
  for (const HeadChunk chunk : chunks_for(count)) {
    const Arena::Scope scope(context.scratch);
    const Tensor all = whole_logits(context, chunk);
    const Tensor wanted = all.slice_rows(0, std::min(all.rows, count - chunk.first));
    std::ranges::copy(read_floats(context.backend, wanted), std::back_inserter(values));
  }
  return values;
}

std::vector<float> Pass::read_log_probabilities(Backend& backend, int64_t predictions) const {
  std::vector<float> values = backend.download(losses_.as<float>(), predictions);
  for (float& value : values) value = -value;
  return values;
}

double Pass::measure(const Context& context, const Batch& batch) const {
  const int64_t predictions = upload(context.backend, batch);
  context.run(Fill{Tensor::dense(total_, DType::f32, 1, 1)});
  evaluate(context, predictions);
  return context.backend.download(total_, 1).front();
}

}  // namespace octavo
