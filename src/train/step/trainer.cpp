#include "train/step/trainer.h"

#include <numeric>

#include "core/error.h"
#include "core/log.h"
#include "train/step/fp8_cast_stats.h"

namespace octavo {
namespace {

Tensor words_of(StepControl* control) { return Tensor::dense(control, DType::i32, 1, sizeof(StepControl) / 4); }

std::string remedy_for(const TrainerOptions& options) {
  std::string remedy = "Lower --batch (and raise --accumulate) or --seq";
  if (options.recompute.kind != Recompute::layer) remedy += ", pass --recompute";
  if (!options.lora && !options.muon && !options.numerics.fp8_moments && options.numerics.weights == DType::bf16) {
    remedy += ", pass --moment-precision fp8";
  }
  if (!options.lora && options.numerics.weights != options.numerics.activations)
    remedy += ", pass --optimizer-precision bf16";
  if (options.mesh->shape.data > 1 && options.mesh->shape.zero != Zero::weights) remedy += ", raise --zero";
  if (options.config.mixture() != nullptr && options.mesh->shape.experts < options.mesh->shape.data)
    remedy += ", raise --expert-parallel";
  if (!options.lora) remedy += ", fine-tune with --lora-rank 16";
  return remedy + ", or choose a smaller model";
}

Context inspected(Context context, Inspector& inspector) {
  context.inspector = &inspector;
  return context;
}

double total_weight(std::span<const Batch> batches) {
  double total = 0;
  for (const Batch& batch : batches) total = std::accumulate(batch.weights.begin(), batch.weights.end(), total);
  return total;
}

Batch first_tokens_of(Batch batch, int64_t most) {
  const auto count = static_cast<size_t>(std::min(std::ssize(batch.tokens), most));
  batch.tokens.resize(count);
  batch.targets.resize(count);
  batch.weights.resize(count);
  auto left = static_cast<int32_t>(count);
  for (int32_t& length : batch.lengths) left -= length = std::min(length, left);
  std::erase(batch.lengths, 0);
  return batch;
}

}  // namespace

std::optional<double> StepResult::max_expert_load() const {
  std::optional<double> most;
  for (const auto& [layer, loads] : expert_loads) {
    const double all = std::max(std::accumulate(loads.begin(), loads.end(), 0.0), 1.0);
    most = std::max(most.value_or(0), static_cast<double>(std::ranges::max(loads) * std::ssize(loads)) / all);
  }
  return most;
}

Trainer::Placed::Placed(const TrainerOptions& options, Memory& memory)
    : model({options.config,
             options.numerics,
             options.shape.longest,
             true,
             options.lora,
             options.weight_layouts == WeightLayouts::one,
             options.temperature,
             options.mesh,
             options.muon && options.muon->score_limit > 0,
             {},
             options.balancing.loss / static_cast<double>(options.accumulate * options.mesh->shape.data)},
            memory),
      optimizer(model, options.adam, options.muon, memory, options.balancing.bias_rate),
      teacher(options.teacher ? std::optional<Teacher>(std::in_place, *options.teacher, options.shape.tokens,
                                                       options.shape.longest, memory, options.config.read_layers)
                              : std::nullopt),
      passes(model, options.shape, options.takes_logprob_gradients, options.recompute, memory,
             {teacher ? &*teacher : nullptr, static_cast<float>(options.dropout),
              static_cast<float>(options.label_smoothing)}) {}

void Trainer::Placed::run_dry_step(const Context& context, int64_t micro_batches) const {
  const StepPieces pieces(passes.largest(), optimizer, context, false);
  StepHost idle(pieces, passes.largest().shape().tokens);
  run_step(model, context, idle, micro_batches);
}

void Trainer::Placed::run_dry_sizes(const Context& context) const {
  for (const Pass& pass : passes.all()) run_each_size({pass, optimizer, context, false});
}

Memory Trainer::measure(Backend& backend, const TrainerOptions& options) {
  Memory memory;
  const Placed dry(options, memory);
  if (!memory.fits(backend)) return memory;  // before the libraries are asked to plan for absurd sizes
  if (options.plan_engine) memory.leave_room_for(options.plan_engine(backend, dry.model), backend);
  const Context context = dry.model.step_context(backend);
  dry.model.plan(backend);
  if (dry.teacher) dry.teacher->model().plan(backend);
  for (const Pass& pass : dry.passes.all()) pass.plan(context);
  dry.run_dry_step(context, 1);
  dry.run_dry_sizes(context);
  if (!options.inspects || !options.numerics.fp8_blocks) return memory;
  Fp8CastStats stats(dry.model.cast_names());
  dry.run_dry_step(inspected(context, stats), 1);
  dry.run_dry_sizes(inspected(context, stats));
  for (const Pass& pass : dry.passes.all()) measure_layer_errors(context, pass, 1);
  return memory;
}

void Trainer::trace(Backend& backend, const TrainerOptions& options) {
  Memory memory;
  const Placed dry(options, memory);
  dry.run_dry_step(dry.model.step_context(backend), options.accumulate);
}

TrainerOptions Trainer::fitted(Backend& backend, TrainerOptions options) {
  if (options.weight_layouts != WeightLayouts::automatic) return options;
  // A mixture has many weights for its arithmetic, so a second layout of them is a large part of its memory.
  const bool keeps_two = options.config.mixture() == nullptr && measure(backend, options).fits(backend);
  options.weight_layouts = keeps_two ? WeightLayouts::two : WeightLayouts::one;
  return options;
}

Memory Trainer::plan(Backend& backend, const TrainerOptions& options) {
  Memory memory = measure(backend, fitted(backend, options));
  memory.require_room(backend, remedy_for(options));
  return memory;
}

Trainer::Trainer(Backend& backend, const TrainerOptions& options)
    : backend_(backend), options_(fitted(backend, options)), memory_(plan(backend, options_)) {
  memory_.commit(backend);
  placed_ = std::make_unique<Placed>(options_, memory_);
  model().start(backend);
  if (const std::optional<Teacher>& other = teacher()) other->model().start(backend);
  model().start_adapters(backend, options.seed);
  const auto slots = static_cast<int64_t>(kStepsInFlight);
  staged_batches_ = backend.allocate_staging(slots * options.accumulate * pass().batch().words().row_bytes());
  staged_controls_ = backend.allocate_staging(slots * int64_t{sizeof(StepControl)});
  staged_scales_ = backend.allocate_staging(slots * (model().scales().size() + 1) * int64_t{sizeof(Scale)});
  if (const Tensor& loads = model().expert_loads())
    staged_loads_ = backend.allocate_staging(slots * loads.rows * loads.row_bytes());
}

Trainer::~Trainer() {
  try {
    if (!queue_.empty()) backend_.synchronize();
  } catch (const Error& error) {
    warn("{}", error.what());
  }
}

void Trainer::start(const Batch& sample, const SavedScales& saved, std::optional<double> weight) {
  // As much weight as a micro-batch has in a step, since the size of the gradients follows from it.
  const double total = model().mesh().data.ranks().sum(total_weight({&sample, 1}));
  const double each = weight.value_or(1 / (total * static_cast<double>(options_.accumulate)));
  if (const std::optional<Teacher>& other = teacher()) {
    other->model().cast_weights(other->model().context(backend_, Scaling::current));
  }
  const ScaleTable& scales = model().scales();
  const Scaling scaling = scales.restore(backend_, saved) ? Scaling::frozen : Scaling::calibrate;
  backend_.rehearse([&] { try_out(sample, each, scaling); });
  if (scaling == Scaling::calibrate && model().lora()) {
    // Timing a GEMM repeats it, and an adapter's adds to the very values that are being measured.
    scales.restore(backend_, saved);
    try_out(sample, each, scaling);
  }
  if (scaling == Scaling::calibrate) agree_on_scales();
  if (backend_.info().gpu) backend_.rehearse([&] { time_each_size(sample, each); });
  scales.restore(backend_, scales.save(backend_));  // the rehearsal's amaxes belong to no step
  const Context context = model().step_context(backend_);
  model().cast_weights(context);
  const auto record = [&](const Backend::Work& work) { return backend_.record(work); };
  for (const Pass& pass : placed_->passes.all()) {
    recorded_[&pass] = {pass, optimizer(), context, options_.takes_logprob_gradients, record};
    op_by_op_[&pass] = {pass, optimizer(), context, options_.takes_logprob_gradients};
  }
}

void Trainer::try_out(const Batch& sample, double weight, Scaling scaling) {
  const Context context = model().context(backend_, scaling);
  const StepPieces pieces(pass(), optimizer(), context, false);
  StepHost staged(pieces, send(pass(), sample, static_cast<float>(weight), 0));
  model().cast_weights(context);
  run_micro_batch(staged, 0, false);
  model().clear_grads(context);
  backend_.synchronize();
}

void Trainer::time_each_size(const Batch& sample, double weight) {
  if (pass().shape().equal_rows) return;  // `try_out` has seen their one size
  const Context context = model().context(backend_, Scaling::frozen);
  for (const Pass& pass : placed_->passes.all()) {
    send(pass, first_tokens_of(sample, pass.shape().tokens), static_cast<float>(weight), 0);
    run_each_size({pass, optimizer(), context, false});
    model().clear_grads(context);
    backend_.synchronize();
  }
}

void Trainer::agree_on_scales() const {
  if (model().mesh().shape.size() == 1) return;
  const Context context = model().context(backend_, Scaling::calibrate);
  model().share_amaxes(context);
  for (Scale& scale : std::span(model().scales().scales(), model().scales().size()))
    context.run(FitScale{&scale, context.margin, FitScale::Mode::calibrate});
}

int64_t Trainer::send(const Pass& pass, const Batch& batch, float weight_scale, int64_t slot, uint64_t dropout_key) {
  const Tensor& words = pass.batch().words();
  const int64_t slot_size = placed_->passes.largest().batch().words().cols;
  const std::span staged(static_cast<int32_t*>(staged_batches_.get()) + slot * slot_size, words.cols);
  const int64_t predictions = pass.batch().pack(batch, weight_scale, staged, static_cast<uint32_t>(dropout_key));
  backend_.copy(Tensor::dense(staged.data(), DType::i32, 1, words.cols), words);
  return predictions;
}

std::span<const Scale> Trainer::fetch_scales(int64_t slot) {
  const ScaleTable& table = model().scales();
  const std::span staged(static_cast<Scale*>(staged_scales_.get()) + slot * table.size(), table.size());
  const Tensor floats = table.as_floats();
  if (!staged.empty()) backend_.copy(floats, Tensor::dense(staged.data(), floats.dtype, 1, floats.cols));
  return staged;
}

Tensor Trainer::fetch_loads(int64_t slot) {
  const Tensor& loads = model().expert_loads();
  if (!loads) return {};
  const Tensor staged =
      Tensor::dense(static_cast<float*>(staged_loads_.get()) + slot * loads.size(), DType::f32, loads.rows, loads.cols);
  backend_.copy(loads, staged);
  model().step_context(backend_).run(Fill{loads});
  return staged;
}

/// The host's part in a real step: staging, random keys, an objective's own gradients, and the inspection.
class Trainer::Submission final : public StepHost {
 public:
  Submission(Trainer& trainer, int64_t slot, StepResult& result, std::span<const Batch> batches,
             const LogprobGradient& logprob_gradient)
      : StepHost(trainer.op_by_op_.at(&trainer.pass()), 0),
        trainer_(trainer),
        pass_(&trainer.pass()),
        context_(trainer.model().step_context(trainer.backend_)),
        slot_(slot),
        result_(result),
        batches_(batches),
        logprob_gradient_(logprob_gradient),
        weight_scale_(static_cast<float>(1 / trainer.model().mesh().data.ranks().sum(total_weight(batches)))) {
    if (std::exchange(trainer.inspects_next_, false)) stats_.emplace(trainer.model().cast_names());
  }

