#include <omp.h>

#include "core/log.h"
#include "train/job.h"

namespace octavo {
namespace {

std::string describe_data(const Dataset& data, int64_t length) {
  const int64_t tokens = data.total(&InputReport::tokens);
  if (!data.has_examples()) return format_count(tokens, "token");
  const int64_t rows = data.loader.sizes().rows;
  return fmt::format("{}; {}, {} trained, in {}, {:.1f}% full",
                     format_count(data.total(&InputReport::examples), "example"), format_count(tokens, "token"),
                     format_count(data.total(&InputReport::trained_tokens)), format_count(rows, "row"),
                     100 * static_cast<double>(tokens) / static_cast<double>(rows * length));
}

/// "1 epoch" or "2.5 epochs"
std::string format_amount(double amount, std::string_view noun) {
  const std::string digits = fmt::format("{:.3g}", amount);
  return fmt::format("{} {}{}", digits, noun, digits == "1" ? "" : "s");
}

/// Rough: a wider model uses a GPU better, and a CPU core gives a few dozen GFLOP/s.
double expected_seconds(const TrainSettings& settings, const TrainingJob& job, const DeviceInfo& device) {
  const auto width = static_cast<double>(job.config.hidden_size);
  const bool is_fp8 = settings.step.precision.compute == Precision::fp8;
  const double rate = device.gpu
                          ? device.peak_flops * (is_fp8 ? 1.2 * width / (width + 1100) : 0.65 * width / (width + 500))
                          : omp_get_max_threads() * 90e9 * width / (width + 128);
  const double tokens = static_cast<double>(job.data.total(&InputReport::tokens)) * job.epochs(1) *
                        static_cast<double>(job.rates.steps - job.state.step) /
                        static_cast<double>(job.rates.planned_steps());
  const int64_t document = job.data.has_examples() ? 1 : job.state.sequence;
  return tokens * (job.config.training_flops(document, !job.state.lora.empty()) + job.teacher_flops) /
         (rate * static_cast<double>(settings.step.layout.shape().size()));
}

void announce_schedule(const TrainSettings& settings, const TrainingJob& job, const DeviceInfo& device) {
  const ObjectiveSettings& objective = settings.objective;
  note("Optimizer: {}{}.", name_of(settings.step.optimizer),
       job.optimizer_reason.empty() ? "" : ", since " + job.optimizer_reason);
  std::string more = objective.dropout > 0 ? fmt::format(", dropout {:g}", objective.dropout) : "";
  if (objective.label_smoothing > 0) more += fmt::format(", label smoothing {:g}", objective.label_smoothing);
  note("Schedule for {}: rate {:.3g}, {} of warm-up, weight decay {:g}{}; {}.", defaults_for(job.start).name,
       job.rates.peak, format_count(job.rates.warmup, "step"), settings.step.adam.weight_decay, more,
       name_of(job.rates.kind));
  if (job.is_cut_short)
    warn("to finish in good time on a CPU, the run sees only part of the data; --epochs 1 trains on all of it");
  const double seconds = expected_seconds(settings, job, device);
  if (!job.items && std::isfinite(seconds) && seconds > 0) {
    note("Expected time: about {}{}.", format_duration(std::ceil(seconds)),
         settings.patience > 0 ? ", or less if the validation loss stops falling" : "");
  }
}

}  // namespace

void announce(const TrainSettings& settings, const TrainingJob& job, const DeviceInfo& device) {
  const RunState& state = job.state;
  const Dataset& data = job.data;
  const double epochs = job.epochs(settings.objective.reuse);
  const char* noun = job.start == Start::rewards ? "prompt" : job.items ? "pair" : "row";
  note("Data: {}. {} of {}{}, which is {}.",
       job.items ? format_count(data.loader.sizes().rows, noun) : describe_data(data, state.sequence),
       format_count(job.rates.planned_steps(), "step"), format_count(state.rows_per_step, noun),
       job.items ? "" : " of " + format_count(state.sequence, "token"), format_amount(epochs, "epoch"));
  for (size_t source = 0; const InputReport& input : data.inputs) {
    if (settings.data.mix.empty() || (input.has_examples && input.examples == 0)) continue;
    note("Mix: the run goes through {} {}.", input.name,
         format_amount(epochs * data.loader.passes_over(source++), "time"));
  }
  if (settings.data.valid_split > 0 && !data.has_examples()) {
    note("Held out {} of the text.", format_count(data.total(&InputReport::held_out), "token"));
  } else if (settings.data.valid_split > 0) {
    const int64_t overlapping = data.total(&InputReport::overlapping);
    note("Held out {} to validate on{}.", format_count(data.total(&InputReport::held_out), "example"),
         overlapping > 0 ? fmt::format(", and left out {} more with the same text", format_count(overlapping)) : "");
  } else if (!job.holds_out) {
    warn(
        "all of the data is both trained and validated on, so the validation loss is a training loss; to hold some "
        "out, give --valid other data, or use --valid-split");
  } else if (const int64_t overlapping = data.total(&InputReport::overlapping); overlapping > 0) {
    note("Left out {} whose text is in the validation data.", format_count(overlapping, "overlapping example"));
  }
  if (!job.directions.empty()) {
    const bool helps = settings.trains_reverse == Switch::on && !settings.data.both_directions;
    note("Translation: {}{}.", Translation{.pairs = job.directions}.describe_pairs(),
         helps ? ", and the reverse only to help the training" : "");
  }
  announce_schedule(settings, job, device);
}

}  // namespace octavo
