#pragma once

// `--model draft-head`: a new draft head, distilled from `--teacher`.

#include "train/settings.h"

namespace octavo {

constexpr std::string_view kNewDraftHead = "draft-head";

/// Writes the config.json of a head for the teacher into the cache, and makes that the model.
void choose_draft_head(TrainSettings& settings);

/// Gives it the teacher's embeddings, final gain and output head, which would take long to learn.
void start_from_teacher(Backend& backend, const Model& head, const Model& teacher);

}  // namespace octavo