  /// Returns the scales as they were before their update.
  std::span<const Scale> run() {
    const Mesh& mesh = trainer_.model().mesh();
    run_step(trainer_.model(), context_, *this, mesh.data.ranks().largest(std::ssize(batches_)));
    if (stats_ && result_.health) {
      result_.health->tensors = stats_->results();
      take_worst(*result_.health, mesh.all.ranks());
    }
    return scales_;
  }

  int64_t stage(int64_t micro_batch) override {
    const Group& all = trainer_.model().mesh().all;
    const uint64_t dropout_key = random_bits(random_key(trainer_.options_.seed, RandomUse::dropout), result_.step);
    const Batch& batch = micro_batch < std::ssize(batches_) ? batches_[micro_batch] : filler_;
    pass_ = &trainer_.pass_for(batch);
    if (stats_ && inspects_next()) inspected_ = {*pass_, trainer_.optimizer(), inspected(context_, *stats_), false};
    return trainer_.send(*pass_, batch, weight_scale_,
                         slot_ * trainer_.options_.accumulate + (logprob_gradient_ ? 0 : micro_batch),
                         random_bits(dropout_key, micro_batch * all.size() + all.rank()));
  }

  const StepPieces& next_pieces() const override { return inspects_next() ? inspected_ : usual_pieces(); }

