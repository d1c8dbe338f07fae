#include "options/objective_flags.h"

#include "infer/schedule/request.h"
#include "options/shared_flags.h"
#include "train/start_draft_head.h"

namespace octavo {
namespace {

using enum ObjectiveKind;

struct Owned {
  std::vector<const char*> flags;
  std::vector<ObjectiveKind> owners;
  bool is_off = false;  ///< so any objective takes it, as from the run.toml of an earlier stage
};

std::vector<Owned> owned_flags(const ObjectiveSettings& settings) {
  return {{{"teacher", "kl-mix", "ce-share", "teacher-beams"}, {distill}},
          {{"dropout"}, {language_model, distill}, settings.dropout == 0},
          {{"label-smoothing"}, {language_model}, settings.label_smoothing == 0},
          {{"temperature"}, {distill, grpo}},
          {{"preference-beta"}, {dpo, cpo}},
          {{"reward", "reward-timeout", "samples", "max-tokens", "reuse", "clip-ratio", "importance-cap"}, {grpo}}};
}

}  // namespace

void add_rollout_flags(Flags& flags, RolloutSettings& settings) {
  Flag& reward = flags.text(
      "reward", settings.reward.name,
      "chrf, bleu, exact, kept, the mean of some as in chrf+kept, or a program that reads and writes JSON Lines");
  reward.placeholder = "R";
  reward.get = [&name = settings.reward.name] {
    std::error_code absent;
    const bool is_file =
        name.find_first_of("./") != std::string::npos && std::filesystem::is_regular_file(name, absent);
    return name.empty() ? FlagValue() : FlagValue(is_file ? std::filesystem::absolute(name).string() : name);
  };
  flags.real("reward-timeout", settings.reward.timeout, {0.01, 1e6}, "Seconds that the program may take to answer");
  flags.integer("samples", settings.samples, {2, 1024}, "Answers to sample for each prompt");
  flags.integer("max-tokens", settings.max_tokens, kSizes, "The most tokens in one");
}

void add_objective_flags(Flags& flags, ObjectiveSettings& settings) {
  std::vector<std::pair<std::string, ObjectiveKind>> kinds;
  for (const ObjectiveKind kind : {language_model, distill, dpo, cpo, grpo}) kinds.emplace_back(name_of(kind), kind);
  flags.section("Objective");
  flags.choice("objective", settings.kind, kinds,
               "Predict each next token, follow a teacher, learn preferences, or raise a reward");
  flags.real("temperature", settings.temperature, {0.01, 100}, "Of both models in distillation, or of GRPO's samples");
  flags.real("dropout", settings.dropout, {0, 0.9},
             "The share to drop of what each attention and MLP adds to the stream");
  flags.real("label-smoothing", settings.label_smoothing, {0, 0.9}, "The share of each target to spread over all ids");
  flags.section("Distillation");
  flags.text("teacher", settings.teacher, "A trained model with the student's tokenizer").placeholder = "M";
  flags.real("kl-mix", settings.kl_mix, {0, 1}, "0 is forward KL, 1 is reverse KL, and others mix the two");
  flags.real("ce-share", settings.entropy_share, {0, 1}, "The share of the loss that is the data's cross-entropy");
  flags.integer("teacher-beams", settings.teacher_beams, {1, kMostBeams},
                "Have the teacher translate --source, with so many beams");
  flags.section("DPO and CPO");
  flags.real("preference-beta", settings.beta, {1e-6, 1e3}, "The factor on a pair's margin");
  flags.section("GRPO");
  add_rollout_flags(flags, settings.rollouts);
  flags.integer("reuse", settings.reuse, {1, 1024}, "Steps to take on each set of samples");
  flags.real("clip-ratio", settings.clip_ratio, {0, 1}, "How far those steps may move a token's probability");
  flags.real("importance-cap", settings.importance_cap, {1, 1e6},
             "The most weight for a token that the engine found less likely");
}

void finish_objective(Flags& flags, TrainSettings& settings) {
  ObjectiveSettings& objective = settings.objective;
  if (settings.model == kNewDraftHead) {
    if (!flags.given("objective")) objective.kind = distill;
    if (!objective.has_soft_targets() || !flags.given("teacher"))
      reject("a draft head is distilled from the model that it will draft for; name that with --teacher");
  }
  for (const auto& [names, owners, is_off] : owned_flags(objective)) {
    if (std::ranges::find(owners, objective.kind) != owners.end()) continue;
    for (const char* name : names) {
      if (flags.given(name) && !is_off)
        reject("--{} is for --objective {}, and this run's is {}; change one", name, name_of(owners[0]),
               name_of(objective.kind));
      flags.leave_out(name);
    }
  }
  const auto require = [&](const char* name) {
    if (!flags.given(name)) reject("--objective {} needs --{}", name_of(objective.kind), name);
  };
  if (objective.kind == distill) require("teacher");
  if (objective.kind == grpo) require("reward");
  settings.data.rows.use = objective.rows();
  if (objective.rows() != RowUse::examples && settings.data.long_examples == LongExamples::cut) {
    reject("--objective {} cannot cut rows; leave out --long-examples, and raise --seq", name_of(objective.kind));
  }
  if (objective.rows() == RowUse::preferences && (flags.given("source") || flags.given("valid-source"))) {
    reject(
        "--objective {} needs rows with chosen and rejected, which parallel text lacks; make them with `octavo pairs`",
        name_of(objective.kind));
  }
  if (!objective.teacher_beams) return;
  if (!flags.given("source")) reject("--teacher-beams translates --source; name a text with a sentence a line");
  if (flags.given("mix"))
    reject("--teacher-beams cannot be given with --mix; translate with `octavo translate`, and mix its output");
}

}  // namespace octavo
