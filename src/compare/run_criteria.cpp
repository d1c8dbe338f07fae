#include <fmt/format.h>

#include "compare/criteria.h"
#include "core/log.h"
#include "core/statistics.h"

namespace octavo {
namespace {

/// So many steps on either side of a resume are compared.
constexpr int64_t kSeam = 20;
/// By how much one run's speed may differ from the next one's.
constexpr double kSpeedNoise = 0.03;

std::string some_of(const std::vector<std::string>& names) {
  constexpr size_t kNamed = 3;
  std::vector<std::string> named;
  for (const bool gradients : {true, false}) {
    const size_t most = named.size() + kNamed;
    for (const std::string& name : names) {
      if (is_gradient(name) == gradients && named.size() < most) named.push_back(name);
    }
  }
  const size_t rest = names.size() - named.size();
  return fmt::format("{}{}", fmt::join(named, ", "), rest > 0 ? fmt::format(" and {} more", rest) : "");
}

/// The mean of |second − first| over these steps, as a share of the loss.
double distance(const RunRecord& first, const RunRecord& second, int64_t from, int64_t to) {
  const std::span<const double> one = first.figure("loss").between(from, to);
  const std::span<const double> other = second.figure("loss").between(from, to);
  if (one.size() != other.size()) return NAN;
  double sum = 0;
  for (size_t i = 0; i < one.size(); ++i) {
    if (std::isfinite(one[i]) || std::isfinite(other[i]))
      sum += std::abs(other[i] - one[i]) / std::max(std::abs(one[i]), 1.0);
  }
  return sum / static_cast<double>(std::max<size_t>(one.size(), 1));
}

Criterion judge_health(const Candidacy& of) {
  if (of.health.layers.empty())
    return {.name = "health", .finding = "There are no figures: no layer ran in FP8, or none was measured."};
  const LayerError worst = std::ranges::max(of.health.layers, {}, &LayerError::error);
  std::string finding = fmt::format("The largest lasting error against BF16 is {:.1f}%, in {}; the limit is {:.1f}%.",
                                    100 * worst.error, worst.name, 100 * of.limits.layer_error);
  if (!of.faults.tensors.empty())
    finding += fmt::format(" FP8 loses too many values of {}.", some_of(of.faults.tensors));
  return {.name = "health",
          .verdict = passes_if(of.faults.layers.empty()),
          .finding = finding,
          .brief = fmt::format("{:.1f}% error", 100 * worst.error),
          .value = worst.error,
          .limit = of.limits.layer_error,
          .layers = of.faults.layers,
          .tensors = of.faults.tensors};
}

/// What went wrong in a run and not in its baseline, or nothing.
std::string trouble_of(const RunRecord& run, const RunRecord& base) {
  for (const nlohmann::json& event : run.events) {
    const bool is_new = event["event"] == "divergence" || (event.contains("cause") && !base.has_alarm(event["cause"]));
    if (is_new)
      return event.contains("detail") && event["detail"].is_string() ? event["detail"].get<std::string>() : "an alarm";
  }
  return run.skipped > base.skipped + run.steps / 1000 ? format_count(run.skipped, "step") + " skipped as not finite"
                                                       : "";
}

Criterion judge_stability(const Candidacy& of) {
  const auto found = [](Verdict verdict, const RunRecord& run, const std::string& text) {
    return Criterion{"stability", verdict, fmt::format("{}: {}.", run.folder.filename().string(), text)};
  };
  for (size_t seed = 0; seed < of.candidate.entries.size(); ++seed) {
    const RunRecord& run = of.candidate.entries[seed].run.value();
    const std::string trouble = trouble_of(run, of.baseline.entries[seed].run.value());
    if (!trouble.empty()) return found(Verdict::fail, run, trouble);
  }
  for (const Entry& entry : of.baseline.entries) {
    if (!entry.run.value().has_alarm("loss")) continue;
    const std::string trouble = trouble_of(entry.run.value(), {});
    return found(Verdict::inconclusive, entry.run.value(),
                 trouble + ". The baseline itself is unsound, so lower --lr or lengthen --warmup");
  }
  return {"stability", Verdict::pass, "No run diverged, raised an alarm, or skipped more steps than its baseline."};
}

Criterion judge_gradients(const Candidacy& of) {
  const auto spikes = [](const Side& side) {
    const std::vector<double> counts =
        of_each(side, [](const Entry& entry) { return static_cast<double>(entry.run.value().spikes()); });
    return std::accumulate(counts.begin(), counts.end(), 0.0);
  };
  const auto norm = [](const Side& side) {
    return mean_of(
        of_each(side, [](const Entry& entry) { return median_of(entry.run.value().figure("grad_norm").values); }));
  };
  const double own = spikes(of.candidate);
  const double base = spikes(of.baseline);
  const double limit =
      std::floor(of.limits.spike_ratio * base + 3 * std::sqrt(base + 1));  // small counts are mostly chance
  const double ratio = norm(of.candidate) / norm(of.baseline);
  const bool is_apart = norm(of.baseline) > 0 && (ratio > 10 || ratio < 0.1);
  return {.name = "gradients",
          .verdict = passes_if(own <= limit && !is_apart),
          .finding = fmt::format(
              "The gradient norm is typically {:.3g} against {:.3g}{}. Spikes: {} against {}; the limit is {}.",
              norm(of.candidate), norm(of.baseline), is_apart ? ", which is more than ten times apart" : "", own, base,
              limit),
          .brief = fmt::format("spikes: {} against {}", own, base),
          .value = own,
          .limit = limit};
}

/// Two runs on a GPU drift apart in any case, though hardly more than two precisions do.
Criterion judge_sameness(const Candidacy& of, const char* name, const std::string& subject,
                         std::pair<int64_t, int64_t> steps, double limit) {
  const RunRecord& run = of.candidate.entries.front().run.value();
  const double value = distance(run, of.candidate.repeat.value(), steps.first, steps.second);
  limit = of.comparison.repeats_exactly
              ? 0
              : std::fmax(limit, 2 * distance(run, of.baseline.entries.front().run.value(), steps.first, steps.second));
  return {.name = name,
          .verdict = passes_if(value <= limit),
          .finding = value == 0 ? subject + " gave the same losses, bit for bit."
                                : fmt::format("{} gave losses that differ by {:.2g}% on average; the limit is {:.2g}%.",
                                              subject, 100 * value, 100 * limit),
          .brief = value == 0 ? "exact" : fmt::format("{:.2g}% apart", 100 * value),
          .value = value,
          .limit = limit,
          .remedy = "--deterministic"};
}

Criterion judge_repeat(const Candidacy& of) {
  const int64_t pause = of.candidate.pause;
  return judge_sameness(of, "repeat", fmt::format("The first seed, run again for {},", format_count(pause, "step")),
                        {1, pause}, of.limits.loss_gap);
}

Criterion judge_resume(const Candidacy& of) {
  const RunRecord& again = of.candidate.repeat.value();
  const int64_t pause = of.candidate.pause;
  const int64_t last = of.comparison.repeats_exactly ? again.steps : std::min(again.steps, pause + kSeam);
  const double before = distance(of.candidate.entries.front().run.value(), again, pause + 1 - kSeam, pause);
  return judge_sameness(of, "resume", fmt::format("Saved at step {} and resumed, it", pause), {pause + 1, last},
                        std::max(3 * before, of.limits.loss_gap / 2));
}

bool is_on_gpu(const Candidacy& of) {
  return of.baseline.entries.front().run.value().last("gpu") == true &&
         of.candidate.entries.front().run.value().last("gpu") == true;
}

Criterion judge_speed(const Candidacy& of) {
  const auto rate = [](const Entry& entry) { return entry.run.value().tokens_per_second(); };
  const double own = median_of(of_each(of.candidate, rate));
  const double base = median_of(of_each(of.baseline, rate));
  const bool is_delayed = of.candidate.entries.front().precision.recipe.kind == RecipeKind::delayed;
  return {.name = "speed",
          .verdict = is_on_gpu(of) && std::isfinite(own / base)
                         ? passes_if(own / base >= of.limits.speedup * (1 - kSpeedNoise))
                         : Verdict::none,
          .finding = fmt::format("{} tokens a second against {}: {:.2f} times as fast{}", format_rounded(own),
                                 format_rounded(base), own / base,
                                 is_on_gpu(of) ? fmt::format("; the limit is {:.2f}, give or take {:.0f}%.",
                                                             of.limits.speedup, 100 * kSpeedNoise)
                                               : ". FP8 is emulated on a CPU, so this decides nothing."),
          .brief = fmt::format("{:.2f}×{}", own / base, is_on_gpu(of) ? "" : ", emulated"),
          .value = own / base,
          .limit = of.limits.speedup,
          .remedy = is_delayed ? "--precision bf16" : "--recipe delayed"};
}

Criterion judge_memory(const Candidacy& of) {
  const auto peak = [](const Entry& entry) { return entry.run.value().peak_gib(); };
  const double own = median_of(of_each(of.candidate, peak));
  const double base = median_of(of_each(of.baseline, peak));
  Criterion criterion{.name = "memory",
                      .finding = "The peak memory is not on record.",
                      .value = own / base,
                      .limit = of.limits.memory_ratio.value_or(NAN),
                      .remedy = "--weight-layouts one --moment-precision fp8"};
  if (!std::isfinite(own / base)) return criterion;
  criterion.finding =
      fmt::format("The peak memory is {:.2f} GiB against {:.2f}: {:.2f} times as much", own, base, own / base);
  if (!is_on_gpu(of)) {
    criterion.finding += ". FP8 is emulated on a CPU, so this decides nothing";
  } else if (of.limits.memory_ratio) {
    criterion.verdict = passes_if(own / base <= criterion.limit);
    criterion.finding += fmt::format("; the limit is {:.2f}", criterion.limit);
  }
  criterion.brief = fmt::format("{:.2f}×{}", own / base, is_on_gpu(of) ? "" : ", emulated");
  criterion.finding += '.';
  return criterion;
}

}  // namespace

std::vector<Criterion> judge_runs(const Candidacy& candidacy) {
  std::vector<Criterion> criteria{judge_health(candidacy), judge_stability(candidacy), judge_gradients(candidacy)};
  if (candidacy.candidate.repeat) criteria.insert(criteria.end(), {judge_repeat(candidacy), judge_resume(candidacy)});
  criteria.insert(criteria.end(), {judge_speed(candidacy), judge_memory(candidacy)});
  return criteria;
}

}  // namespace octavo
