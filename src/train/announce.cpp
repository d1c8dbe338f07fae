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

}  // namespace

void announce(const TrainSettings& settings, const TrainingJob& job) {
  const RunState& state = job.state;
  const Dataset& data = job.data;
  const double epochs = static_cast<double>(job.rates.steps) * static_cast<double>(state.rows_per_step) /
                        static_cast<double>(data.loader.sizes().training_rows * settings.objective.reuse);
  const char* noun = job.start == Start::rewards ? "prompt" : job.items ? "pair" : "row";
  note("Data: {}. {} of {}{}, which is {}.",
       job.items ? format_count(data.loader.sizes().rows, noun) : describe_data(data, state.sequence),
       format_count(job.rates.steps, "step"), format_count(state.rows_per_step, noun),
       job.items ? "" : " of " + format_count(state.sequence, "token"), format_amount(epochs, "epoch"));
  for (size_t source = 0; const InputReport& input : data.inputs) {
    if (settings.data.mix.empty() || (input.has_examples && input.examples == 0)) continue;
    note("Mix: the run goes through {} {}.", input.name,
         format_amount(epochs * data.loader.passes_over(source++), "time"));
  }
  if (settings.data.valid_split) {
    note("Held out {}, and left out {} more that show their sources.",
         format_count(data.total(&InputReport::held_out), "example"),
         format_count(data.total(&InputReport::overlapping)));
  } else if (!job.holds_out) {
    warn(
        "all of the data is both trained and validated on, so the validation loss is a training loss; to hold some "
        "out, give --valid other data, or use --valid-split");
  } else if (const int64_t overlapping = data.total(&InputReport::overlapping); overlapping > 0) {
    note("Left out {} whose text is in the validation data.", format_count(overlapping, "overlapping example"));
  }
  if (!job.directions.empty()) note("Translation: {}.", Translation{.pairs = job.directions}.describe_pairs());
  note("Schedule for {}: rate {:.3g}, {} of warm-up, weight decay {:g}.", defaults_for(job.start).name, job.rates.peak,
       format_count(job.rates.warmup, "step"), settings.step.adam.weight_decay);
}

}  // namespace octavo
