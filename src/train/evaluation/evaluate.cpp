#include "train/evaluation/evaluate.h"

#include <algorithm>
#include <chrono>
#include <numbers>

#include "core/error.h"
#include "core/log.h"

namespace octavo {

Figures Evaluation::as_validation() const {
  Figures named{{"valid_loss", loss}};
  if (figures.empty()) named.emplace_back("valid_bits_per_byte", bits_per_byte);
  for (const auto& [name, value] : figures) named.emplace_back("valid_" + name, value);
  if (chrf) named.emplace_back("valid_chrf", *chrf);
  return named;
}

void require_positions(const ModelConfig& config, int64_t length) {
  if (length > config.most_positions()) {
    reject("--seq is {}, and the model has learned positions for {} tokens; lower --seq", length, config.context);
  }
}

std::optional<Evaluation> evaluate(const Pass& pass, const Context& context, const Dataset& data, int64_t rows,
                                   const std::function<bool()>& give_up) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_shown = Clock::now();
  double total = 0;
  int64_t tokens = 0;
  const Ranks& readers = pass.mesh().data.ranks();
  for (int64_t row = 0; row < data.loader.sizes().rows; row += rows * readers.size()) {
    if (give_up()) return {};
    Batch batch = data.loader.in_order(row + rows * readers.rank(), rows);
    if (batch.tokens.empty()) batch = Batch::filler();
    total += pass.measure(context, batch);
    tokens += std::llround(readers.sum(static_cast<double>(std::ranges::count(batch.weights, 1.0F))));
    if (Clock::now() - last_shown < std::chrono::seconds(log_is_terminal() ? 2 : 30)) continue;
    log_progress(fmt::format("evaluating: {} of {} tokens", format_count(tokens),
                             format_count(data.total(&InputReport::trained_tokens))));
    last_shown = Clock::now();
  }
  total = readers.sum(total);
  return Evaluation{total / static_cast<double>(tokens), tokens,
                    total / std::numbers::ln2 / static_cast<double>(data.total(&InputReport::trained_bytes))};
}

}  // namespace octavo
