#pragma once

#include "data/input.h"
#include "model/arch/presets.h"
#include "model/hf/model_folder.h"
#include "train/checkpoints/checkpoint_store.h"
#include "train/settings.h"

namespace octavo {

/// Whether `--model` names a preset or a bare config.json.
bool has_random_weights(const std::string& model);

/// Refuses settings that do not suit a start from trained weights, or from random ones.
void check_start(const TrainSettings& settings, bool has_weights);

/// What `--model` names in training: a preset, a bare config.json, or a model with weights.
class InitialModel {
 public:
  /// Fills in the sizes and the head's precision where `settings` leaves them out, and makes a path in it absolute. A
  /// checkpoint stands in for files that have gone since the run began.
  InitialModel(TrainSettings& settings, const ResumePoint& checkpoint);

  /// Absent for random weights.
  const std::optional<ModelFolder>& weights() const { return weights_; }

  /// Whether those are an adapter that the run trains further.
  bool continues_adapter() const { return base_.has_value(); }
  /// Under LoRA, the weights that stay frozen.
  std::optional<ModelFolder> frozen() const;
  /// Sets trained weights, and the adapter that the run continues.
  void load(Backend& backend, const Model& model) const;

  const std::optional<ModelFolder>& teacher() const { return teacher_; }

  const Lineage& lineage() const { return lineage_; }

  /// Whether the rows of a step are only a default, which a small set of examples may lower.
  bool has_default_batch() const { return has_default_batch_; }

  /// What the weights have been taught, if they are a translator's. Else a student prompts as its teacher does.
  std::optional<Translation> translation() const;

  /// Warns if a teacher would have to read prompts unlike its own.
  void compare_with_teachers(const Translation& translation) const;

  /// The tokenizer that the user names, or that the model or its teacher has, if any.
  std::optional<Tokenizer> given_tokenizer() const;
  Tokenizer train_tokenizer(std::span<const Input> inputs, const Translation& translation,
                            std::span<const std::string> whole) const;
  /// Whether it is a preset whose vocabulary and tying are not part of its shape.
  bool follows_data() const { return !fixed_vocabulary_; }

  /// The model to train with this tokenizer.
  ModelConfig config_for(const Tokenizer& tokenizer) const;

 private:
  void take_preset(const Preset& preset);
  void take_files(const ResumePoint& checkpoint);
  void take_adapter(const ResumePoint& checkpoint);
  void check_teacher(const Tokenizer& tokenizer, const ModelConfig& config) const;

  TrainSettings& settings_;
  ModelConfig config_;
  std::optional<ModelFolder> weights_;
  std::optional<ModelFolder> base_;  ///< below an adapter that is continued
  std::optional<ModelFolder> teacher_;
  Lineage lineage_;
  bool fixed_vocabulary_ = true;
  bool resuming_;
  bool has_default_batch_;
};

}  // namespace octavo
