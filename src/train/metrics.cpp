#include "train/metrics.h"

#include <nlohmann/json.hpp>

#include <fstream>

namespace octavo {
namespace {

std::filesystem::path cut_after(const std::filesystem::path& file, int64_t last_step) {
  std::ifstream in(file, std::ios::binary);
  if (!in) return file;
  uintmax_t read = 0;
  uintmax_t kept = 0;
  for (std::string line; std::getline(in, line) && !in.eof();) {  // a last line with no end is half written
    read += line.size() + 1;
    const nlohmann::json entry = nlohmann::json::parse(line, nullptr, false);
    if (!entry.is_object() || !entry.contains("step") || !entry["step"].is_number()) continue;
    if (entry["step"] > last_step) break;
    kept = read;
  }
  std::filesystem::resize_file(file, kept);
  return file;
}

}  // namespace

MetricsLog::MetricsLog(const std::filesystem::path& file, int64_t last_step) : file_(cut_after(file, last_step)) {}

void MetricsLog::add(const StepResult& step, double flops, const std::optional<Evaluation>& validation) {
  const double rate = static_cast<double>(step.tokens) / step.seconds;
  nlohmann::ordered_json line{{"step", step.step},         {"loss", step.loss},
                              {"lr", step.learning_rate},  {"grad_norm", step.grad_norm},
                              {"tokens_per_second", rate}, {"tflops", flops / step.seconds / 1e12}};
  for (const auto& [name, value] : step.figures) line[name] = value;
  if (step.skipped) line["skipped"] = true;
  if (validation) {
    line["valid_loss"] = validation->loss;
    if (validation->figures.empty()) line["valid_bits_per_byte"] = validation->bits_per_byte;
    for (const auto& [name, value] : validation->figures) line["valid_" + name] = value;
  }
  file_.append(line.dump() + "\n");
}

}  // namespace octavo
