#include "train/plan/forecast.h"

#include "core/log.h"
#include "model/hf/continued_adapter.h"
#include "train/benchmark.h"
#include "train/initial_model.h"

namespace octavo {
namespace {

// Assumed, and not measured.
constexpr double kShareOfLink = 0.8;
constexpr double kSecondsInACall = 10e-6;
constexpr double kSecondsInAHop = 2e-6;
constexpr double kChannelGibibytes = 0.5;

/// As Mesh::connect opens them.
int channels_of(const MeshShape& shape) {
  if (shape.experts > 1) return shape.experts < shape.data ? 3 : 2;
  return shape.size() == 1 ? 0 : shape.data > 1 && shape.tensor > 1 ? 3 : 1;
}

/// All that divide the model, and that the request allows.
std::vector<MeshShape> shapes_for(const PlanRequest& request, const ModelConfig& config) {
  const int64_t gpus = request.cluster.gpus;
  const int64_t tensor = request.tensor.value_or(1);
  const int64_t experts = request.experts.value_or(1);
  for (const auto& [flag, ranks] : {std::pair{"--tensor-parallel", tensor}, {"--expert-parallel", experts}}) {
    if (gpus % ranks != 0) reject("{} {} does not divide --gpus {}; change either", flag, ranks, gpus);
  }
  Placement::check(config, {gpus / tensor, tensor, Zero::none, experts});
  std::vector<MeshShape> shapes;
  for (int64_t ranks = 1; ranks <= std::min(gpus, kMostHeads); ++ranks) {
    if (gpus % ranks != 0) continue;
    MeshShape shape{gpus / ranks, ranks};
    if (config.mixture() != nullptr) shape = {.data = gpus, .experts = ranks};
    if (shape.tensor != request.tensor.value_or(shape.tensor) ||
        shape.experts != request.experts.value_or(shape.experts) ||
        !Placement::why_not_split(config, shape.tensor).empty() || !Placement::divides_experts(config, shape.experts))
      continue;
    for (int64_t zero = 0; zero <= (shape.data > 1 ? 3 : 0); ++zero) {
      shape.zero = static_cast<Zero>(zero);
      if (shape.data == 1 || zero == request.zero.value_or(zero)) shapes.push_back(shape);
    }
  }
  return shapes;
}

/// The time and the bytes of a step's collectives. Each group has a queue of its own beside the GPU's.
class Wires {
 public:
  Wires(SimulatedGpu& gpu, const Cluster& cluster, const MeshShape& shape)
      : gpu_(gpu),
        cluster_(cluster),
        mesh_{shape,
              group(shape.size(), 1),
              group(shape.data, shape.tensor),
              group(shape.tensor, 1),
              group(shape.experts, 1),
              group(shape.data / shape.experts, shape.experts)} {}

  const Mesh& mesh() const { return mesh_; }
  double bytes() const { return bytes_; }
  double waiting() const { return waiting_; }

 private:
  /// Of ranks that lie `stride` apart. Those on one machine can each use their own way into the network.
  Group group(int64_t size, int64_t stride) {
    const bool is_local = cluster_.gpus <= cluster_.gpus_per_node || cluster_.gpus_per_node % (size * stride) == 0;
    const auto ways = static_cast<double>(std::clamp<int64_t>(cluster_.gpus_per_node / stride, 1, size));
    const double speed =
        kShareOfLink * 1e9 * (is_local ? cluster_.link : std::min(cluster_.link, ways * cluster_.network));
    return {size, [this, speed, free_at = 0.0](const Transfer& transfer) mutable {
              double& now = gpu_.clock();
              free_at = std::max(free_at, now);
              if (transfer.timing != Transfer::Timing::joined)
                free_at +=
                    kSecondsInACall + static_cast<double>(transfer.hops) * kSecondsInAHop + transfer.bytes / speed;
              bytes_ += transfer.bytes;
              if (transfer.timing == Transfer::Timing::started) return;
              waiting_ += free_at - now;
              now = free_at;
            }};
  }

  SimulatedGpu& gpu_;
  const Cluster& cluster_;
  double bytes_ = 0;
  double waiting_ = 0;
  Mesh mesh_;
};

class Forecaster {
 public:
  explicit Forecaster(const PlanRequest& request) : request_(request), usual_(request.step) {
    usual_.global_batch.reset();
    config_ = resolve_shape(request.model, usual_);
    if (is_adapter(request.model)) {
      if (const std::optional<LoraSettings> own = lora_settings_of(ModelFolder(request.model, TokenizerUse::none)))
        usual_.continue_adapter(*own);
    }
    usual_.resolve(SimulatedGpu(request.cluster.gpu, real_backend()).info());
  }

