#include "train/sensitivity/layer_costs.h"

#include "infer/calibration.h"
#include "ops/transfer.h"
#include "train/step/pass.h"

namespace octavo {
namespace {

constexpr int64_t kMeasuredTokens = 512;

/// Runs a BF16 pass on another back end, and after each layer's GEMMs measures what FP8 would have changed.
class Probe final : public Backend {
 public:
  /// Keeps a reference to `real`.
  Probe(Backend& real, const Model& model, int64_t rows, Arena& arena) : real_(real), tokens_(rows) {
    for (const Parameter& matrix : model.layout().all()) {
      if (matrix.role != Parameter::Role::linear) continue;
      Tensor& error = layers_.emplace_back().error;
      if (matrix.experts > 0) {
        const int64_t slots = Routing::most_slots(model.config().mixture()->router, rows, kSlotsInUnit);
        error = arena.matrix(DType::bf16, slots, matrix.rows / matrix.experts);
      } else if (matrix.takes_fp8()) {
        error = arena.matrix(DType::bf16, rows, matrix.rows);
      }
    }
  }

  std::vector<double> costs() const {
    std::vector<double> all(layers_.size());
    std::ranges::transform(layers_, all.begin(), &Layer::cost);
    return all;
  }

  const DeviceInfo& info() const override { return real_.info(); }
  int64_t free_memory() const override { return real_.free_memory(); }
  int64_t used_memory() const override { return real_.used_memory(); }
  Buffer allocate(int64_t bytes) override { return real_.allocate(bytes); }
  Buffer allocate_staging(int64_t bytes) override { return real_.allocate_staging(bytes); }
  void copy(const Tensor& from, const Tensor& to) override { real_.copy(from, to); }
  std::unique_ptr<Event> mark() override { return real_.mark(); }
  void synchronize() override { real_.synchronize(); }
  void rehearse(const Work& work) override { work(); }
  Work record(const Work& work) override { return work; }

 private:
  struct Layer {
    Tensor error;  ///< of its output; absent for a layer that is never in FP8
    const void* weight = nullptr;
    double cost = 0;
  };

  void execute(const Op& op, Arena& scratch) override {
    const auto* grouped = std::get_if<GroupedGemm>(&op);
    const Gemm* gemm = grouped != nullptr ? &grouped->whole : std::get_if<Gemm>(&op);
    if (gemm != nullptr && !gemm->a_transposed) {
      // The layers run in the order of their parameters, and the head after them.
      const auto layer = std::ranges::find(layers_, gemm->b_transposed ? gemm->b.values.data : nullptr, &Layer::weight);
      const Arena::Scope scope(scratch);
      if (layer != layers_.end()) layer->weight = gemm->b.values.data;
      if (layer != layers_.end() && layer->error)
        gemm->b_transposed ? weigh(*layer, gemm->a.values, scratch) : round(*layer, *gemm, grouped, scratch);
    }
    real_.run(op, scratch);
  }

  void round(const Layer& layer, const Gemm& gemm, const GroupedGemm* grouped, Arena& scratch) {
    const auto in_fp8 = [&](const Tensor& values) {
      const Layouts cast = Quantizer{.blocks = Blocks::rows}.place(scratch, values.rows, values.cols, {true});
      real_.run(Cast{values, cast}, scratch);
      return cast.scaled();
    };
    const auto multiply = [&](const Gemm& op) {
      real_.run(grouped != nullptr ? Op(GroupedGemm{op, grouped->pass, grouped->routing}) : Op(op), scratch);
    };
    const Tensor negated = scratch.matrix(layer.error.dtype, layer.error.rows, layer.error.cols);
    multiply({.a = gemm.a, .b = gemm.b, .out = negated, .factor = -1});
    multiply({.a = in_fp8(gemm.a.values), .b = in_fp8(gemm.b.values), .out = layer.error, .addend = negated});
  }

  void weigh(Layer& layer, const Tensor& grad, Arena& scratch) {
    constexpr int64_t kRows = 128;  // each token's g · δ lies on the diagonal of so many tokens' product
    const int64_t rows = grad.rows;
    const Tensor products = scratch.matrix(DType::bf16, rows, kRows);
    for (int64_t first = 0; first < rows; first += kRows) {
      const int64_t count = std::min(kRows, rows - first);
      real_.run(Gemm{.a = {grad.slice_rows(first, count)},
                     .b = {layer.error.slice_rows(first, count)},
                     .out = products.slice_rows(first, count).slice_cols(0, count)},
                scratch);
    }
    if (scratch.dry()) return;
    const std::vector<float> values = read_floats(real_, products);
    for (int64_t row = 0; row < rows; ++row)
      layer.cost += std::pow(values[row * kRows + row % kRows], 2) / static_cast<double>(2 * tokens_);
  }

  Backend& real_;
  int64_t tokens_;
  std::vector<Layer> layers_;
};

/// A frozen model has a backward pass only under an adapter, which starts at zero.
ModelOptions frozen_with_gradients(const ModelConfig& config, int64_t rows) {
  const ParameterLayout layout(config);
  const Parameter& first = *std::ranges::find(layout.all(), Parameter::Role::linear, &Parameter::role);
  return {config, {}, rows, true, LoraSettings{kPadding, 1, {module_of(first.parts.front())}}};
}

struct Measurement {
  Measurement(Backend& backend, const ModelConfig& config, int64_t rows, Memory& memory)
      : model(frozen_with_gradients(config, rows), memory),
        pass(model, BatchShape::rows(1, rows), {}, memory),
        probe(backend, model, rows, memory[Use::activations]),
        loss(memory[Use::activations].vector(DType::f32, 1).as<float>()) {}

  void run() {
    const Context context = model.context(probe, Scaling::frozen);
    pass.forward(context, true);
    for (const HeadChunk chunk : pass.chunks_for(pass.shape().tokens)) pass.head(context, chunk, loss, true);
    pass.backward(context);
  }

  Model model;
  Pass pass;
  Probe probe;
  float* loss;
};

}  // namespace

std::optional<std::vector<double>> measure_layer_costs(Backend& backend, const ModelFolder& folder) {
  const ModelConfig& config = folder.config();
  std::vector<int32_t> ids = folder.tokenizer().encode(ordinary_text());
  const int64_t rows = std::min({std::ssize(ids) - 1, kMeasuredTokens, config.most_positions()}) / kPadding * kPadding;
  if (rows == 0) return {};
  ids.resize(rows + 1);
  Batch batch;
  batch.add_text(ids);

  Memory memory;
  {
    Measurement dry(backend, config, rows, memory);
    dry.model.plan(backend);
    dry.run();
  }
  if (!memory.fits(backend)) return {};
  memory.commit(backend);
  Measurement real(backend, config, rows, memory);
  real.model.start(backend);
  folder.load_weights(backend, real.model);
  real.model.cast_weights(real.model.context(backend, Scaling::frozen));
  real.pass.upload(backend, batch);
  real.run();
  backend.synchronize();
  return real.probe.costs();
}

}  // namespace octavo
