#include "train/evaluation/evaluation_job.h"

#include <algorithm>

#include "core/error.h"
#include "data/chat_choice.h"

namespace octavo {
namespace {

constexpr int64_t kUsualTokens = 8192;

/// As in training: the first batch calibrates the scales, and each later one has those that the batches before it left.
Evaluation evaluate_with_delayed_scales(const Pass& pass, const Context& context, const Model& model,
                                        const EvaluationJob& job) {
  pass.measure(context.with(Scaling::calibrate), job.data.loader.in_order(0, job.rows));
  const auto between_batches = [&] {
    model.share_amaxes(context);
    context.run(model.scales().update());
    return false;
  };
  return evaluate(pass, context.with(Scaling::record), job.data, job.rows, between_batches).value();
}

Memory committed(Memory memory, Backend& backend) {
  memory.commit(backend);
  return memory;
}

}  // namespace

EvaluationJob prepare_evaluation(const ModelFolder& folder, std::vector<Input> inputs, const DataSettings& settings,
                                 const EvaluationRows& rows) {
  const ModelConfig& config = folder.config();
  require_positions(config, rows.length.value_or(0));
  const Tokenizer tokenizer = with_chat_template(folder.tokenizer(), settings.chat_template).with_chat_day(today());
  const Translation translation = choose_translation(settings, config.translation, has_own_chat_template(tokenizer));
  for (Input& input : inputs) assume_trained_languages(input, translation);
  const std::vector<TokenizedInput> tokenized =
      tokenize_for_measuring(inputs, tokenizer, translation, choose_cache_folder(settings.cache));
  const std::set<int64_t> lengths = example_lengths(tokenized);
  const int64_t needed = std::min({lengths.empty() ? 0 : *lengths.rbegin(), config.context, kLongestPiece});
  const int64_t length = rows.length.value_or(std::max(config.usual_length(2048), needed));
  require_positions(config, length);

  std::optional<HeldOut> held_out;
  if (settings.validates_on_split()) held_out.emplace(tokenized, settings.valid_split);
  const DatasetOptions options{.use = DatasetOptions::Use::measuring,
                               .length = length,
                               .positions = config.most_positions(),
                               .long_examples = settings.long_examples,
                               .held_out = held_out ? &*held_out : nullptr};
  EvaluationJob job{.tokenizer = tokenizer,
                    .data = Dataset::select(tokenized, tokenizer, options),
                    .translation = translation,
                    .held_out = held_out};
  for (size_t index = 0; index < inputs.size(); ++index) {
    const std::shared_ptr<const ExampleFile>& examples = tokenized[index].examples;
    if (examples && !examples->summary().pairs.empty()) job.translated_inputs.push_back(std::move(inputs[index]));
  }
  const RowSource::Sizes& sizes = job.data.loader.sizes();
  job.rows = std::min(rows.count.value_or(ceil_div(kUsualTokens, length)), sizes.rows);
  job.shape = sizes.dense ? BatchShape::rows(job.rows, sizes.longest)
                          : BatchShape{std::min(job.rows * length, job.data.total(&InputReport::tokens)), sizes.longest,
                                       job.data.loader.most_documents_in_order(job.rows), false};
  return job;
}

Memory plan_evaluation(Backend& backend, const ModelConfig& config, const Numerics& numerics, const BatchShape& shape,
                       const Mesh& mesh) {
  Memory memory;
  const Model dry({.config = config, .numerics = numerics, .positions = shape.longest, .mesh = &mesh}, memory);
  dry.plan(backend);
  Pass(dry, shape, {Recompute::no_backward}, memory).plan(dry.context(backend, Scaling::current));
  memory.require_room(backend, "Lower --batch or --seq");
  return memory;
}

LoadedPass::LoadedPass(Backend& backend, const ModelFolder& folder, const Numerics& numerics, const BatchShape& shape,
                       const Mesh& mesh)
    : memory(committed(plan_evaluation(backend, folder.config(), numerics, shape, mesh), backend)),
      model({.config = folder.config(), .numerics = numerics, .positions = shape.longest, .mesh = &mesh}, memory),
      context(model.context(backend, Scaling::current)),
      pass(model, shape, {Recompute::no_backward}, memory) {
  model.start(backend);
  folder.load_weights(backend, model);
  model.cast_weights(context);
}

Evaluation evaluate(Backend& backend, const ModelFolder& folder, const Numerics& numerics, const EvaluationJob& job,
                    const Mesh& mesh) {
  const auto& [memory, model, context, pass] = LoadedPass(backend, folder, numerics, job.shape, mesh);
  const bool delayed = numerics.recipe.kind == RecipeKind::delayed && model.scales().size() > 0;
  const Evaluation result = delayed ? evaluate_with_delayed_scales(pass, context, model, job)
                                    : evaluate(pass, context, job.data, job.rows, [] { return false; }).value();
  if (!std::isfinite(result.loss)) {
    fail("the loss of {} is not finite; its weights are damaged, or its training diverged", folder.path().string());
  }
  return result;
}

}  // namespace octavo
