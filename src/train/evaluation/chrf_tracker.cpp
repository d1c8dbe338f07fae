#include "train/evaluation/chrf_tracker.h"

#include "core/log.h"
#include "text/characters.h"
#include "text/utf8.h"
#include "translate/chrf.h"

namespace octavo {
namespace {

constexpr int64_t kSentences = 256;

std::string text_of(const TrainingJob& job, std::span<const int32_t> ids) {
  const auto end = std::ranges::find_first_of(ids, job.config.end_tokens);
  return std::string(trim(replace_invalid_utf8(job.tokenizer.decode({ids.begin(), end}))));
}

}  // namespace

ChrfTracker::ChrfTracker(const Trainer& trainer, const TrainingJob& job, const InitialModel& initial)
    : trainer_(trainer), job_(job), base_(initial.frozen()) {
  const Mesh& mesh = trainer.model().mesh();
  const auto translates = [](const InputReport& input) { return !input.directions.empty(); };
  is_on_ = job.valid && !job.items && mesh.shape.tensor == 1 && std::ranges::all_of(job.valid->inputs, translates);
  is_on_ = is_on_ && !job.config.is_draft_head();
  if (!is_on_) return;
  const std::vector<MarkedIds> all = job.valid->loader.first_documents(kSentences);
  const auto [first, count] = mesh.data.ranks().share_of(std::ssize(all));
  for (int64_t index = 0; index < std::ssize(all); ++index) {
    const std::vector<int32_t>& ids = all[index].ids;
    const int64_t prompt = std::ranges::find(all[index].is_answer, true) - all[index].is_answer.begin();
    // An early model seldom ends its answer.
    const int64_t length = std::min(2 * std::ssize(ids) - prompt + 4, job.config.context);
    context_ = std::max(context_, length);
    if (index < first || index >= first + count || length <= prompt) continue;
    requests_.push_back({{ids.begin(), ids.begin() + prompt}, length - prompt, job.config.end_tokens});
    references_.push_back(text_of(job, std::span(ids).subspan(prompt)));
  }
}

void ChrfTracker::open_engine() {
  const Model& model = trainer_.model();
  Numerics numerics = model.numerics();
  numerics.weights = numerics.activations;
  const int64_t sequences = trainer_.backend().info().gpu ? kSentences : 64;
  const EngineSettings settings{.cache = Precision::bf16,
                                .context = context_,
                                .cache_tokens = std::max<int64_t>(2 * context_, 64 * sequences),
                                .sequences = sequences,
                                .step_tokens = 4 * sequences};
  const LiveModel live{&model, job_.tokenizer, base_};
  const bool fits = Engine::least_memory(trainer_.backend(), live, numerics, settings).fits(trainer_.backend());
  is_on_ = !model.mesh().all.ranks().any(!fits);
  if (!is_on_) return note("There is no memory left to translate in, so the validations have no chrF.");
  engine_ = std::make_unique<Engine>(trainer_.backend(), live, numerics, settings);
}

std::optional<double> ChrfTracker::measure() {
  if (engine_) engine_->refresh();
  if (is_on_ && !engine_) open_engine();
  if (!is_on_) return {};
  std::array<double, 3 * ChrfCounts::kOrders> sums{};
  const std::vector<Update> outputs = engine_->run(requests_);
  for (size_t index = 0; index < outputs.size(); ++index) {
    std::vector<int32_t> ids(outputs[index].tokens.size());
    std::ranges::transform(outputs[index].tokens, ids.begin(), &Token::id);
    auto* sum = sums.begin();
    for (const ChrfCounts::Order& order : ChrfCounts::of({text_of(job_, ids), {references_[index]}}).orders) {
      for (const int64_t count : {order.hypothesis, order.reference, order.matches})
        *sum++ += static_cast<double>(count);
    }
  }
  trainer_.model().mesh().data.ranks().sum(sums);
  ChrfCounts total;
  for (size_t order = 0; order < ChrfCounts::kOrders; ++order)
    total.orders.at(order) = {std::llround(sums.at(3 * order)), std::llround(sums.at(3 * order + 1)),
                              std::llround(sums.at(3 * order + 2))};
  return total.score();
}

}  // namespace octavo