  const ModelConfig& config() const { return config_; }
  int64_t least_memory() const { return least_memory_; }

  /// Of the micro-batches and the kinds of recomputation that the request leaves open.
  std::optional<Forecast> best(const MeshShape& shape) {
    const StepSettings& asked = request_.step;
    const int64_t rows = usual_.batch.value() * usual_.accumulate.value();
    StepSettings step = usual_;
    step.global_batch =
        asked.global_batch.value_or(rows * (asked.batch || asked.accumulate ? shape.data : shape.size()));
    if (*step.global_batch < shape.data) return {};
    const bool may_recompute = !asked.recompute && !asked.recompute_mlp;
    std::optional<Forecast> found;
    for (int64_t batch = asked.batch.value_or(*usual_.batch * shape.tensor); batch > 0;
         batch = asked.batch ? 0 : batch / 2) {
      step.batch = batch;
      step.divide_global_batch(shape.data);
      for (int level = 0; level < (may_recompute ? 3 : 1); ++level) {
        step.recompute_mlp = asked.recompute_mlp || level == 1;
        step.recompute = asked.recompute || level == 2;
        const std::optional<Forecast> one = attempt(shape, step);
        if (!one) continue;
        if (!found || one->step_seconds < found->step_seconds) found = one;
        if (level == 0) return found;  // a smaller micro-batch has nothing to gain
        break;
      }
    }
    return found;
  }

 private:
  std::unique_ptr<Backend> real_backend() const {
    return request_.step.device == DeviceChoice::cpu ? open_backend(DeviceChoice::cpu) : nullptr;
  }

  std::optional<Forecast> attempt(const MeshShape& shape, StepSettings step) {
    step.choose_optimizer(config_, !has_random_weights(request_.model));
    const bool is_cpu = step.device == DeviceChoice::cpu;
    SimulatedGpu::Sheet sheet = request_.cluster.gpu;
    if (!is_cpu) sheet.gibibytes -= channels_of(shape) * kChannelGibibytes;
    SimulatedGpu gpu(sheet, real_backend());
    Wires idle(gpu, request_.cluster, shape);
    TrainerOptions options = Trainer::fitted(gpu, step.trainer_options(config_, idle.mesh()));
    const Memory memory = Trainer::measure(gpu, options);
    least_memory_ = std::min(least_memory_, memory.total());
    if (!memory.fits(gpu)) return {};

    const auto trace = [&](int64_t micro_batches) {
      Wires wires(gpu, request_.cluster, shape);
      options.mesh = &wires.mesh();
      options.accumulate = micro_batches;
      gpu.clock() = 0;
      Trainer::trace(gpu, options);
      return std::array{wires.bytes(), is_cpu ? NAN : gpu.clock(), is_cpu ? NAN : wires.waiting()};
    };
    const std::array one = trace(1);
    const std::array two = trace(2);
    const auto whole = [&](size_t figure) {
      return one.at(figure) + static_cast<double>(step.accumulate.value() - 1) * (two.at(figure) - one.at(figure));
    };
    return Forecast{shape, step, memory.parts(), memory.total(), whole(0), whole(1), whole(2)};
  }

  const PlanRequest& request_;
  StepSettings usual_;  ///< with the sizes that one GPU would take
  ModelConfig config_;
  int64_t least_memory_ = INT64_MAX;
};

}  // namespace

Forecasts forecast_layouts(const PlanRequest& request) {
  Forecaster forecaster(request);
  const int64_t gpus = request.cluster.gpus;
  Forecasts result{forecaster.config()};
  for (const MeshShape& shape : shapes_for(request, result.config)) {
    if (auto found = forecaster.best(shape)) result.layouts.push_back(std::move(*found));
  }
  if (forecaster.least_memory() == INT64_MAX)
    reject("--global-batch leaves some of {} GPUs without a row; raise it", gpus);
  if (result.layouts.empty()) {
    reject(
        "no layout fits: the smallest needs at least {} on each GPU. Use more GPUs, a shorter --seq, "
        "--moment-precision fp8, --optimizer muon or, on trained weights, --lora-rank 16",
        format_bytes(forecaster.least_memory()));
  }
  const auto order = request.step.device == DeviceChoice::cpu ? &Forecast::bytes_sent : &Forecast::step_seconds;
  std::ranges::stable_sort(result.layouts, {}, [&](const Forecast& one) {
    return one.*order / static_cast<double>(one.step.global_batch.value());
  });
  return result;
}

}  // namespace octavo