  /// It waits for the device either way, and so for the batch's copy, whose place the next one takes.
  void weigh(int64_t micro_batch, int64_t predictions) override {
    if (!logprob_gradient_) return;
    if (predictions == 0) return trainer_.backend_.synchronize();
    const Pass& pass = *pass_;
    for (const HeadChunk chunk : pass.chunks_for(predictions)) usual_pieces().score_chunks.at(chunk)();
    std::vector<float> values = pass.read_log_probabilities(trainer_.backend_, predictions);
    logprob_gradient_(micro_batch, values);
    // The head weighs cross-entropies.
    for (float& value : values) value /= static_cast<float>(-trainer_.options_.temperature);
    trainer_.backend_.upload<float>(values, pass.batch().predictions().weights.as<float>());
  }

  void after_backward(int64_t predictions) override {
    if (inspects_next()) result_.health = {.layers = measure_layer_errors(context_, *pass_, predictions)};
  }

  const StepPieces& before_update() override {
    scales_ = trainer_.fetch_scales(slot_);
    return result_.health ? inspected_ : usual_pieces();
  }

 private:
  const StepPieces& usual_pieces() const {
    return (trainer_.replays_ ? trainer_.recorded_ : trainer_.op_by_op_).at(pass_);
  }
  /// Only a step's first micro-batch is inspected.
  bool inspects_next() const { return stats_ && !result_.health; }

