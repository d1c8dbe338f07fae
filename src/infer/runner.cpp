#include "infer/runner.h"

#include <bit>

namespace octavo {
namespace {

/// Larger steps take longer than the host needs to queue them.
constexpr int64_t kMostRowsInGraph = 512;

int64_t bytes_of_input(StepShape shape, const StepLimits& limits, const CacheGroups& groups) {
  shape.has_states = shape.is_recurrent = true;
  shape.state_runs = shape.rows;
  Arena dry;
  const StepInput input(dry, shape, groups, limits.listed_pages * groups.lists(), limits.sequences * groups.lists());
  return dry.peak();
}

Tensor bytes_at(const void* data, int64_t count) {
  return Tensor::dense(const_cast<void*>(data), DType::e4m3, 1, count);
}

/// How many samples have their logits at once.
int64_t samples_in_chunk(int64_t vocabulary, bool gpu) {
  const int64_t most_logits = int64_t{1} << (gpu ? 27 : 23);
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max(most_logits / vocabulary, kPadding)));
}

/// Within this rank's share of a table of so many rows.
Tensor local_ids(const Context& context, const Tensor& ids, int64_t rows) {
  if (context.tensor_parallel == nullptr) return ids;
  const auto share = static_cast<int32_t>(ceil_div(rows, context.tensor_parallel->size()));
  const LocalIds op{ids, static_cast<int32_t>(context.tensor_parallel->rank() * share), share,
                    context.scratch.vector(DType::i32, ids.cols)};
  context.run(op);
  return op.out;
}

}  // namespace

Runner::Runner(Backend& backend, const Model& model, const KvCache& cache, const StepLimits& limits, Arena& arena,
               const int32_t* suppressed, std::vector<size_t> kept_layers)
    : backend_(backend),
      model_(model),
      cache_(cache),
      limits_(limits),
      heads_(model.placement().own_heads(model.config().attentions().front().heads)),
      largest_(StepShape::largest(limits, heads_, backend.info().gpu)),
      input_bytes_(bytes_of_input(with_adapters(largest_), limits, cache.groups)),
      input_(arena.bytes(input_bytes_)),
      chosen_(static_cast<Choice*>(arena.bytes(largest_.samples * (1 + kMostCandidates) * int64_t{sizeof(Choice)}))),
      alternatives_(chosen_ + largest_.samples),
      suppressed_(suppressed),
      steering_(arena, limits, largest_.samples, vocabulary()),
      kept_({arena, model.numerics().activations, largest_.rows}, model.config().hidden_size, std::move(kept_layers)),
      states_(model.config().is_draft_head()
                  ? arena.matrix(model.numerics().activations, 3 * largest_.rows, model.config().hidden_size)
                  : Tensor{}),
      latest_rows_(largest_.rows) {
  if (arena.dry()) return;
  for (Staging& staging : stagings_) {
    staging.memory =
        backend.allocate_staging(input_bytes_ + largest_.samples * (1 + kMostCandidates) * int64_t{sizeof(Choice)});
  }
}

StepShape Runner::with_adapters(StepShape shape) const {
  shape.adapter_slots = limits_.adapter_slots;
  shape.sample_chunk = samples_in_chunk(vocabulary(), backend_.info().gpu);
  shape.few_rows = 0;  // the persistent kernel adds none
  return shape;
}

void Runner::plan() const {
  // Fewer rows may take other kernels.
  for (int64_t rows = largest_.rows; rows > 0; rows /= 2) {
    Arena block;
    StepShape shape{rows, rows, rows, 1, rows, largest_.about_longest};
    shape.is_recurrent = is_recurrent();
    forward({block, shape, cache_.groups, 1, 0});
    if (limits_.adapter_slots > 0) forward({block, with_adapters(shape), cache_.groups, 1, 0});
    if (!is_recurrent()) continue;
    shape.singles = shape.about_singles = 0;
    shape.state_runs = rows;
    forward({block, shape, cache_.groups, 1, 0});
  }
  if (!backend_.info().gpu || is_recurrent()) return;
  Arena block;
  forward({block, {kPadding, kPadding, kPadding, 0, 1, largest_.about_longest, 1}, cache_.groups, 1, 0});
}

void Runner::read_states(const Runner& model, States part) const {
  const Context context = model_.context(backend_, Scaling::frozen).with_whole_rows();
  const Arena::Scope scope(context.scratch);
  const Room room{context.scratch, context.dtype, model.latest_rows_, false};
  const StateReaders& readers = model_.decoder().states;
  readers.forward(context, readers.plan_model(room, model.kept_.places),
                  states_.slice_rows(first_row_of(part), room.rows));
}

void Runner::predict(const Context& context, const Decoder::Activations& activations, const Tensor& rows, int64_t first,
                     const Tensor& logits) const {
  const Decoder& decoder = model_.decoder();
  if (!is_draft_head()) return decoder.predict(context, activations, rows, logits);
  const Arena::Scope scope(context.scratch);
  const Room room{context.scratch, context.dtype, rows.cols, false};
  const Tensor last_states = room.matrix(states_.cols);
  decoder.predict(context, activations, rows, logits, last_states);
  decoder.states.forward(context, decoder.states.plan_own(room, last_states),
                         states_.slice_rows(first_row_of(States::own) + first, rows.cols));
}

