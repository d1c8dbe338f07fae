#include "compare/criteria.h"

#include <fmt/format.h>

#include "core/log.h"
#include "core/statistics.h"
#include "train/guard/ladder.h"

namespace octavo {
namespace {

/// So many steps on either side of a resume are compared.
constexpr int64_t kSeam = 20;

template <class Take>
std::vector<double> each(const Side& side, const Take& take) {
  std::vector<double> values;
  for (const Entry& entry : side.entries) values.push_back(take(entry));
  return values;
}

template <class Take>
double total(const Side& side, const Take& take) {
  const std::vector<double> values =
      each(side, [&](const Entry& entry) { return static_cast<double>(take(entry.run.value())); });
  return std::accumulate(values.begin(), values.end(), 0.0);
}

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

class Judge {
 public:
  Judge(const Comparison& comparison, const Side& candidate)
      : comparison_(comparison), limits_(comparison.limits), baseline_(comparison.baseline), candidate_(candidate) {
    HealthTable table;
    for (const Entry& entry : candidate.entries) {
      if (entry.run) table.merge(entry.run->lasting.list());
    }
    health_ = table.list();
    faults_ = faults_in(health_, limits_.layer_error);
  }

  std::vector<Criterion> all() const {
    std::vector<Criterion> criteria;
    const bool is_whole = std::ranges::none_of(candidate_.entries, &Entry::has_diverged);
    for (const char* name : {"loss", "bleu", "chrf", "exact_match", "choice_accuracy"}) {
      if (is_whole && baseline_.entries.front().answers.scores.contains(name)) criteria.push_back(score(name));
    }
    if (is_whole && std::isfinite(candidate_.entries.front().agreement.same_choice)) criteria.push_back(agreement());
    if (!health_.layers.empty()) criteria.push_back(health());
    if (comparison_.has_runs()) criteria.insert(criteria.end(), {stability(), spikes()});
    if (candidate_.repeat) criteria.insert(criteria.end(), {repeat(*candidate_.repeat), resume(*candidate_.repeat)});
    if (comparison_.has_runs()) criteria.insert(criteria.end(), {speed(), memory()});
    for (Criterion& criterion : criteria) {
      if (criterion.verdict != Verdict::fail) criterion.remedy.clear();
    }
    return criteria;
  }

 private:
  static Verdict passes_if(bool holds) { return holds ? Verdict::pass : Verdict::fail; }

  /// What the guard would do, unless the flags have made FP8 coarser than it need be.
  std::string safer() const {
    const PrecisionSettings& precision = candidate_.entries.front().precision;
    if (precision.compute != Precision::fp8) return "--precision bf16";
    if (precision.recipe.kind != RecipeKind::block && precision.recipe.margin > 2) return "--margin 0";
    if (precision.recipe.kind != RecipeKind::block && precision.recipe.formats == Fp8Formats::e4m3)
      return "--fp8-format hybrid";
    if (precision.moments == Precision::fp8 && faults_.layers.empty()) return "--moment-precision auto";
    const Fallback next = Fallback().after(faults_, precision, comparison_.blocks, comparison_.device);
    const bool may_keep_ends =
        next.bf16 && faults_.layers.empty() && comparison_.blocks > 3 && precision.in_bf16.last == 0;
    return may_keep_ends ? "--bf16-first 1 --bf16-last 1 --head-precision bf16" : next.flags();
  }

  /// Says how far the gap can be trusted. `unit` writes a gap as the finding does.
  Criterion from_gap(Criterion criterion, const Gap& gap, const std::function<std::string(double)>& unit) const {
    criterion.verdict = gap.verdict;
    criterion.value = gap.value;
    criterion.noise = gap.noise;
    if (std::isfinite(gap.noise)) criterion.finding += " ± " + unit(gap.noise);
    criterion.finding += fmt::format("; the limit is {}.", unit(criterion.limit));
    if (gap.verdict != Verdict::inconclusive) return criterion;
    if (!comparison_.has_runs()) {
      criterion.finding += gap.more_samples && std::isfinite(gap.noise)
                               ? fmt::format(" {:.2g} times as much data would settle it.",
                                             1 + static_cast<double>(*gap.more_samples) / kExamParts)
                               : " The data is too little, or the gap too near the limit, to settle it.";
    } else if (gap.more_samples) {
      criterion.more_seeds = gap.more_samples;
      criterion.finding +=
          fmt::format(" {}{} would settle it.", std::isfinite(gap.noise) ? "" : "One seed shows no spread: at least ",
                      format_count(*gap.more_samples, "more seed"));
    } else {
      criterion.finding += " It is too near the limit for more seeds to settle it.";
    }
    return criterion;
  }

