#include "options/train_flags.h"

#include <algorithm>

#include "model/arch/family.h"
#include "model/arch/presets.h"
#include "model/hf/hub_model.h"
#include "options/objective_flags.h"
#include "options/shared_flags.h"
#include "options/toml_file.h"
#include "text/characters.h"
#include "train/run_folder.h"

namespace octavo {
namespace {

Flags& add_run_flags(Flags& flags, TrainSettings& settings) {
  flags.section("Run");
  flags
      .text("model", settings.model,
            "A trained model or its hub name, a config.json, or a preset (" + preset_names() +
                "); by default a preset that suits the data")
      .placeholder = "M";
  flags.path("out", settings.out, "The run folder");
  flags.toggle("resume", settings.resume, "Continue from the newest whole checkpoint, or start afresh").is_setting =
      false;
  return flags;
}

void add_switch(Flags& flags, std::string name, Switch& target, std::string help) {
  flags.choice(std::move(name), target, {{"auto", Switch::automatic}, {"on", Switch::on}, {"off", Switch::off}},
               std::move(help));
}

void add_train_flags(Flags& flags, TrainSettings& settings) {
  add_switch(
      flags, "train-reverse", settings.trains_reverse,
      "Also learn from each translation in reverse, only to help; auto does on little data, from random weights");
  add_switch(flags, "augment", settings.augments,
             "Also learn terms, tags and placeholders from examples made of the pairs; auto does from 20,000 pairs");
  flags.section("Tokenizer");
  Flag& tokenizer = flags.path("tokenizer", settings.tokenizer, "A tokenizer.json, a model's folder, or a hub name");
  tokenizer.get = [&name = settings.tokenizer, as_path = tokenizer.get] {
    return names_hub_model(name) ? FlagValue(name.string()) : as_path();
  };
  flags.integer("vocab", settings.vocabulary, {257, kLargestVocabulary}, "Train a byte-level BPE of this many entries");
  add_switch(flags, "tie-embeddings", settings.tied_embeddings,
             "From random weights, use the embedding as the head; auto does for a preset on little data");
  flags.section("Schedule");
  flags.integer("steps", settings.steps, kCounts, "Optimizer steps");
  flags.real("epochs", settings.epochs, {1e-9, 1e9},
             "Passes over the data; if neither is given, the length follows the data and the kind of run");
  flags.real("lr", settings.learning_rate, {0, 3e38},
             "The peak learning rate; by default it follows the hidden size and the kind of run");
  flags.integer("warmup", settings.warmup, {0, INT32_MAX}, "Steps in which the rate rises");
  std::vector<std::pair<std::string, ScheduleKind>> schedules;
  for (const auto kind : {ScheduleKind::automatic, ScheduleKind::cosine, ScheduleKind::linear, ScheduleKind::constant})
    schedules.emplace_back(name_of(kind), kind);
  flags.choice("schedule", settings.schedule, schedules,
               "linear holds the peak and then falls; auto is that from random weights, else cosine");
  flags.real("final-lr-share", settings.final_rate_share, {0, 1},
             "The share of the peak to end at; 0.1 for cosine, 0 for linear");
  flags.integer("patience", settings.patience, {0, INT32_MAX},
                "Validations without a new best before the run winds down; 0, never, if its length is given");
  flags.integer("valid-every", settings.valid_every, kCounts,
                "Steps between validations; by default a tenth of the run, or a twentieth with --patience");
  flags.section("Checkpoints");
  flags.integer("save-every", settings.save_every, kCounts, "Save by steps, and not by the clock");
  flags.real("save-minutes", settings.save_minutes, {0, 1e6}, "Minutes between checkpoints; 10, if neither is given");
  flags.integer("keep", settings.keep, kCounts, "Checkpoints to keep, besides the best on validation");
  flags.choice("final-model", settings.final_model,
               {{"auto", FinalModel::automatic}, {"best", FinalModel::best}, {"last", FinalModel::last}},
               "best, as auto, saves the best checkpoint on validation, or an average of the best few");
  flags.integer("stop-at", settings.stop_at, kCounts, "Save and stop after this step, as Ctrl-C would").is_setting =
      false;
  flags.section("Guard");
  flags.choice("guard", settings.guard.mode,
               {{"on", GuardMode::on}, {"warn", GuardMode::warn}, {"off", GuardMode::off}},
               "At an alarm, go back to a healthy checkpoint and on in a safer precision, or only warn");
  flags
      .toggle("reset-guard", settings.guard.reset,
              "Resume in the precision that the flags say, whatever the guard chose")
      .is_setting = false;
  flags.integer("health-every", settings.guard.health_every, {0, INT32_MAX},
                "Steps between measurements of FP8's health, or 0 for none; by default 100, or 25 on the CPU");
  add_step_flags(flags, settings.step);
  add_objective_flags(flags, settings.objective);
  flags.rivals("steps", "epochs");
  flags.rivals("tokenizer", "vocab");
  flags.rivals("save-every", "save-minutes");
}

/// The settings that make a run's examples. Files count by their names, since they may move.
NamedValues example_settings(const Flags& flags) {
  NamedValues fields = flags.settings();
  std::erase_if(fields, [](const auto& field) {
    return !is_one_of(field.first,
                      " data source target valid-split mix encoding columns long-examples chat-template from to "
                      "both-directions train-reverse augment keep-noisy translation-template ");
  });
  const auto keep_name = [](std::string& path) { path = (std::filesystem::path(path) / "").parent_path().filename(); };
  for (auto& [name, value] : fields) {
    if (name == "data") std::ranges::for_each(std::get<std::vector<std::string>>(value), keep_name);
    if (is_one_of(name, " source target chat-template ")) keep_name(std::get<std::string>(value));
  }
  return fields;
}

void explain_choices(Flags& flags) {
  flags.explain_choice("valid-split", "Or hold out this many examples, or tokens of plain text; up to 2% by default");
  flags.explain_choice("weight-decay",
                       "Of matrices and embeddings; by default it follows the kind of run and the repeats of the data");
  flags.explain_choice("dropout",
                       "The share to drop of what each attention and MLP adds to the stream; by default none, unless "
                       "random weights see the data over four times");
  flags.explain_choice("label-smoothing",
                       "The share of each target to spread over all ids; by default none, or 0.1 where random weights "
                       "see translations over four times");
}

}  // namespace

Usage train_usage() {
  return {"train", "Train a language model on text, or fine-tune it on examples.",
          "octavo train --data books/ --out runs/books"};
}

TrainFlags::TrainFlags(Flags& flags, TrainSettings& settings)
    : settings_(settings), flags_(flags), data_(add_run_flags(flags, settings), settings.data) {
  add_train_flags(flags_, settings);
  explain_choices(flags_);
}

void TrainFlags::finish() {
  if (!dry_run() || settings_.resume) flags_.require("out");
  settings_.keeps_rows_per_step = !flags_.given("accumulate") && !flags_.given("global-batch");
  // A length that the user gives is never cut short, whatever an earlier run's file says.
  const bool has_typed_length = flags_.typed("steps") || flags_.typed("epochs");
  const bool keeps_length = has_typed_length
                                ? !flags_.typed("patience")
                                : (flags_.given("steps") || flags_.given("epochs")) && !flags_.given("patience");
  const std::filesystem::path saved = RunFolder::settings_in(settings_.out);
  if (settings_.resume && std::filesystem::exists(saved)) {
    flags_.read_defaults(saved);
    TrainSettings own;
    Flags as_saved(train_usage());
    TrainFlags bound(as_saved, own);
    as_saved.read_defaults(saved);
    if (!flags_.given("valid-split")) settings_.data.valid_split = own.data.valid_split;
    settings_.has_valid_split = as_saved.given("valid-split");
    settings_.keeps_data_flags = example_settings(as_saved) == example_settings(flags_);
    settings_.planned_epochs = own.epochs;
  }
  if (keeps_length) settings_.patience = 0;
  const ObjectiveSettings& objective = settings_.objective;
  if (settings_.step.lora_rank || objective.rows() != RowUse::examples || objective.teacher_beams)
    flags_.require("model");
  if (settings_.step.lora_rank && !flags_.typed("optimizer")) settings_.step.optimizer = OptimizerKind::automatic;
  finish_objective(flags_, settings_);
  data_.finish(settings_.objective.teacher_beams.has_value());
  if (settings_.data.train.empty()) flags_.require("data");
  settings_.has_weight_decay = flags_.given("weight-decay");
  settings_.has_dropout = flags_.given("dropout");
  settings_.has_label_smoothing = flags_.given("label-smoothing");
  settings_.has_valid_split = settings_.has_valid_split || flags_.given("valid-split");
  settings_.step.tunes_adamw = tunes_adamw(flags_);
}

std::string TrainFlags::run_toml() const {
  NamedValues fields = flags_.settings();
  if (settings_.step.global_batch) std::erase_if(fields, [](const auto& field) { return field.first == "accumulate"; });
  return "# Octavo " OCTAVO_VERSION ". `octavo train --config run.toml --out NEW` repeats this run.\n" +
         to_toml(fields);
}

}  // namespace octavo
