#include <algorithm>
#include <numeric>

#include "train/step/pass.h"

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

/// Of what a sublayer adds to the stream. `inputs` are those that its `forward` takes before its output.
template <class Kind, class... Inputs>
double error_of(const Context& context, const Kind& sublayer, const Tensor& x, int64_t live, const Inputs&... inputs) {
  const Arena::Scope scope(context.scratch);
  const Room room = room_for_rows(context, x);
  const auto run = [&](const Kind& form, const Tensor& out) {
    const Arena::Scope activations(context.scratch);
    form.forward(context, form.plan(room, x), inputs..., out, Tensor{});
  };
  const Tensor y = room.matrix(x.cols);
  const Tensor reference = room.matrix(x.cols);
  run(sublayer, y);
  run(sublayer.in_plain(context), reference);
  const Tensor own = sum_own_rows(context, y);
  return mean_error(context, own, sum_own_rows(context, reference), live);
}

/// The feed-forward's input, which a layer that recomputes has not kept.
Tensor middle_again(const Context& context, const TransformerLayer& layer, const DecoderInput& input, const Tensor& x) {
  const Tensor middle = context.temporary(x.rows, x.cols);
  const Arena::Scope scope(context.scratch);
  TransformerLayer::Saved saved = layer.plan(room_for_rows(context, x), x);
  saved.middle = middle;
  layer.run_mixer(context, saved,
                  {.positions = input.positions, .documents = input.documents, .dropout = input.dropout});
  return middle;
}

double error_of_head(const Context& context, const Pass& pass, int64_t predictions) {
  const Arena::Scope scope(context.scratch);
  const LossHead& head = pass.decoder().head;
  const Tensor& hidden = pass.activations().hidden;
  const Tensor rows = pass.batch().predictions().rows.slice_cols(0, std::min(hidden.rows, kHeadRows));
  const Tensor logits = head.logits(context, hidden, rows);
  return mean_error(context, logits, LossHead{head.linear.in_plain(context), head.cap}.logits(context, hidden, rows),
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
    const TransformerLayer& layer = pass.decoder().layers[index];
    const TransformerLayer::Saved& saved = pass.activations().layers[index];
    if (layer.mixer.has_fp8()) {
      const Sequences sequences{input.positions, input.documents};
      errors.push_back({layer_prefix(index) + "attention", error_of(context, layer.mixer, saved.x, live, sequences)});
    }
    if (!layer.feed_forward.has_fp8()) continue;
    const bool is_kept = pass.activations().recompute.of(index) != Recompute::layer;
    const Tensor middle = is_kept ? saved.middle : middle_again(context, layer, input, saved.x);
    const Tensor some = middle.slice_rows(0, std::min(middle.rows, padded(ceil_div(kMlpRows, context.all_rows(1)))));
    errors.push_back(
        {layer_prefix(index) + "mlp", error_of(context.with_live_rows(nullptr), layer.feed_forward, some, live)});
  }
  if (pass.decoder().head.linear.fp8()) errors.push_back({"head", error_of_head(context, pass, predictions)});
  return errors;
}

}  // namespace octavo
