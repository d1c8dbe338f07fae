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
  flags.text("model", settings.model, "A trained model or its hub name, a config.json, or a preset: " + preset_names())
      .placeholder = "M";
  flags.path("out", settings.out, "The run folder");
  flags.toggle("resume", settings.resume, "Continue from the newest whole checkpoint, or start afresh").is_setting =
      false;
  return flags;
}

void add_train_flags(Flags& flags, TrainSettings& settings) {
  flags.section("Tokenizer");
  Flag& tokenizer = flags.path("tokenizer", settings.tokenizer, "A tokenizer.json, a model's folder, or a hub name");
  tokenizer.get = [&name = settings.tokenizer, as_path = tokenizer.get] {
    return names_hub_model(name) ? FlagValue(name.string()) : as_path();
  };
  flags.integer("vocab", settings.vocabulary, {257, kLargestVocabulary}, "Train a byte-level BPE of this many entries");
  flags.section("Schedule");
  flags.integer("steps", settings.steps, kCounts, "Optimizer steps");
  flags.real("epochs", settings.epochs, {1e-9, 1e9},
             "Passes over the data; if neither is given, one, or three in fine-tuning");
  flags.real("lr", settings.learning_rate, {0, 3e38},
             "The peak learning rate; by default it follows the hidden size and the kind of run");
  flags.integer("warmup", settings.warmup, {0, INT32_MAX}, "Steps in which the rate rises");
  flags.real("final-lr-share", settings.final_rate_share, {0, 1}, "The share of the peak that the cosine ends at");
  flags.integer("valid-every", settings.valid_every, kCounts,
                "Steps between validations; by default a tenth of the run");
  flags.section("Checkpoints");
  flags.integer("save-every", settings.save_every, kCounts, "Save by steps, and not by the clock");
  flags.real("save-minutes", settings.save_minutes, {0, 1e6}, "Minutes between checkpoints; 10, if neither is given");
  flags.integer("keep", settings.keep, kCounts, "Checkpoints to keep, besides the best on validation");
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
                      "both-directions translation-template ");
  });
  const auto keep_name = [](std::string& path) { path = (std::filesystem::path(path) / "").parent_path().filename(); };
  for (auto& [name, value] : fields) {
    if (name == "data") std::ranges::for_each(std::get<std::vector<std::string>>(value), keep_name);
    if (is_one_of(name, " source target chat-template ")) keep_name(std::get<std::string>(value));
  }
  return fields;
}

}  // namespace

Usage train_usage() {
  return {"train", "Train a language model on text, or fine-tune it on examples.",
          "octavo train --model small --data books/ --valid held-out/ --epochs 2 --out runs/books"};
}

TrainFlags::TrainFlags(Flags& flags, TrainSettings& settings)
    : settings_(settings), flags_(flags), data_(add_run_flags(flags, settings), settings.data) {
  add_train_flags(flags_, settings);
}

void TrainFlags::finish() {
  if (!dry_run() || settings_.resume) flags_.require("out");
  settings_.keeps_rows_per_step = !flags_.given("accumulate") && !flags_.given("global-batch");
  const std::filesystem::path saved = RunFolder::settings_in(settings_.out);
  if (settings_.resume && std::filesystem::exists(saved)) {
    flags_.read_defaults(saved);
    TrainSettings own;
    Flags as_saved(train_usage());
    TrainFlags bound(as_saved, own);
    as_saved.read_defaults(saved);
    settings_.keeps_data_flags = example_settings(as_saved) == example_settings(flags_);
    settings_.planned_epochs = own.epochs;
  }
  flags_.require("model");
  finish_objective(flags_, settings_);
  data_.finish(settings_.objective.teacher_beams.has_value());
  if (settings_.data.train.empty()) flags_.require("data");
  settings_.has_weight_decay = flags_.given("weight-decay");
}

std::string TrainFlags::run_toml() const {
  NamedValues fields = flags_.settings();
  if (settings_.step.global_batch) std::erase_if(fields, [](const auto& field) { return field.first == "accumulate"; });
  return "# Octavo " OCTAVO_VERSION ". `octavo train --config run.toml --out NEW` repeats this run.\n" +
         to_toml(fields);
}

}  // namespace octavo