/// Each part places the same tensors in scratch space, and so finds there what the one before it left.
void Runner::forward(const StepInput& input, Part part) const {
  const Decoder& decoder = model_.decoder();
  const Context context = model_.context(backend_, Scaling::frozen).with_whole_rows().with_row_ids(input.slots);
  const Arena::Scope scope(context.scratch);
  const Decoder::Activations activations =
      decoder.plan(context.scratch, context.dtype, input.tokens.cols, {Recompute::no_backward}, true, kept_);
  if (part != Part::rest) context.run(PlaceTokens{input.tokens, input.slots, chosen_, cache_.contents});
  const DecoderInput read{.tokens = local_ids(context, input.tokens, vocabulary()),
                          .positions = input.positions,
                          .learned_positions = decoder.positions.table
                                                   ? local_ids(context, input.positions.within, model_.config().context)
                                                   : Tensor{},
                          .caches = cache_.layers,
                          .paged = input.rows,
                          .states = {input.state_rows ? states_ : Tensor{}, input.state_rows},
                          .recurrent = input.recurrent};
  const bool is_one_piece = input.few_rows > 0 && context.tensor_ranks() == nullptr && !is_draft_head();
  if (!is_one_piece && part != Part::rest) decoder.mix(context.with_adapters(input.row_adapters()), read, activations);
  const int64_t chunk = samples_in_chunk(vocabulary(), backend_.info().gpu);
  for (int64_t first = 0; first < input.sample_rows.cols; first += chunk) {
    const Arena::Scope chunk_scope(context.scratch);
    const Tensor logits =
        context.scratch.matrix(DType::f32, std::min(chunk, input.sample_rows.cols - first), vocabulary());
    const auto find_logits = [&] {
      const Tensor rows = input.sample_rows.slice_cols(first, logits.rows);
      predict(context.with_adapters(input.sample_adapters(first)).with_row_ids(rows), activations, rows, first, logits);
    };
    const bool has_logits = part == Part::rest && first == 0;
    if (is_one_piece && !has_logits) {
      backend_.run_decoding_step(input.few_rows, context.scratch, [&] {
        decoder.mix(context, read, activations);
        find_logits();
      });
    } else if (!has_logits) {
      find_logits();
    }
    if (part == Part::before_samples) return;
    Sample op{logits,          input.samples + first, input.page_lists, cache_.contents,
              chosen_ + first, alternatives_,         suppressed_};
    if (part == Part::rest) steering_.steer(op, first);
    context.run(op);
  }
}

void Runner::forward_or_replay(const StepShape& shape, const StepInput& input, Part part) {
  if (!backend_.info().gpu || backend_.is_watched() || shape.tiles > 0 || shape.rows > kMostRowsInGraph) {
    return forward(input, part);
  }
  const auto [graph, is_new] = graphs_.try_emplace({shape, part});
  if (is_new) return forward(input, part);  // which builds the plans that a recording cannot
  if (!graph->second) graph->second = backend_.record([this, input, part] { forward(input, part); });
  graph->second();
}

void Runner::launch(const StepPlan& plan) {
  StepShape shape = StepShape::of(plan, heads_, backend_.info().gpu);
  if (is_recurrent()) shape = shape.with_recurrence(plan);
  const auto has_adapter = [](const Span& span) { return span.adapter_slot >= 0; };
  if (limits_.adapter_slots > 0 && std::ranges::any_of(plan.spans, has_adapter)) shape = with_adapters(shape);
  Staging& staging = stagings_.at(launched_++ % 2);
  const int64_t copies = std::ssize(plan.copies) + std::ssize(plan.frame_copies);
  Arena host(staging.memory.get(), input_bytes_);
  Arena device(input_, input_bytes_);
  const CacheGroups& groups = cache_.groups;
  latest_rows_ = shape.rows;
  rows_of_tokens_ = StepInput(host, shape, groups, std::ssize(plan.page_lists), copies).fill(plan, heads_);
  StepInput input(device, shape, groups, std::ssize(plan.page_lists), copies);
  for (int64_t group = 0; backend_.is_watched() && group < groups.count(); ++group)
    count_keys(plan, group < groups.full ? 0 : groups.window, input.rows[group]);

  backend_.copy(bytes_at(staging.memory.get(), host.used()), bytes_at(input_, host.used()));
  if (copies > 0) {
    const Context context = model_.context(backend_, Scaling::frozen);
    const int64_t first = groups.windowed > 0 ? std::ssize(plan.copies) : 0;
    context.run(CopyPages{cache_.contents, cache_.contents.rows, 1, input.copies, std::ssize(plan.copies)});
    context.run(CopyPages{cache_.frames, cache_.frame_count, 2 * heads_.keys, input.copies + first, copies - first});
  }
  forward_or_replay(shape, input, plan.steered.empty() ? Part::whole : Part::before_samples);

  const auto* chosen = reinterpret_cast<Choice*>(static_cast<std::byte*>(staging.memory.get()) + input_bytes_);
  staging.result = {std::span(chosen, plan.samples.size()), std::span(chosen + plan.samples.size(), plan.alternatives)};
  if (plan.steered.empty()) return fetch_choices(staging);
  unfinished_ = std::move(input);
  staging.done = backend_.mark();  // for an engine that ends before the rest is queued
}

void Runner::finish_steered(std::span<const SteeredSample> steered) {
  steering_.upload(backend_, steered, unfinished_.value().sample_rows.cols);
  forward(*std::exchange(unfinished_, {}), Part::rest);
  fetch_choices(stagings_.at((launched_ - 1) % 2));
}

void Runner::fetch_choices(Staging& staging) {
  const auto download = [&](const Choice* from, std::span<const Choice> to) {
    const auto bytes = static_cast<int64_t>(to.size_bytes());
    if (bytes > 0) backend_.copy(bytes_at(from, bytes), bytes_at(to.data(), bytes));
  };
  download(chosen_, staging.result.chosen);
  download(alternatives_, staging.result.alternatives);
  staging.done = backend_.mark();
}

StepChoices Runner::collect() {
  const Staging& staging = stagings_.at(collected_++ % 2);
  staging.done->wait();
  return staging.result;
}

}  // namespace octavo
