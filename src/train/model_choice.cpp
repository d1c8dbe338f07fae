#include "train/model_choice.h"

#include <algorithm>

#include "core/log.h"
#include "data/augmentation.h"
#include "data/batches/packing.h"
#include "data/chat_choice.h"
#include "data/files/hub_data.h"
#include "data/leaks.h"
#include "data/tokenized.h"
#include "model/arch/family.h"
#include "train/defaults.h"
#include "translate/content/markers.h"

namespace octavo {
namespace {

Tokenizer resumed_tokenizer(const TrainSettings& settings, const InitialModel& initial,
                            const CheckpointStore::Found& checkpoint) {
  Tokenizer tokenizer = Tokenizer::load(checkpoint.folder);
  const std::optional<Tokenizer> given = initial.given_tokenizer();
  if (given && given->fingerprint() != tokenizer.fingerprint()) refuse_resume(checkpoint, "it has another tokenizer");
  if (settings.vocabulary && settings.vocabulary != checkpoint.state.asked_vocabulary &&
      settings.vocabulary != tokenizer.size()) {
    refuse_resume(checkpoint, fmt::format("it has another shape: a vocabulary of {}, not --vocab {}", tokenizer.size(),
                                          *settings.vocabulary));
  }
  return tokenizer;
}

/// All that can be checked before the text is tokenized.
void check_same_shape(const CheckpointStore::Found& checkpoint, const ModelConfig& config, const RunState& wanted) {
  const std::string changes = differences(read_saved_config(checkpoint.folder), config);
  if (!changes.empty()) refuse_resume(checkpoint, "its model has another shape: " + changes);
  const auto same = [&](std::string_view what, int64_t saved, int64_t asked) {
    if (saved != asked) refuse_resume(checkpoint, fmt::format("it was trained with {} {}, not {}", what, saved, asked));
  };
  same("--seq", checkpoint.state.sequence, wanted.sequence);
  same("--global-batch, or --batch × --accumulate × ranks =", checkpoint.state.rows_per_step, wanted.rows_per_step);
  same("--seed", checkpoint.state.seed, wanted.seed);
  if (checkpoint.state.lora != wanted.lora) {
    const auto shown = [](const std::string& lora) { return lora.empty() ? "no LoRA" : lora; };
    refuse_resume(checkpoint,
                  fmt::format("it was trained with {}, not {}", shown(checkpoint.state.lora), shown(wanted.lora)));
  }
  if (checkpoint.state.objective != wanted.objective)
    refuse_resume(checkpoint, "it has another --objective, --teacher or reference adapter");
  if (checkpoint.state.base_fingerprint != wanted.base_fingerprint) {
    reject("cannot resume {}: {} other weights than those of --model; name the original base",
           checkpoint.folder.string(), wanted.lora.empty() ? "its reference had" : "its adapter was trained over");
  }
}

int64_t longest_row_for(const TrainSettings& settings, const InitialModel& initial, const ModelConfig& config) {
  constexpr int64_t kContextOfPresets = 8192;  // those with rotary positions have none of their own
  const bool has_context = config.learned_positions || find_preset(settings.model) == nullptr;
  const int64_t longest = std::min(has_context ? config.context : kContextOfPresets, kLongestPiece);
  if (!settings.objective.has_soft_targets()) return longest;
  return std::min(longest, initial.teacher().value().config().most_positions());
}

std::string describe_lora(const StepSettings& step) {
  std::string flags = fmt::format("--lora-rank {} --lora-alpha {}", step.lora_rank.value(), step.lora_alpha.value());
  if (!step.lora_targets.empty()) flags += " --lora-targets";
  for (const std::string& target : step.lora_targets) flags += " " + target;
  return flags;
}

}  // namespace

void refuse_resume(const CheckpointStore::Found& checkpoint, std::string_view difference) {
  reject(
      "cannot resume {0}: {1}. Leave that flag out to take the run's own from its run.toml, or start a new run in "
      "another --out (with --model {0} to keep these weights)",
      checkpoint.folder.string(), difference);
}

Inputs Inputs::find(TrainSettings& settings) {
  DataSettings& data = settings.data;
  for (const std::filesystem::path& path : data.train.paths) {
    std::error_code absent;
    if (!std::filesystem::equivalent(path, settings.out, absent)) continue;
    reject("--out {} is also --data; give the run a folder of its own", settings.out.string());
  }
  Inputs inputs{find_inputs(data.train, data, data.mix), find_measured_inputs(data.valid, data)};
  for (const Input& input : inputs.train) inputs.held_out_files += input.held_out_files;
  const KeptApart kept = keep_apart(inputs.train, inputs.valid);
  inputs.held_out_files += kept.files;
  inputs.is_all_validated = kept.is_all_validated;
  warn_of_named_splits(data.train.paths, data.valid.paths);
  for (DataPaths* named : {&data.train, &data.valid}) {
    for (std::filesystem::path& path : named->paths) {
      if (names_hub_data(path)) path = pinned_hub_data(path);
    }
  }
  if (settings.objective.teacher_beams && data.train.target.empty()) inputs.train.pop_back();  // --source alone
  return inputs;
}

bool Inputs::have_examples() const {
  return std::ranges::any_of(train, &Input::has_examples) || std::ranges::any_of(valid, &Input::has_examples);
}

const DataAmount& Inputs::amount() const {
  return measured ? *measured : measured.emplace(DataAmount::estimate(train));
}

void keep_earlier_choices(TrainSettings& settings, const CheckpointStore::Found& checkpoint) {
  const RunState& state = checkpoint.state;
  const OptimizerKind own = state.uses_muon ? OptimizerKind::muon : OptimizerKind::adamw;
  OptimizerKind& optimizer = settings.step.optimizer;
  if (optimizer != OptimizerKind::automatic && optimizer != own)
    refuse_resume(checkpoint, fmt::format("it was trained with {}, not {}", name_of(own), name_of(optimizer)));
  optimizer = own;
  if (settings.tied_embeddings == Switch::automatic && has_random_weights(settings.model))
    settings.tied_embeddings = switch_of(read_saved_config(checkpoint.folder).tied_embeddings);
  if (state.format_version > 1) return;
  // No choice followed the data then.
  if (settings.schedule == ScheduleKind::automatic) settings.schedule = ScheduleKind::cosine;
  if (settings.trains_reverse == Switch::automatic) settings.trains_reverse = Switch::off;
  if (settings.augments == Switch::automatic) settings.augments = Switch::off;
  settings.data.keeps_noisy = true;
  if (settings.final_model == FinalModel::automatic && state.step == state.planned_steps)
    settings.final_model = FinalModel::last;
  settings.has_valid_split = settings.has_dropout = settings.has_label_smoothing = true;
}

ModelChoice choose_model(TrainSettings& settings, const InitialModel& initial, const Inputs& inputs,
                         const ResumePoint& checkpoint, bool on_gpu) {
  const std::optional<Tokenizer> given =
      checkpoint ? resumed_tokenizer(settings, initial, *checkpoint) : initial.given_tokenizer();
  if (checkpoint && settings.tokenizer.empty()) settings.vocabulary = checkpoint->state.asked_vocabulary;
  std::filesystem::path chat_file = settings.data.chat_template;
  if (checkpoint && !std::filesystem::exists(chat_file)) chat_file.clear();  // the checkpoint has a copy

  const std::optional<Translation> own =
      checkpoint ? read_saved_config(checkpoint->folder).translation : initial.translation();
  const Translation translation =
      choose_translation(settings.data, own, !chat_file.empty() || (given && has_own_chat_template(*given)));
  initial.compare_with_teachers(translation);
  const std::string day = checkpoint ? checkpoint->state.first_day : today();
  if (!given && !settings.vocabulary && initial.follows_data() && !is_tiny(inputs.amount()))
    settings.vocabulary = vocabulary_for(inputs.amount());
  std::vector<std::string> markers;
  if (!given && inputs.amount().translations >= kLeastAugmentedPairs) markers = content::all_pair_markers();
  const Tokenizer tokenizer =
      with_chat_template(given ? *given : initial.train_tokenizer(inputs.train, translation, markers), chat_file)
          .with_chat_day(day);
  if (settings.tied_embeddings == Switch::automatic && initial.follows_data())
    settings.tied_embeddings = switch_of(ties_embeddings(inputs.amount(), initial.config_for(tokenizer)));
  ModelChoice choice{tokenizer,
                     initial.config_for(tokenizer),
                     translation,
                     {.first_day = day,
                      .seed = settings.step.seed,
                      .sequence = settings.step.sequence.value(),
                      .rows_per_step = settings.step.rows_per_step(),
                      .asked_vocabulary = settings.vocabulary},
                     initial.weights().has_value(),
                     initial.has_default_batch()};
  choice.config.translation = own && !own->pairs.empty() ? own : std::nullopt;
  if (has_random_weights(settings.model)) settings.tied_embeddings = switch_of(choice.config.tied_embeddings);
  choice.lineage = initial.lineage();
  choice.on_gpu = on_gpu;
  if (settings.objective.has_soft_targets())  // forward alone
    choice.teacher_flops = initial.teacher().value().config().training_flops(1) / 3;
  choice.learned = initial.translation().value_or(Translation());
  if (checkpoint && checkpoint->state.learned_pairs) choice.learned.pairs = *checkpoint->state.learned_pairs;
  choice.state.learned_pairs = choice.learned.pairs;
  choice.longest_row = longest_row_for(settings, initial, choice.config);
  if (settings.step.lora_rank) {
    choice.state.lora = describe_lora(settings.step);
    choice.lineage.fingerprint = initial.frozen().value().open_weights().fingerprint();
    choice.state.base_fingerprint = choice.lineage.fingerprint;
  }
  const ObjectiveKind kind = settings.objective.kind;
  if (kind != ObjectiveKind::language_model) choice.state.objective = name_of(kind);
  if (initial.teacher()) choice.state.objective += " " + initial.teacher()->open_weights().fingerprint();
  if (kind == ObjectiveKind::dpo) {
    const std::string reference = initial.weights().value().open_weights().fingerprint();
    initial.continues_adapter() ? choice.state.objective += " " + reference : choice.state.base_fingerprint = reference;
  }
  if (checkpoint) check_same_shape(*checkpoint, choice.config, choice.state);
  return choice;
}

}  // namespace octavo
