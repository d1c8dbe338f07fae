#include "train/evaluate.h"

#include <algorithm>
#include <chrono>
#include <numbers>

#include "core/error.h"
#include "core/log.h"
#include "data/loader.h"

namespace octavo {
namespace {

BatchShape shape_for(const EvaluationRows& rows, const ModelConfig& config, int64_t predictions) {
  constexpr int64_t kUsualTokens = 8192;
  const int64_t asked = rows.length.value_or(config.usual_length(2048));
  require_positions(config, asked);
  const int64_t length = std::min(asked, predictions);
  return BatchShape::rows(std::min(rows.count.value_or(ceil_div(kUsualTokens, length)), ceil_div(predictions, length)),
                          length);
}

}  // namespace

void require_positions(const ModelConfig& config, int64_t length) {
  if (config.learned_positions && length > config.context) {
    reject("--seq is {}, and the model has learned positions for {} tokens; lower --seq", length, config.context);
  }
}

void require_predictions(const TokenStream& text) {
  if (text.size() < 2) reject("the text to evaluate is a single token, so there is nothing to predict; add more");
}

std::optional<Evaluation> evaluate(const Pass& pass, const Context& context, const TokenStream& text,
                                   const std::function<bool()>& give_up) {
  using Clock = std::chrono::steady_clock;
  const BatchShape& shape = pass.shape();
  const RowLoader loader(text, shape.longest);
  Clock::time_point last_shown = Clock::now();
  double total = 0;
  int64_t tokens = 0;
  for (int64_t row = 0; tokens < text.size() - 1; row += shape.documents) {
    if (give_up()) return {};
    const Batch batch = loader.in_order(row, shape.documents);
    total += pass.measure(context, batch);
    tokens += std::ssize(batch.tokens);
    if (Clock::now() - last_shown < std::chrono::seconds(log_is_terminal() ? 2 : 30)) continue;
    log_progress(fmt::format("evaluating: {} of {} tokens", format_count(tokens), format_count(text.size() - 1)));
    last_shown = Clock::now();
  }
  return Evaluation{total / static_cast<double>(tokens), tokens,
                    total / std::numbers::ln2 / static_cast<double>(text.text_bytes())};
}

Evaluation evaluate(Backend& backend, const ModelFolder& folder, const Numerics& numerics, const EvaluationRows& rows,
                    const TokenStream& text) {
  require_predictions(text);
  const BatchShape shape = shape_for(rows, folder.config(), text.size() - 1);
  const ModelOptions options{folder.config(), numerics, shape.longest};
  Memory memory;
  const Model dry(options, memory);
  Pass(dry, shape, Keep::nothing, memory).plan(dry.context(backend, Scaling::current));
  memory.require_room(backend, "Lower --batch or --seq");
  memory.commit(backend);

  const Model model(options, memory);
  const Context context = model.context(backend, Scaling::current);
  model.start(backend);
  folder.load_weights(backend, model);
  model.cast_weights(context);
  const Evaluation result =
      evaluate(Pass(model, shape, Keep::nothing, memory), context, text, [] { return false; }).value();
  if (!std::isfinite(result.loss)) {
    fail("the loss of {} is not finite; its weights are damaged, or its training diverged", folder.path().string());
  }
  return result;
}

}  // namespace octavo