  /// Between runs the samples are seeds, and between two models they are parts of the data.
  Criterion score(const std::string& name) const {
    const auto value = [&](const Entry& entry) { return entry.answers.scores.at(name).value; };
    const auto samples = [&](const Side& side) {
      return comparison_.has_runs() ? each(side, value) : side.entries.front().answers.scores.at(name).parts;
    };
    const double base = mean_of(each(baseline_, value));
    const double own = mean_of(each(candidate_, value));
    const bool is_loss = name == "loss";
    const double factor = is_loss ? 1 / std::max(std::abs(base), 1.0) : -1;
    std::vector<double> gaps = samples(candidate_);
    std::ranges::transform(gaps, samples(baseline_), gaps.begin(),
                           [&](double a, double b) { return (a - b) * factor; });
    const double limit = is_loss ? limits_.loss_gap : limits_.score_drop;
    const Gap gap((own - base) * factor, gaps, limit);
    const auto unit = [&](double size) {
      return is_loss ? fmt::format("{:.2f}%", 100 * size) : fmt::format("{:.2f}", size);
    };
    const int digits = is_loss ? 4 : 2;
    return from_gap(
        {.name = name,
         .finding = fmt::format("{} is {:.{}f} against {:.{}f}: {} by {}", title_of(name), own, digits, base, digits,
                                gap.value < 0 ? "better" : "worse", unit(std::abs(gap.value))),
         .limit = limit,
         .remedy = safer()},
        gap, unit);
  }

  Criterion agreement() const {
    const auto same = [](const Entry& entry) { return entry.agreement.same_choice; };
    const double value = mean_of(each(candidate_, same));
    const double divergence = mean_of(each(candidate_, [](const Entry& entry) { return entry.agreement.divergence; }));
    std::string finding = fmt::format(
        "The likeliest next token is the baseline's at {:.1f}% of places, and the KL divergence is {:.2g} nats",
        100 * value, divergence);
    if (const double seeds = median_of(each(baseline_, same)); std::isfinite(seeds)) {
      finding += fmt::format("; two seeds of the baseline agree at {:.1f}%", 100 * seeds);
    }
    if (limits_.agreement) finding += fmt::format("; the limit is {:.1f}%", 100 * *limits_.agreement);
    return {.name = "agreement",
            .verdict = limits_.agreement ? passes_if(value >= *limits_.agreement) : Verdict::none,
            .finding = finding + ".",
            .value = value,
            .limit = limits_.agreement.value_or(NAN),
            .remedy = safer()};
  }

  Criterion health() const {
    const LayerError worst = std::ranges::max(health_.layers, {}, &LayerError::error);
    std::string finding = fmt::format("The largest lasting error against BF16 is {:.1f}%, in {}; the limit is {:.1f}%.",
                                      100 * worst.error, worst.name, 100 * limits_.layer_error);
    if (!faults_.tensors.empty()) finding += fmt::format(" FP8 loses too many values of {}.", some_of(faults_.tensors));
    return {.name = "health",
            .verdict = passes_if(faults_.layers.empty()),
            .finding = finding,
            .value = worst.error,
            .limit = limits_.layer_error,
            .remedy = safer(),
            .layers = faults_.layers,
            .tensors = faults_.tensors};
  }

  Criterion stability() const {
    const auto skipped = [](const RunRecord& run) { return run.skipped; };
    Criterion criterion{.name = "stability", .value = 0, .limit = 0, .remedy = safer()};
    for (size_t seed = 0; seed < candidate_.entries.size(); ++seed) {
      const RunRecord& run = candidate_.entries[seed].run.value();
      const RunRecord& base = baseline_.entries[seed].run.value();
      const bool has_new_alarm = run.alarms() > 0 && base.alarms() == 0;
      if (run.ending() != "divergence" && !has_new_alarm && run.skipped <= base.skipped + run.steps / 1000) continue;
      if (criterion.value++ > 0) continue;
      const nlohmann::json detail = run.last("detail");
      criterion.finding =
          fmt::format("{}: {}", run.folder.filename().string(),
                      detail.is_string() ? detail.get<std::string>()
                                         : format_count(run.skipped, "step") + " skipped as not finite");
      if (!criterion.finding.ends_with('.')) criterion.finding += '.';
    }
    criterion.verdict = passes_if(criterion.value == 0);
    if (criterion.value == 0) {
      criterion.finding =
          fmt::format("No run diverged, or raised an alarm that its baseline did not. Steps skipped: {} against {}.",
                      total(candidate_, skipped), total(baseline_, skipped));
    }
    return criterion;
  }

