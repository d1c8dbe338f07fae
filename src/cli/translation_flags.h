#pragma once

// What the commands that translate and score have in common.

#include "cli/output.h"
#include "infer/engine.h"
#include "options/flags.h"
#include "translate/engine/translator.h"
#include "translate/scores.h"

namespace octavo::cli {

void add_beam_flags(Flags& flags, TranslateOptions& options);
/// Refuses more beams than the engine may run.
void check_beams(const TranslateOptions& options, const EngineSettings& settings);

void add_bootstrap_flags(Flags& flags, ScoreOptions& options);

nlohmann::ordered_json json_of_scores(const Scores& scores);
/// A line for each score, which starts with `label`.
std::string to_text(const Scores& scores, std::string_view label);

}  // namespace octavo::cli
