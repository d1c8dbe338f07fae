#include "train/job_data.h"

#include <algorithm>

#include "data/augmentation.h"
#include "data/chat_choice.h"

namespace octavo {
namespace {

/// Makes the saved model prompt and stop as it is about to be taught.
void adapt_to_examples(ModelChoice& model, const RowSummary& summary) {
  if (summary.has_chats) model.tokenizer = with_some_chat_template(model.tokenizer);
  for (const LanguagePair& pair : summary.pairs) model.translation.add(pair);
  for (const auto& [pair, cues] : summary.cues) model.translation.add(pair, cues);
  if (!summary.pairs.empty()) model.config.translation = model.translation;

  std::vector<int32_t>& ends = model.config.end_tokens;
  const auto stop_at = [&](std::optional<int32_t> token) {
    if (token && std::ranges::find(ends, *token) == ends.end()) ends.push_back(*token);
  };
  stop_at(model.tokenizer.end_token());
  if (summary.has_chats || (!summary.pairs.empty() && model.translation.chat)) {
    stop_at(ChatTemplate::of(model.tokenizer).value().end_of_turn());
  }
}

bool any_has_examples(std::span<const TokenizedInput> inputs) {
  return std::ranges::any_of(inputs, [](const TokenizedInput& input) { return input.examples != nullptr; });
}

}  // namespace

JobData::JobData(TrainSettings& settings, ModelChoice model, Inputs inputs)
    : settings_(settings), model_(std::move(model)) {
  settings.objective.rows() == RowUse::examples ? read_examples(std::move(inputs)) : read_items(std::move(inputs));
}

void JobData::read_examples(Inputs inputs) {
  const DataSettings& data = settings_.data;
  for (Input& input : inputs.train) {
    // Naming both languages is how a translator is taught a new pair, such as en beside its en-gb.
    if (input.options.from.empty() || input.options.to.empty()) assume_trained_languages(input, model_.learned);
  }
  const std::filesystem::path cache = choose_cache_folder(data.cache);
  train_ = tokenize_inputs(inputs.train, model_.tokenizer, model_.translation, cache);
  summary_ = summarize(train_);
  if (any_has_examples(train_)) adapt_to_examples(model_, summary_);
  amount_ = DataAmount::of(train_);
  const int64_t pairs = amount_.translations;
  if (chooses_held_out()) choose_held_out_examples();
  if (data.valid_split > 0) held_out_.emplace(train_, data.valid_split);
  valid_ = tokenize_for_measuring(std::move(inputs.valid), model_.tokenizer, model_.translation, cache);
  if (!valid_.empty()) validated_.emplace(valid_, train_, inputs.is_all_validated);
  if (settings_.trains_reverse == Switch::automatic) settings_.trains_reverse = switch_of(gains_from_reverse());
  if (settings_.trains_reverse == Switch::on && !data.both_directions) add_reverse(inputs.train, cache);
  if (settings_.augments == Switch::automatic)
    settings_.augments = switch_of(pairs >= kLeastAugmentedPairs && takes_more_examples());
  add_augmented(inputs.train, cache);
}

/// Weights say how much of each input the user wants.
bool JobData::takes_more_examples() const {
  return settings_.objective.kind == ObjectiveKind::language_model && settings_.data.mix.empty();
}

/// They are inputs of their own, so they are never validated on.
void JobData::add_augmented(std::span<const Input> inputs, const std::filesystem::path& cache) {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const RowSummary own = summarize({&train_[index], 1});
    Input input = inputs[index];
    if (!own.pairs.empty() && settings_.augments == Switch::on) input.augmented = kTermsCue | kTagsCue;
    if (!own.cues.empty() && takes_more_examples()) input.augmented |= kFormalityCue;
    if (input.augmented == 0) continue;
    input.name += ", augmented";
    input.held_out_files = 0;
    if (input.weight) *input.weight /= 4;
    TokenizedInput made = std::move(tokenize_inputs({&input, 1}, model_.tokenizer, model_.translation, cache).front());
    if (made.examples->summary().pairs.empty()) continue;
    adapt_to_examples(model_, made.examples->summary());
    train_.push_back(std::move(made));
    amount_ = DataAmount::of(train_);
  }
}

int64_t JobData::surest_length() const {
  return std::max(settings_.step.sequence.value(), settings_.step.has_default_sequence ? model_.longest_row : 0);
}