  Criterion spikes() const {
    const auto count = [](const RunRecord& run) { return run.spikes(); };
    const auto norm = [](const Entry& entry) { return median_of(entry.run.value().figure("grad_norm").values); };
    const double own = total(candidate_, count);
    const double base = total(baseline_, count);
    const double limit =
        std::floor(limits_.spike_ratio * base + 3 * std::sqrt(base + 1));  // counts this small are mostly chance
    return {.name = "gradients",
            .verdict = passes_if(own <= limit),
            .finding = fmt::format(
                "The gradient norm is typically {:.3g} against {:.3g}. Spikes: {} against {}; the limit is {}.",
                mean_of(each(candidate_, norm)), mean_of(each(baseline_, norm)), own, base, limit),
            .value = own,
            .limit = limit,
            .remedy = safer()};
  }

  Criterion same_curve(const char* name, const std::string& subject, double value, double limit) const {
    if (comparison_.repeats_exactly) limit = 0;
    return {.name = name,
            .verdict = passes_if(value <= limit),
            .finding = value == 0
                           ? subject + " gave the same losses, bit for bit."
                           : fmt::format("{} gave losses that differ by {:.2g}% on average; the limit is {:.2g}%.",
                                         subject, 100 * value, 100 * limit),
            .value = value,
            .limit = limit,
            .remedy = "--deterministic"};
  }

  Criterion repeat(const RunRecord& again) const {
    return same_curve("repeat",
                      fmt::format("The first seed, run again for {},", format_count(candidate_.pause, "step")),
                      distance(candidate_.entries.front().run.value(), again, 1, candidate_.pause), limits_.loss_gap);
  }

  /// Two runs on a GPU drift apart in any case, and a resume must only not add to that.
  Criterion resume(const RunRecord& again) const {
    const RunRecord& run = candidate_.entries.front().run.value();
    const int64_t pause = candidate_.pause;
    const int64_t last = comparison_.repeats_exactly ? again.steps : std::min(again.steps, pause + kSeam);
    return same_curve("resume", fmt::format("Saved at step {} and resumed, it", pause),
                      distance(run, again, pause + 1, last),
                      std::max(3 * distance(run, again, pause + 1 - kSeam, pause), limits_.loss_gap / 2));
  }

  bool is_on_gpu() const {
    return baseline_.entries.front().run.value().last("gpu") == true &&
           candidate_.entries.front().run.value().last("gpu") == true;
  }

  Criterion speed() const {
    const auto rate = [](const Entry& entry) { return entry.run.value().tokens_per_second(); };
    const double own = median_of(each(candidate_, rate));
    const double base = median_of(each(baseline_, rate));
    const bool is_delayed = candidate_.entries.front().precision.recipe.kind == RecipeKind::delayed;
    return {
        .name = "speed",
        .verdict = is_on_gpu() && std::isfinite(own / base) ? passes_if(own / base >= limits_.speedup) : Verdict::none,
        .finding = fmt::format("{:.0f} tokens a second against {:.0f}: {:.2f} times as fast{}", own, base, own / base,
                               is_on_gpu() ? fmt::format("; the limit is {:.2f}.", limits_.speedup)
                                           : ". FP8 is emulated on a CPU, so this decides nothing."),
        .value = own / base,
        .limit = limits_.speedup,
        .remedy = is_delayed ? "--precision bf16, or a larger --batch" : "--recipe delayed"};
  }

  Criterion memory() const {
    const auto peak = [](const Entry& entry) { return entry.run.value().peak_gib(); };
    const double own = median_of(each(candidate_, peak));
    const double base = median_of(each(baseline_, peak));
    Criterion criterion{.name = "memory",
                        .finding = "The peak memory is not on record.",
                        .value = own / base,
                        .limit = limits_.memory_ratio.value_or(NAN),
                        .remedy = "--weight-layouts one --moment-precision fp8"};
    if (!std::isfinite(own / base)) return criterion;
    criterion.finding =
        fmt::format("The peak memory is {:.2f} GiB against {:.2f}: {:.2f} times as much", own, base, own / base);
    if (!is_on_gpu()) {
      criterion.finding += ". FP8 is emulated on a CPU, so this decides nothing";
    } else if (limits_.memory_ratio) {
      criterion.verdict = passes_if(own / base <= criterion.limit);
      criterion.finding += fmt::format("; the limit is {:.2f}", criterion.limit);
    }
    criterion.finding += '.';
    return criterion;
  }

  const Comparison& comparison_;
  const Limits& limits_;
  const Side& baseline_;
  const Side& candidate_;
  Health health_;  ///< the worst that lasted, of any seed
  Alarm faults_;
};

}  // namespace

std::vector<Criterion> judge(const Comparison& comparison, const Side& candidate) {
  return Judge(comparison, candidate).all();
}

std::string title_of(std::string name) {
  if (name == "bleu" || name == "chrf") return name == "bleu" ? "BLEU" : "chrF";
  std::ranges::replace(name, '_', ' ');
  name[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(name[0])));
  return name;
}

}  // namespace octavo
