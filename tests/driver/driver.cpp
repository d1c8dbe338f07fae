// Runs a job that a Python test describes in JSON, and writes the results beside that file.
//
//   test_driver casts DEVICE JOB.json   every BF16 value, cast to both FP8 formats
//   test_driver steps DEVICE JOB.json   the trainer's steps on exact batches

#include <nlohmann/json.hpp>

#include <iostream>
#include <numeric>

#include "backend/devices.h"
#include "io/file.h"
#include "io/json.h"
#include "model/hf/model_folder.h"
#include "model/hf/weight_files.h"
#include "train/step/trainer.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

json casts(Backend& backend, const json& job) {
  const Buffer memory = backend.allocate(1 << 20);
  Arena arena(memory.get(), 1 << 20);
  const Tensor values = arena.matrix(DType::bf16, 256, 256);
  std::vector<uint16_t> patterns(values.size());
  std::iota(patterns.begin(), patterns.end(), 0);
  backend.upload<uint16_t>(patterns, values.as<uint16_t>());
  auto* scale = static_cast<Scale*>(arena.bytes(sizeof(Scale)));
  backend.upload<Scale>(std::vector<Scale>{{.multiplier = job["scale"]}}, scale);
  json result;
  for (const DType format : {DType::e4m3, DType::e5m2}) {
    const Tensor codes = arena.matrix(format, 256, 256);
    backend.run(Cast{values, {.fp8 = codes, .scale = scale}}, arena);
    result[name_of(format)] = backend.download(codes.as<uint8_t>(), codes.size());
  }
  return result;
}

TrainerOptions options_of(const json& job, const ModelConfig& config) {
  const auto dtype = [&](const char* key) { return job[key] == "fp32" ? DType::f32 : DType::bf16; };
  const std::map<std::string, RecipeKind> recipes{
      {"delayed", RecipeKind::delayed}, {"current", RecipeKind::current}, {"block", RecipeKind::block}};
  const json kept = job.value("in_bf16", json::object());
  const Bf16Layers in_bf16{kept.value("first", 0), kept.value("last", 0),
                           kept.value("names", std::vector<std::string>{})};
  std::optional<LoraSettings> lora;
  if (job.contains("lora")) lora = {job["lora"]["rank"], job["lora"]["alpha"], job["lora"]["targets"]};
  const Recipe recipe{
      .kind = recipes.at(job["recipe"]),
      .history = job["history"],
      .margin = job["margin"],
      .formats = job["hybrid"] ? Fp8Formats::hybrid : Fp8Formats::e4m3,
      .fast_accumulation = job.value("fast_accumulation", false) ? FastAccumulation::all : FastAccumulation::off};
  const json& shape = job["shape"];
  return {.config = config,
          .numerics = {.activations = dtype("activations"),
                       .weights = dtype("weights"),
                       .fp8_blocks = job["fp8_blocks"],
                       .fp8_head = job["fp8_head"],
                       .recipe = recipe,
                       .in_bf16 = in_bf16,
                       .fp8_swiglu_inputs = job.value("fp8_swiglu_inputs", false)},
          .shape = {shape["tokens"], shape["longest"], shape["documents"], shape["equal_rows"]},
          .accumulate = std::ssize(job["steps"][0]),
          .recompute = {job.value("recompute", false) ? Recompute::layer : Recompute::none},
          .adam = {.beta1 = job["beta1"], .epsilon = job["epsilon"], .clip = job["clip"]},
          .lora = lora,
          .dropout = job.value("dropout", 0.0),
          .balancing = {job.value("balance_loss", 0.0)}};
}

/// With β₁ = 0 and no clipping, the first moments are the last step's gradients.
json steps(Backend& backend, const json& job, const fs::path& out) {
  const ModelFolder folder(job["model"].get<std::string>());
  Trainer trainer(backend, options_of(job, folder.config()));
  folder.load_weights(backend, trainer.model());
  if (trainer.model().lora()) {
    load_parameters(backend, trainer.model(), trainer.model().weights(), out / "adapter/adapter_model.safetensors");
  }
  json result;
  int64_t step = 0;
  for (const json& listed : job["steps"]) {
    std::vector<Batch> batches;
    for (const json& batch : listed)
      batches.push_back({batch["tokens"], batch["targets"], batch["weights"], batch["lengths"]});
    if (step == 0) trainer.start(batches.front(), {});
    trainer.submit(++step, job["rate"], batches);
    const StepResult done = trainer.collect();
    result["losses"].push_back(done.loss);
    result["grad_norms"].push_back(done.grad_norm);
  }
  save_parameters(backend, trainer.model(), trainer.optimizer().moments().first, out / "moments.safetensors");
  save_parameters(backend, trainer.model(), trainer.model().weights(), out / "weights.safetensors");
  return result;
}

void run(const std::vector<std::string>& arguments) {
  const fs::path file = arguments.at(3);
  const json job = read_json(file);
  const std::unique_ptr<Backend> backend =
      open_backend(arguments[2] == "cuda" ? DeviceChoice::cuda : DeviceChoice::cpu);
  std::cout << (arguments[1] == "casts" ? casts(*backend, job) : steps(*backend, job, file.parent_path()));
}

}  // namespace
}  // namespace octavo

int main(int count, char** words) {
  try {
    octavo::run({words, words + count});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