void JobData::choose_held_out_examples() {
  const int64_t count = held_out_for(amount_, count_sources(train_, kManyExamples));
  if (count > 0 && HeldOut(train_, count).is_harmless(train_, surest_length())) settings_.data.valid_split = count;
}

void JobData::choose_held_out_items() {
  Items left = items_.value();
  left.drop_long(surest_length(), true);
  std::set<uint64_t> sources;
  for (const Item& item : left.all) sources.insert(item.source);
  const int64_t all = std::ssize(left.all);
  const int64_t count = held_out_for(amount_, std::ssize(sources));
  if (count == 0) return;
  try {
    left.hold_out(count);
    dataset_of(std::make_shared<Items>(left));
  } catch (const InputError&) {
    return;  // it would leave nothing of an input
  }
  if (leaves_most(std::ssize(left.all), all)) settings_.data.valid_split = count;
}

bool JobData::gains_from_reverse() const {
  const auto has_reverse = [&](const LanguagePair& pair) {
    return std::ranges::count(summary_.pairs, pair.reversed()) > 0;
  };
  const auto prompts_alike = [&](const LanguagePair& pair) {
    return model_.translation.fill(pair, "x").text.bytes() ==
           model_.translation.fill(pair.reversed(), "x").text.bytes();
  };
  if (model_.has_weights || !takes_more_examples() || summary_.pairs.empty() ||
      std::ranges::any_of(summary_.pairs, has_reverse) || std::ranges::any_of(summary_.pairs, prompts_alike))
    return false;
  const StepSettings& step = settings_.step;
  const int64_t length = step.sequence.value();
  if (!settings_.steps) {
    return repeats_much(amount_, settings_.epochs.value_or(epochs_for(Start::random_weights, amount_,
                                                                      model_.config.training_flops(1), model_.on_gpu)));
  }
  const int64_t readers = step.layout.shape().data;
  const int64_t rows = model_.has_default_batch
                           ? readers * step.accumulate.value() *
                                 rows_for(Start::random_weights, std::llround(amount_.tokens) / length, length, readers,
                                          step.batch.value())
                           : step.rows_per_step();
  return repeats_much(amount_,
                      static_cast<double>(*settings_.steps) * static_cast<double>(rows * length) / amount_.tokens);
}

/// The reverse is an input of its own, so it is neither validated on nor among the model's pairs.
void JobData::add_reverse(std::span<const Input> inputs, const std::filesystem::path& cache) {
  std::vector<Input> reversed;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (summarize({&train_[index], 1}).pairs.empty()) continue;
    Input& input = reversed.emplace_back(inputs[index]);
    input.name += ", reversed";
    input.directions = Input::Directions::reversed;
    input.options.skip_bad_rows = true;
    input.held_out_files = 0;
  }
  std::ranges::move(tokenize_inputs(reversed, model_.tokenizer, model_.translation, cache), std::back_inserter(train_));
  amount_ = DataAmount::of(train_);
}

void JobData::read_items(Inputs inputs) {
  const ExampleEncoder encoder(model_.tokenizer, model_.translation);
  for (std::vector<Input>* part : {&inputs.train, &inputs.valid}) {
    for (Input& input : *part) assume_trained_languages(input, model_.learned);
  }
  summary_ = items_.emplace(Items::read(inputs.train, encoder)).summary;
  if (!inputs.valid.empty()) valid_items_ = Items::read(inputs.valid, encoder);
  adapt_to_examples(model_, summary_);
  amount_.examples = std::ssize(items_->all);
  for (const Item& item : items_->all) amount_.tokens += static_cast<double>(item.tokens());
  if (chooses_held_out()) choose_held_out_items();
}

std::set<int64_t> JobData::lengths() const {
  std::set<int64_t> lengths = example_lengths(train_);
  if (any_has_examples(train_)) lengths.merge(example_lengths(valid_));
  // A prompt is of use only with room for its answer.
  const ObjectiveSettings& objective = settings_.objective;
  const int64_t room =
      objective.kind == ObjectiveKind::grpo ? std::min(objective.rollouts.max_tokens, model_.state.sequence / 2) : 0;
  for (const std::optional<Items>* items : {&items_, &valid_items_}) {
    if (!*items) continue;
    for (const Item& item : (*items)->all)
      lengths.insert(std::max(item.length(), std::min(item.length() + room, model_.longest_row)));
  }
  return lengths;
}

