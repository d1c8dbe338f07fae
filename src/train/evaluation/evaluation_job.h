#pragma once

// Measuring a saved model, as `octavo eval` does.

#include "data/held_out.h"
#include "model/hf/model_folder.h"
#include "train/evaluation/evaluate.h"

namespace octavo {

struct EvaluationRows {
  std::optional<int64_t> length;  ///< by default as in training, or what the longest example needs
  std::optional<int64_t> count;   ///< at a time
};

struct EvaluationJob {
  Tokenizer tokenizer;
  Dataset data;
  int64_t rows = 0;  ///< at a time
  BatchShape shape;
  Translation translation;
  std::vector<Input> translated_inputs;  ///< those with translations
  std::optional<HeldOut> held_out;
};

/// Tokenizes `inputs`, or with `valid_split` takes from them the examples that training held out.
EvaluationJob prepare_evaluation(const ModelFolder& folder, std::vector<Input> inputs, const DataSettings& settings,
                                 const EvaluationRows& rows);

/// Refuses a plan that does not fit.
Memory plan_evaluation(Backend& backend, const ModelConfig& config, const Numerics& numerics, const BatchShape& shape,
                       const Mesh& mesh = Mesh::alone());

/// A saved model, ready for batches of one shape. FP8 scales come from each batch itself.
struct LoadedPass {
  LoadedPass(Backend& backend, const ModelFolder& folder, const Numerics& numerics, const BatchShape& shape,
             const Mesh& mesh = Mesh::alone());

  Memory memory;
  Model model;
  Context context;
  Pass pass;
};

/// Loads the model.
Evaluation evaluate(Backend& backend, const ModelFolder& folder, const Numerics& numerics, const EvaluationJob& job,
                    const Mesh& mesh = Mesh::alone());

}  // namespace octavo
