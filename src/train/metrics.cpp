#include "train/metrics.h"

#include <nlohmann/json.hpp>

#include "io/json_lines.h"

namespace octavo {
namespace {

constexpr int kHealthDigits = 4;
/// Steps from one line of experts.jsonl to the next. A large model's has thousands of numbers.
constexpr int64_t kLoadsEvery = 50;

std::string loads_line(const StepResult& step) {
  nlohmann::ordered_json line{{"format_version", kExpertsLogVersion}, {"step", step.step}};
  for (const auto& [layer, loads] : step.expert_loads) line["loads"][std::to_string(layer)] = loads;
  return line.dump() + "\n";
}

std::string health_line(int64_t step, const Health& health) {
  nlohmann::ordered_json line{{"step", step}};
  for (const LayerError& layer : health.layers) line["layers"][layer.name] = with_digits(layer.error, kHealthDigits);
  for (const TensorHealth& tensor : health.tensors) {
    line["tensors"][tensor.name] = figures_in_log(tensor);
  }
  return line.dump() + "\n";
}

void add_scalars(const Health& health, Figures& scalars) {
  for (const LayerError& layer : health.layers) scalars.emplace_back("fp8_error/" + layer.name, layer.error);
  if (health.tensors.empty()) return;
  scalars.emplace_back("fp8/most_saturated", std::ranges::max(health.tensors, {}, &TensorHealth::saturated).saturated);
  scalars.emplace_back("fp8/most_underflow", std::ranges::max(health.tensors, {}, &TensorHealth::underflow).underflow);
}

}  // namespace

MetricsLog::MetricsLog(const RunFolder& folder, int64_t last_step)
    : path_(cut_log(folder.metrics(), last_step)),
      file_(path_),
      health_(cut_log(folder.health(), last_step)),
      experts_(cut_log(folder.experts(), last_step)),
      tensorboard_(folder.tensorboard()) {}

void MetricsLog::add(const StepResult& step, double flops, const std::optional<Evaluation>& validation) {
  Figures figures{{"loss", step.loss},
                  {"lr", step.learning_rate},
                  {"grad_norm", step.grad_norm},
                  {"tokens_per_second", static_cast<double>(step.tokens) / step.seconds},
                  {"tflops", flops / step.seconds / 1e12}};
  if (const std::optional<double> most = step.max_expert_load()) {
    figures.emplace_back("max_expert_load", *most);
    if (step.step == 1 || step.step % kLoadsEvery == 0) AppendFile(experts_).append(loads_line(step));
  }
  figures.insert(figures.end(), step.figures.begin(), step.figures.end());
  if (validation) std::ranges::move(validation->as_validation(), std::back_inserter(figures));
  nlohmann::ordered_json line{{"step", step.step}, {"tokens", step.tokens}};
  for (const auto& [name, value] : figures) line[name] = value;
  if (step.skipped) line["skipped"] = true;
  file_.append(line.dump() + "\n");
  if (step.health) {
    AppendFile(health_).append(health_line(step.step, *step.health));
    add_scalars(*step.health, figures);
  }
  if (!events_) events_.emplace(tensorboard_, step.step);
  events_->add(step.step, figures);
}

void MetricsLog::complete(int64_t step, const Evaluation& validation) {
  std::string text = read_file(path_);
  const size_t start = text.rfind('\n', text.size() - 2) + 1;
  auto line = nlohmann::ordered_json::parse(text.substr(start), nullptr, false);
  if (!line.is_object() || line["step"] != step || line.contains("valid_loss")) return;
  const Figures figures = validation.as_validation();
  for (const auto& [name, value] : figures) line[name] = value;
  text.resize(start);
  write_file_atomically(path_, text + line.dump() + "\n");
  file_ = AppendFile(path_);
  events_.emplace(tensorboard_, step + 1).add(step, figures);
}

nlohmann::ordered_json figures_in_log(const TensorHealth& tensor) {
  nlohmann::ordered_json figures{{"amax", tensor.amax},
                                 {"scale", tensor.scale},
                                 {"saturated", tensor.saturated},
                                 {"flushed", tensor.flushed},
                                 {"underflow", tensor.underflow}};
  for (nlohmann::ordered_json& figure : figures) figure = with_digits(figure.get<double>(), kHealthDigits);
  return figures;
}

Health health_in(const nlohmann::json& line) {
  Health health;
  const nlohmann::json layers = line.value("layers", nlohmann::json());
  for (const auto& layer : layers.items())
    health.layers.push_back({layer.key(), number_in(layers, layer.key().c_str())});
  const nlohmann::json tensors = line.value("tensors", nlohmann::json());
  for (const auto& tensor : tensors.items()) {
    const nlohmann::json& in = tensor.value();
    health.tensors.push_back({tensor.key(), number_in(in, "amax"), number_in(in, "scale"), number_in(in, "saturated"),
                              number_in(in, "flushed"), number_in(in, "underflow")});
  }
  return health;
}

}  // namespace octavo