bool JobData::has_translations() const {
  return !summary_.pairs.empty() || !summarize(valid_).pairs.empty() ||
         (valid_items_ && !valid_items_->summary.pairs.empty());
}

TrainingJob JobData::trial() const {
  return items_ ? select_items(*items_, valid_items_, true) : select_examples(true);
}

TrainingJob JobData::finish() && {
  return items_ ? select_items(std::move(*items_), std::move(valid_items_), false) : select_examples(false);
}

TrainingJob JobData::job_of(Dataset data) const {
  TrainingJob job{.tokenizer = model_.tokenizer,
                  .config = model_.config,
                  .data = std::move(data),
                  .state = model_.state,
                  .lineage = model_.lineage,
                  .directions = summary_.pairs,
                  .amount = amount_,
                  .teacher_flops = model_.teacher_flops};
  job.config.trained_length = job.state.sequence = settings_.step.sequence.value();
  job.config.context = std::max(job.config.context, job.state.sequence);
  job.state.rows_per_step = settings_.step.rows_per_step();
  job.state.data_fingerprint = job.data.fingerprint;
  return job;
}

TrainingJob JobData::select_examples(bool is_trial) const {
  DatasetOptions options{.length = settings_.step.sequence.value(),
                         .positions = model_.config.most_positions(),
                         .long_examples = settings_.data.long_examples,
                         .seed = static_cast<uint64_t>(model_.state.seed),
                         .held_out = held_out_ ? &*held_out_ : nullptr,
                         .validated = validated_ ? &*validated_ : nullptr,
                         .is_trial = is_trial};
  TrainingJob job = job_of(Dataset::select(train_, model_.tokenizer, options));
  if (model_.has_weights)
    job.start = job.data.total(&InputReport::answered) > 0 ? Start::fine_tuning : Start::more_text;
  if (!job.state.lora.empty()) job.start = Start::lora;
  if (valid_.empty() && !held_out_) return job;

  job.holds_out = !validated_ || !validated_->covers_training();
  options.use = DatasetOptions::Use::measuring;
  options.seed = 0;
  options.validated = nullptr;
  if (!valid_.empty()) options.held_out = nullptr;
  job.state.valid_fingerprint =
      job.valid.emplace(Dataset::select(valid_.empty() ? train_ : valid_, model_.tokenizer, options)).fingerprint;
  return job;
}

TrainingJob JobData::select_items(Items train, std::optional<Items> valid, bool is_trial) const {
  const ObjectiveSettings& objective = settings_.objective;
  const auto items = std::make_shared<Items>(std::move(train));
  items->drop_long(settings_.step.sequence.value(), is_trial);
  std::optional<std::string> fingerprint;  // as of examples, it does not depend on --valid
  bool holds_out = true;
  std::optional<Items> held;
  if (settings_.data.valid_split > 0) held = items->hold_out(settings_.data.valid_split);
  if (valid) {
    fingerprint = dataset_of(items).fingerprint;
    holds_out = items->leave_out(*valid);
    valid->drop_long(settings_.step.sequence.value(), is_trial);
  } else {
    valid = std::move(held);
  }
  const bool has_reward = objective.kind == ObjectiveKind::grpo;
  if (has_reward && !is_trial) {
    const std::unique_ptr<Reward> reward = Reward::open(objective.rollouts.reward);
    reward->check(*items);
    if (valid) reward->check(*valid);
  }
  TrainingJob job = job_of(dataset_of(items));
  job.start = has_reward ? Start::rewards : Start::preferences;
  job.items = items;
  job.holds_out = holds_out;
  job.state.data_fingerprint = fingerprint.value_or(job.data.fingerprint);
  if (!valid) return job;
  job.valid_items = std::make_shared<Items>(std::move(*valid));
  job.state.valid_fingerprint = job.valid.emplace(dataset_of(job.valid_items)).fingerprint;
  // The losses of two rewards, or of two betas, do not compare. A program's folder may move.
  if (has_reward)
    job.state.valid_fingerprint += " " + std::filesystem::path(objective.rollouts.reward.name).filename().string();
  if (objective.beta != ObjectiveSettings().beta) job.state.valid_fingerprint += fmt::format(" {}", objective.beta);
  return job;
}

}  // namespace octavo
