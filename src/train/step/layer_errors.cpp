#include "train/step/layer_errors.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace octavo {
namespace {

// Rows that do not depend on each other are sampled, so that their BF16 activations fit in a step's scratch space.
constexpr int64_t kMlpRows = 2048;
constexpr int64_t kHeadRows = 128;

/// Over the first `live` rows.
double mean_error(const Context& context, const Tensor& x, const Tensor& reference, int64_t live) {
  const Tensor errors = context.scratch.vector(DType::f32, x.rows);
  context.run(RowErrors{x, reference, errors});
  if (context.scratch.dry() || live == 0) return 0;
  const std::vector<float> values = context.backend.download(errors.as<float>(), std::min(live, x.rows));
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

Room room_for_rows(const Context& context, const Tensor& x) {
  return {context.scratch, context.dtype, context.all_rows(x.rows), false};
}

/// Writes what the layer adds to the stream. `y` has all the rows.
void run(const Context& context, const Attention& layer, const DecoderInput& input, const Tensor& x, const Tensor& y) {
  const Arena::Scope scope(context.scratch);
  layer.forward(context, layer.plan(room_for_rows(context, x), x), {input.positions, input.documents}, y, {});
}

void run(const Context& context, const LayerNormMLP& layer, const Tensor& x, const Tensor& y) {
  const Arena::Scope scope(context.scratch);
  layer.forward(context, layer.plan(room_for_rows(context, x), x), y, {});
}

double error_of_sums(const Context& context, const Tensor& y, const Tensor& reference, int64_t live) {
  const Tensor own = sum_own_rows(context, y);
  return mean_error(context, own, sum_own_rows(context, reference), live);
}

double error_of(const Context& context, Attention layer, const DecoderInput& input, const Tensor& x, int64_t live) {
  const Arena::Scope scope(context.scratch);
  const Tensor y = room_for_rows(context, x).matrix(x.cols);
  const Tensor reference = room_for_rows(context, x).matrix(x.cols);
  run(context, layer, input, x, y);
  for (Linear* linear : {&layer.qkv.linear, &layer.out}) *linear = linear->in_plain(context);
  run(context, layer, input, x, reference);
  return error_of_sums(context, y, reference, live);
}

double error_of(const Context& whole, LayerNormMLP layer, const Tensor& all_x, int64_t live) {
  const Arena::Scope scope(whole.scratch);
  const Context context = whole.with_live_rows(nullptr);
  const Tensor x = all_x.slice_rows(0, std::min(all_x.rows, padded(ceil_div(kMlpRows, context.all_rows(1)))));
  const Tensor y = room_for_rows(context, x).matrix(x.cols);
  const Tensor reference = room_for_rows(context, x).matrix(x.cols);
  run(context, layer, x, y);
  for (Linear* linear : {&layer.up.linear, &layer.down}) *linear = linear->in_plain(context);
  layer.fused = false;
  run(context, layer, x, reference);
  return error_of_sums(context, y, reference, live);
}

/// The MLP's input, which a layer that recomputes has not kept.
Tensor middle_again(const Context& context, const TransformerLayer& layer, const DecoderInput& input, const Tensor& x) {
  TransformerLayer::Saved saved;
  saved.mlp.up.norm.x = context.temporary(x.rows, x.cols);
  const Arena::Scope scope(context.scratch);
  saved.attention = layer.attention.plan(room_for_rows(context, x), x);
  layer.attend(context, saved, {.positions = input.positions, .documents = input.documents, .dropout = input.dropout});
  return saved.middle();
}

double error_of_head(const Context& context, const Pass& pass, int64_t predictions) {
  const Arena::Scope scope(context.scratch);
  const LossHead& head = pass.decoder().head;
  const Tensor& hidden = pass.activations().hidden;
  const Tensor rows = pass.batch().predictions().rows.slice_cols(0, std::min(hidden.rows, kHeadRows));
  const Tensor logits = head.logits(context, hidden, rows);
  return mean_error(context, logits, LossHead{head.linear.in_plain(context)}.logits(context, hidden, rows),
                    predictions);
}

}  // namespace

std::vector<LayerError> measure_layer_errors(const Context& step, const Pass& pass, int64_t predictions) {
  const Context context = pass.batch().narrow(step.with(Scaling::frozen));
  const int64_t live = context.scratch.dry() ? 0 : context.backend.download(context.own_live_rows, 1).front();
  const DecoderInput input = pass.batch().input();
  std::vector<LayerError> errors;
  for (size_t index = 0; index < pass.decoder().layers.size(); ++index) {
    const Arena::Scope scope(context.scratch);
    if (const LayerHooks* hooks = pass.decoder().hooks) hooks->before_forward(context, index);
    const auto& [attention, mlp] = pass.decoder().layers[index];
    const TransformerLayer::Saved& saved = pass.activations().layers[index];
    if (attention.qkv.linear.fp8() || attention.out.fp8()) {
      errors.push_back(
          {fmt::format("layers.{}.attention", index), error_of(context, attention, input, saved.x(), live)});
    }
    if (!mlp.up.linear.fp8() && !mlp.down.fp8()) continue;
    const bool is_kept = pass.activations().recompute.of(index) != Recompute::layer;
    const Tensor middle =
        is_kept ? saved.middle() : middle_again(context, pass.decoder().layers[index], input, saved.x());
    errors.push_back({fmt::format("layers.{}.mlp", index), error_of(context, mlp, middle, live)});
  }
  if (pass.decoder().head.linear.fp8()) errors.push_back({"head", error_of_head(context, pass, predictions)});
  return errors;
}

}  // namespace octavo
