#include "train/objectives/pairs.h"

#include <nlohmann/json.hpp>

#include "core/log.h"
#include "data/batches/shuffle.h"
#include "data/progress_clock.h"
#include "infer/prompter.h"
#include "text/characters.h"

namespace octavo {
namespace {

/// The prompt's own row with the two answers, or nothing.
std::string line_of(std::span<const Rollout> samples) {
  std::vector<const Rollout*> usable;
  for (const Rollout& sample : samples) {
    if (sample.has_ended && !trim(sample.text).empty()) usable.push_back(&sample);
  }
  if (usable.empty()) return {};
  const auto [worst, best] = std::ranges::minmax(usable, {}, &Rollout::reward);
  if (worst->reward == best->reward) return {};
  nlohmann::json row = nlohmann::json::parse(best->item->task.asked);
  row.update({{"chosen", best->text},
              {"rejected", worst->text},
              {"chosen_reward", best->reward},
              {"rejected_reward", worst->reward}});
  return row.dump() + '\n';
}

}  // namespace

Pairs make_pairs(Engine& engine, const ModelFolder& folder, const Items& items, Reward& reward,
                 const PairSettings& settings) {
  const int64_t samples = settings.rollouts.samples;
  const Prompter prompter(folder);
  const Sampler sampler{prompter.tokenizer(), prompter.answer(items.all.front().prompt()).end_tokens,
                        settings.rollouts.max_tokens, samples, settings.temperature};
  Pairs pairs{.prompts = std::min(settings.prompts.value_or(INT64_MAX), std::ssize(items.all))};
  const Permutation order(std::ssize(items.all), random_key(settings.seed, RandomUse::data_order));
  constexpr int64_t kSamplesAtOnce = 16384;
  ProgressClock clock;
  for (int64_t first = 0; first < pairs.prompts; first += kSamplesAtOnce / samples) {
    std::vector<const Item*> some(std::min(kSamplesAtOnce / samples, pairs.prompts - first));
    for (int64_t index = 0; index < std::ssize(some); ++index) some[index] = &items.all[order(first + index)];
    std::vector<Rollout> rollouts =
        sampler.run(engine, some, random_bits(random_key(settings.seed, RandomUse::sampling), first));
    judge(rollouts, reward);
    for (const Rollout& rollout : rollouts)
      pairs.mean_reward += rollout.reward / static_cast<double>(pairs.prompts * samples);
    pairs.unended += std::ranges::count(rollouts, false, &Rollout::has_ended);
    for (size_t index = 0; index < some.size(); ++index) {
      const std::string line = line_of(std::span(rollouts).subspan(index * samples, samples));
      pairs.lines += line;
      pairs.count += line.empty() ? 0 : 1;
    }
    if (clock.is_due())
      log_progress(fmt::format("sampling: {} of {}", format_count(first + std::ssize(some)),
                               format_count(pairs.prompts, "prompt")));
  }
  return pairs;
}

}  // namespace octavo