  Trainer& trainer_;
  const Pass* pass_;  ///< of the micro-batch that was staged last
  Context context_;
  int64_t slot_;
  StepResult& result_;
  std::span<const Batch> batches_;
  const LogprobGradient& logprob_gradient_;
  float weight_scale_;
  Batch filler_ = Batch::filler();  ///< for a rank that has fewer micro-batches than another
  std::optional<Fp8CastStats> stats_;
  StepPieces inspected_;
  std::span<const Scale> scales_;
};

void Trainer::submit(int64_t step, double learning_rate, std::span<const Batch> batches,
                     const LogprobGradient& logprob_gradient) {
  if (queue_.size() == kStepsInFlight || (!logprob_gradient && std::ssize(batches) > options_.accumulate)) {
    fail("the trainer has no room for a step of {} micro-batches", batches.size());
  }
  if (queue_.empty()) last_done_ = backend_.mark();
  const int64_t slot = submitted_++ % static_cast<int64_t>(kStepsInFlight);
  StepControl* control = static_cast<StepControl*>(staged_controls_.get()) + slot;
  // Copies of a weight must round alike, and other weights need not.
  const uint64_t rounding = random_bits(random_key(options_.seed, RandomUse::rounding), step);
  *control = {.rounding_key = key_after(rounding, model().holders().rank() * model().weights().matrices.cols),
              .learning_rate = static_cast<float>(learning_rate)};
  StepResult result{.step = step, .learning_rate = learning_rate};
  for (const Batch& batch : batches) result.tokens += std::ssize(batch.tokens);
  result.tokens = std::llround(model().mesh().data.ranks().sum(static_cast<double>(result.tokens)));

  backend_.copy(words_of(control), words_of(optimizer().control()));
  const std::span<const Scale> scales = Submission(*this, slot, result, batches, logprob_gradient).run();
  backend_.copy(words_of(optimizer().control()), words_of(control));
  queue_.push_back({result, control, scales, fetch_loads(slot), backend_.mark()});
}

StepResult Trainer::collect() {
  Queued oldest = std::move(queue_.front());
  queue_.pop_front();
  oldest.done->wait();
  oldest.result.loss = oldest.control->loss + options_.label_smoothing * std::log(options_.config.vocabulary);
  oldest.result.grad_norm = oldest.control->grad_norm;
  oldest.result.skipped = oldest.control->skipped != 0;
  oldest.result.seconds = oldest.done->seconds_since(*last_done_);
  for (int64_t index = 0; index < std::ssize(oldest.scales); ++index) {
    const Scale& scale = oldest.scales[index];
    const float factor = scale.amax * scale.multiplier / scale.largest;
    if (!(factor < Overshoot::kLeast))
      oldest.result.overshoots.push_back({shown_name(model().scales().name_at(index)), factor});
  }
  for (size_t layer = 0; layer < options_.config.layers.size(); ++layer) {
    if (options_.config.layers[layer].mixture() == nullptr) continue;
    const auto* loads = static_cast<const float*>(oldest.loads.at(std::ssize(oldest.result.expert_loads)));
    oldest.result.expert_loads[layer].assign(loads, loads + oldest.loads.cols);
  }
  last_done_ = std::move(oldest.done);
  return oldest.result;
}

}  // namespace octavo
