#include "train/step/trainer.h"

#include <numeric>

#include "core/error.h"
#include "core/log.h"
#include "train/step/fp8_cast_stats.h"
#include "train/step/layer_errors.h"

namespace octavo {
namespace {

Tensor words_of(StepControl* control) { return Tensor::dense(control, DType::i32, 1, sizeof(StepControl) / 4); }

std::string remedy_for(const TrainerOptions& options) {
  std::string remedy = "Lower --batch (and raise --accumulate) or --seq";
  if (options.recompute.kind != Recompute::layer) remedy += ", pass --recompute";
  if (!options.lora && !options.numerics.fp8_moments && options.numerics.weights == DType::bf16) {
    remedy += ", pass --moment-precision fp8";
  }
  if (!options.lora && options.numerics.weights != options.numerics.activations)
    remedy += ", pass --optimizer-precision bf16";
  if (options.mesh->shape.data > 1 && options.mesh->shape.zero != Zero::weights) remedy += ", raise --zero";
  if (!options.lora) remedy += ", fine-tune with --lora-rank 16";
  return remedy + ", or choose a smaller model";
}

Context inspected(Context context, Inspector& inspector) {
  context.inspector = &inspector;
  return context;
}

Context ending_the_step(Context context) {
  context.ends_step = true;
  return context;
}

double total_weight(std::span<const Batch> batches) {
  double total = 0;
  for (const Batch& batch : batches) total = std::accumulate(batch.weights.begin(), batch.weights.end(), total);
  return total;
}

}  // namespace

Trainer::Placed::Placed(const TrainerOptions& options, Memory& memory)
    : model({options.config, options.numerics, options.shape.longest, true, options.lora,
             options.weight_layouts == WeightLayouts::one, options.temperature, options.mesh},
            memory),
      optimizer(model, options.adam, memory),
      teacher(options.teacher ? std::optional<Teacher>(std::in_place, *options.teacher, options.shape.tokens,
                                                       options.shape.longest, memory)
                              : std::nullopt),
      pass(model, options.shape, options.recompute, memory,
           {teacher ? &*teacher : nullptr, static_cast<float>(options.dropout),
            static_cast<float>(options.label_smoothing)}) {}

Memory Trainer::measure(Backend& backend, const TrainerOptions& options) {
  Memory memory;
  const Placed dry(options, memory);
  if (!memory.fits(backend)) return memory;  // before the libraries are asked to plan for absurd sizes
  if (options.plan_engine) memory.leave_room_for(options.plan_engine(backend, dry.model), backend);
  const Context context = dry.model.step_context(backend);
  dry.model.plan(backend);
  if (dry.teacher) dry.teacher->model().plan(backend);
  dry.pass.plan(context);
  dry.optimizer.step(context);
  if (!options.inspects || !options.numerics.fp8_blocks) return memory;
  Fp8CastStats stats(dry.model.cast_names());
  dry.pass.plan(inspected(context, stats));
  dry.optimizer.step(inspected(context, stats));
  measure_layer_errors(context, dry.pass, 1);
  return memory;
}

void Trainer::trace(Backend& backend, const TrainerOptions& options) {
  Memory memory;
  const Placed dry(options, memory);
  const Context context = dry.model.step_context(backend);
  for (int64_t left = options.accumulate; left > 0; --left)
    dry.pass.run(left == 1 ? ending_the_step(context) : context, options.shape.tokens, &dry.optimizer.control()->loss,
                 true);
  dry.model.share_amaxes(context);
  dry.optimizer.step(context);
}

TrainerOptions Trainer::fitted(Backend& backend, TrainerOptions options) {
  if (options.weight_layouts != WeightLayouts::automatic) return options;
  options.weight_layouts = measure(backend, options).fits(backend) ? WeightLayouts::two : WeightLayouts::one;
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
  scales.restore(backend_, scales.save(backend_));  // the rehearsal's amaxes belong to no step
  const Context context = model().step_context(backend_);
  model().cast_weights(context);
  recorded_ = make_schedule(context, [&](const Backend::Work& work) { return backend_.record(work); });
  op_by_op_ = make_schedule(context, std::identity());
}

void Trainer::try_out(const Batch& sample, double weight, Scaling scaling) {
  const Context context = model().context(backend_, scaling);
  const int64_t predictions = send(sample, static_cast<float>(weight), 0);
  model().cast_weights(context);
  pass().run(context, predictions, &optimizer().control()->loss, true);
  model().clear_grads(context);
  backend_.synchronize();
}

void Trainer::agree_on_scales() const {
  if (model().mesh().shape.size() == 1) return;
  const Context context = model().context(backend_, Scaling::calibrate);
  model().share_amaxes(context);
  for (Scale& scale : std::span(model().scales().scales(), model().scales().size()))
    context.run(FitScale{&scale, context.margin, FitScale::Mode::calibrate});
}

Trainer::Schedule Trainer::make_schedule(const Context& context,
                                         const std::function<Backend::Work(const Backend::Work&)>& prepare) const {
  const Placed* placed = placed_.get();
  float* loss = &optimizer().control()->loss;
  Schedule schedule{.forward = prepare([=] { placed->pass.forward(context, true); }),
                    .backward = prepare([=] { placed->pass.backward(context); }),
                    .optimizer = prepare([=] { placed->optimizer.step(context); })};
  schedule.last_backward = model().mesh().shape.data > 1
                               ? prepare([=] { placed->pass.backward(ending_the_step(context)); })
                               : schedule.backward;
  for (int64_t chunk = 0; chunk < pass().chunks_for(options_.shape.tokens); ++chunk) {
    schedule.head_chunks.push_back(prepare([=] { placed->pass.head(context, chunk, loss, true); }));
    if (options_.takes_logprob_gradients)
      schedule.score_chunks.push_back(prepare([=] { placed->pass.score(context, chunk); }));
  }
  return schedule;
}

int64_t Trainer::send(const Batch& batch, float weight_scale, int64_t slot, uint64_t dropout_key) {
  const Tensor& words = pass().batch().words();
  const std::span staged(static_cast<int32_t*>(staged_batches_.get()) + slot * words.cols, words.cols);
  const int64_t predictions = pass().batch().pack(batch, weight_scale, staged, static_cast<uint32_t>(dropout_key));
  backend_.copy(Tensor::dense(staged.data(), DType::i32, 1, words.cols), words);
  return predictions;
}

void Trainer::apply(const LogprobGradient& logprob_gradient, size_t index, int64_t predictions,
                    const Schedule& schedule) {
  for (int64_t chunk = 0; chunk < pass().chunks_for(predictions); ++chunk) schedule.score_chunks.at(chunk)();
  std::vector<float> values = pass().read_log_probabilities(backend_, predictions);
  logprob_gradient(index, values);
  for (float& value : values) value /= static_cast<float>(-options_.temperature);  // the head weighs cross-entropies
  backend_.upload<float>(values, pass().batch().predictions().weights.as<float>());
}

std::span<const Scale> Trainer::fetch_scales(int64_t slot) {
  const ScaleTable& table = model().scales();
  const std::span staged(static_cast<Scale*>(staged_scales_.get()) + slot * table.size(), table.size());
  const Tensor floats = table.as_floats();
  if (!staged.empty()) backend_.copy(floats, Tensor::dense(staged.data(), floats.dtype, 1, floats.cols));
  return staged;
}

void Trainer::submit(int64_t step, double learning_rate, std::span<const Batch> batches,
                     const LogprobGradient& logprob_gradient) {
  if (queue_.size() == kStepsInFlight || (!logprob_gradient && std::ssize(batches) > options_.accumulate)) {
    fail("the trainer has no room for a step of {} micro-batches", batches.size());
  }
  if (queue_.empty()) last_done_ = backend_.mark();
  const int64_t slot = submitted_++ % static_cast<int64_t>(kStepsInFlight);
  StepControl* control = static_cast<StepControl*>(staged_controls_.get()) + slot;
  const Mesh& mesh = model().mesh();
  const Ranks& readers = mesh.data.ranks();
  // Copies of a weight must round alike, and other weights need not.
  const uint64_t rounding = random_bits(random_key(options_.seed, RandomUse::rounding), step);
  *control = {.rounding_key = key_after(rounding, model().holders().rank() * model().weights().matrices.cols),
              .learning_rate = static_cast<float>(learning_rate)};
  backend_.copy(words_of(control), words_of(optimizer().control()));

  const Schedule& usual = replays_ ? recorded_ : op_by_op_;
  const Context context = model().step_context(backend_);
  std::optional<Fp8CastStats> stats;
  if (std::exchange(inspects_next_, false)) stats.emplace(model().cast_names());
  const Schedule watched = stats ? make_schedule(inspected(context, *stats), std::identity()) : Schedule{};
  StepResult result{.step = step, .learning_rate = learning_rate};
  for (const Batch& batch : batches) result.tokens += std::ssize(batch.tokens);
  result.tokens = std::llround(readers.sum(static_cast<double>(result.tokens)));
  const uint64_t dropout_key = random_bits(random_key(options_.seed, RandomUse::dropout), step);
  const auto weight_scale = static_cast<float>(1 / readers.sum(total_weight(batches)));
  const int64_t count = readers.largest(std::ssize(batches));
  const Batch filler = Batch::filler();
  for (int64_t index = 0; index < count; ++index) {
    const int64_t predictions = send(index < std::ssize(batches) ? batches[index] : filler, weight_scale,
                                     slot * options_.accumulate + (logprob_gradient ? 0 : index),
                                     random_bits(dropout_key, index * mesh.all.size() + mesh.all.rank()));
    if (pass().skips(predictions)) continue;
    const bool is_inspected = stats && !result.health;
    const Schedule& schedule = is_inspected ? watched : usual;
    schedule.forward();
    // Either waits for the batch's copy, whose place the next one takes.
    if (logprob_gradient) predictions > 0 ? apply(logprob_gradient, index, predictions, usual) : backend_.synchronize();
    for (int64_t chunk = 0; chunk < pass().chunks_for(predictions); ++chunk) schedule.head_chunks[chunk]();
    (index + 1 < count ? schedule.backward : schedule.last_backward)();
    if (is_inspected) result.health = {.layers = measure_layer_errors(context, pass(), predictions)};
  }
  model().share_amaxes(context);
  const std::span<const Scale> scales = fetch_scales(slot);
  (result.health ? watched : usual).optimizer();
  if (stats && result.health) {
    result.health->tensors = stats->results();
    take_worst(*result.health, mesh.all.ranks());
  }

  backend_.copy(words_of(optimizer().control()), words_of(control));
  queue_.push_back({result, control, scales, backend_.mark()});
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
  last_done_ = std::move(oldest.done);
  return oldest.result;
}

}  // namespace octavo
