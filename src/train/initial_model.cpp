#include "train/initial_model.h"

#include <algorithm>

#include "core/log.h"
#include "io/file.h"
#include "model/arch/family.h"
#include "model/hf/continued_adapter.h"
#include "model/hf/hub_model.h"
#include "text/tokenizer/bpe_trainer.h"
#include "train/defaults.h"
#include "train/evaluation/evaluate.h"
#include "train/run_folder.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSmallestVocabulary = 257;  // the bytes and the end token
constexpr int64_t kTokenizerSampleBytes = int64_t{64} << 20;

/// For a --model that has gone, or that is on the hub and may have changed there.
fs::path stand_in(const CheckpointStore::Found& checkpoint) {
  if (checkpoint.state.lora.empty()) return checkpoint.folder;
  fs::path base = read_adapter(checkpoint.folder).base_name();
  if (fs::exists(base) || names_hub_model(base)) return base;
  reject("cannot resume {}: its base model {} has gone; name its new place with --model", checkpoint.folder.string(),
         base.string());
}

}  // namespace

bool has_random_weights(const std::string& model) {
  return find_preset(model) != nullptr || (fs::is_regular_file(model) && !model.ends_with(".safetensors"));
}

void check_start(const TrainSettings& settings, bool has_weights) {
  if (settings.step.lora_rank && !has_weights) {
    reject("LoRA adapts trained weights, and {} has none; name a trained model, or leave out --lora-rank",
           settings.model);
  }
  const ObjectiveSettings& objective = settings.objective;
  if (objective.rows() != RowUse::examples && !has_weights) {
    reject("--objective {} improves trained weights, and {} has none; name a trained model", name_of(objective.kind),
           settings.model);
  }
  const bool has_own_head =
      objective.kind == ObjectiveKind::grpo || objective.has_soft_targets() || objective.label_smoothing > 0;
  if (settings.step.layout.tensor > 1 && has_own_head) {
    reject(
        "--tensor-parallel splits the vocabulary, and {} needs all of it on each rank; divide the memory with --zero 3",
        objective.label_smoothing > 0 ? "--label-smoothing" : fmt::format("--objective {}", name_of(objective.kind)));
  }
  if (objective.kind == ObjectiveKind::distill && settings.vocabulary && !has_weights)
    reject("a student takes its teacher's tokenizer; leave out --vocab");
}

InitialModel::InitialModel(TrainSettings& settings, const ResumePoint& checkpoint)
    : settings_(settings),
      resuming_(checkpoint.has_value()),
      has_default_batch_(!resuming_ && !settings.step.batch && !settings.step.accumulate &&
                         !settings.step.global_batch) {
  StepSettings& step = settings.step;
  if (checkpoint && settings.keeps_rows_per_step && step.layout.shape().data > 1)
    step.global_batch = checkpoint->state.rows_per_step;
  if (const Preset* preset = find_preset(settings.model)) {
    take_preset(*preset);
  } else {
    take_files(checkpoint);
  }
  ModelConfig heads_alone = config_;  // the vocabulary may still be the tokenizer's to decide
  heads_alone.vocabulary = kLargestVocabulary;
  Placement::check(heads_alone, step.layout.shape());
  spare_from_fp8(step.precision, config_, weights_.has_value());
  // A trained model has learned its scores without the rounding, and so has a run whose settings do not name it.
  Precision& attention = settings.step.precision.attention;
  if ((weights_ || checkpoint) && attention == Precision::automatic) attention = Precision::bf16;
  check_start(settings, weights_.has_value());
  ObjectiveSettings& objective = settings.objective;
  if (objective.kind != ObjectiveKind::distill) return;
  if (checkpoint) {  // whose objective ends in its teacher's fingerprint
    const std::string& saved = checkpoint->state.objective;
    objective.teacher = ModelFolder::with_weights(objective.teacher, saved.substr(saved.find(' ') + 1));
  }
  teacher_.emplace(open_model(objective.teacher));
  if (!names_hub_model(objective.teacher)) objective.teacher = fs::absolute(objective.teacher);
}

std::optional<Translation> InitialModel::translation() const {
  if (weights_ && config_.translation) return config_.translation;
  std::optional<Translation> taught = teacher_ ? teacher_->config().translation : std::nullopt;
  if (taught) taught->pairs.clear();
  return taught;
}

void InitialModel::check_teacher(const Tokenizer& tokenizer, const ModelConfig& config) const {
  if (!settings_.objective.has_soft_targets()) return;
  const ModelConfig& other = teacher_.value().config();
  const std::string& name = settings_.objective.teacher;
  if (const std::optional<int32_t> id = tokenizer.first_difference(teacher_->tokenizer())) {
    reject(
        "the teacher {} has another vocabulary than the student: they differ at id {}; choose a teacher with the "
        "student's "
        "tokenizer, or start the student from random weights",
        name, *id);
  }
  if (other.vocabulary < config.vocabulary) {
    reject("the teacher {} has a vocabulary of {}, and the student one of {}; choose a teacher with no fewer ids", name,
           other.vocabulary, config.vocabulary);
  }
  if (config.trained_length > other.most_positions()) {
    reject("--seq is {}, and the teacher has learned positions for {} tokens; lower --seq", config.trained_length,
           other.context);
  }
}

void InitialModel::compare_with_teachers(const Translation& translation) const {
  if (!settings_.objective.has_soft_targets()) return;
  const std::optional<Translation>& taught = teacher_.value().config().translation;
  if (taught && taught->pattern != translation.pattern)
    warn("the teacher was trained with another translation template, and reads the student's");
}

void InitialModel::take_preset(const Preset& preset) {
  if (fs::exists(fs::path(preset.name) / "config.json")) {
    note("Taking the preset {0}. For the folder of that name, write ./{0}.", preset.name);
  }
  config_ = preset.config;
  fixed_vocabulary_ = preset.fixed_vocabulary;
  settings_.step.default_sizes(preset.rows, preset.sequence, preset.accumulate);
}

void InitialModel::take_files(const ResumePoint& checkpoint) {
  if (checkpoint) settings_.model = ModelFolder::with_weights(settings_.model, checkpoint->state.base_fingerprint);
  // DPO's reference is the starting model itself.
  const bool may_be_gone = checkpoint && (settings_.objective.kind != ObjectiveKind::dpo || settings_.step.lora_rank);
  const fs::path name = may_be_gone && !fs::exists(settings_.model) ? stand_in(*checkpoint) : fs::path(settings_.model);
  if (fs::is_regular_file(name) && name.extension() != ".safetensors") {
    config_ = read_config(name);
  } else {
    const TokenizerUse use = settings_.tokenizer.empty() ? TokenizerUse::needed : TokenizerUse::none;
    config_ = weights_.emplace(open_model(name, use)).config();
    lineage_ = Lineage::of(*weights_, name);
    if (settings_.vocabulary && !checkpoint) warn("--vocab is not used, since {} has its own tokenizer", name.string());
    settings_.vocabulary.reset();
    if (weights_->adapter() != nullptr) take_adapter(checkpoint);
  }
  if (!names_hub_model(settings_.model)) settings_.model = fs::absolute(settings_.model);
  settings_.step.default_sizes(8, config_.usual_length(1024), 1);
  require_positions(config_, settings_.step.sequence.value());
  if (config_.asks_for_dropout && settings_.objective.dropout == 0) {
    warn("{} asks for dropout, and Octavo trains without it unless --dropout is given", name.string());
  }
}

void InitialModel::take_adapter(const ResumePoint& checkpoint) {
  StepSettings& step = settings_.step;
  const ModelFolder base = weights_.value().without_adapter();
  if (checkpoint &&
      (checkpoint->state.lora.empty() || checkpoint->state.base_fingerprint != base.open_weights().fingerprint()))
    return;
  const std::optional<LoraSettings> own = lora_settings_of(*weights_);
  const auto is_as_asked = [&] {
    return are_alike(*own,
                     {step.lora_rank.value_or(own->rank), step.lora_alpha.value_or(own->alpha),
                      step.lora_targets.empty() ? own->targets : step.lora_targets},
                     config_);
  };
  if (!own || !is_as_asked()) {
    if (!step.lora_rank && !own)
      return note(
          "{} adapts the head, a router or the experts in a way that LoRA here cannot, so the whole merged model is "
          "trained.",
          settings_.model);
    if (checkpoint) return;
    warn(
        "the adapter {} has other settings, so a new one is trained over it, which PEFT cannot load; leave out the "
        "LoRA flags to continue it, or start from a merged model",
        settings_.model);
    return;
  }
  step.continue_adapter(*own);
  const Lineage below = Lineage::of(base, weights_->adapter()->base_name());
  lineage_.base = below.base;
  lineage_.revision = below.revision;
  base_ = base;
  if (!checkpoint) note("Continuing the adapter, of rank {}, over {}.", own->rank, lineage_.base);
}

std::optional<ModelFolder> InitialModel::frozen() const {
  if (!settings_.step.lora_rank) return {};
  return base_ ? base_ : weights_;
}

void InitialModel::load(Backend& backend, const Model& model) const {
  (base_ ? base_ : weights_).value().load_weights(backend, model);
  if (base_) load_adapter(backend, model, *weights_.value().adapter());
}

std::optional<Tokenizer> InitialModel::given_tokenizer() const {
  const fs::path& named = settings_.tokenizer;
  if (named.empty() || (resuming_ && !fs::exists(named))) {
    const std::optional<ModelFolder>& owner = weights_ ? weights_ : teacher_;
    return owner ? std::optional(owner->tokenizer()) : std::nullopt;
  }
  Tokenizer tokenizer = load_tokenizer(named);
  const fs::path own = weights_ ? weights_->path() / "tokenizer.json" : fs::path();
  if (fs::exists(own) && read_file(own) != tokenizer.json()) {
    warn("--tokenizer differs from {}, which the weights were trained with", own.string());
  }
  return tokenizer;
}

Tokenizer InitialModel::train_tokenizer(std::span<const Input> inputs, const Translation& translation,
                                        std::span<const std::string> whole) const {
  const int64_t size = settings_.vocabulary.value_or(std::max(config_.vocabulary, kSmallestVocabulary));
  if (family_of(config_).imposes_tokenizer) {
    warn(
        "transformers' AutoTokenizer splits text by Qwen's rules for any qwen2 model, and this tokenizer will not; "
        "load it with PreTrainedTokenizerFast, or pass Qwen's own as --tokenizer");
  }
  note("Training a tokenizer of {} entries.", format_count(size));
  Tokenizer tokenizer =
      train_bpe(sample_text(inputs, translation, kTokenizerSampleBytes), static_cast<int32_t>(size), whole);
  if (tokenizer.size() < size) note("The text has only enough variety for {}.", format_count(tokenizer.size()));
  return tokenizer;
}

ModelConfig InitialModel::config_for(const Tokenizer& tokenizer) const {
  ModelConfig config = config_;
  config.trained_length = settings_.step.sequence.value();
  config.context = std::max(config.context, config.trained_length);
  if (weights_) {
    check_teacher(tokenizer, config);
    if (tokenizer.fits(config.vocabulary)) return config;
    reject("the tokenizer has {} ids, and {} only {}; use the model's own tokenizer", tokenizer.size(), settings_.model,
           config.vocabulary);
  }
  if (settings_.tied_embeddings != Switch::automatic) config.tied_embeddings = settings_.tied_embeddings == Switch::on;
  const bool keeps_size = fixed_vocabulary_ && !settings_.vocabulary && config.vocabulary >= tokenizer.size();
  if (!keeps_size) config.vocabulary = tokenizer.size();
  if (settings_.objective.has_soft_targets()) config.vocabulary = teacher_.value().config().vocabulary;
  check_teacher(tokenizer, config);
  const std::optional<int32_t> end_token = tokenizer.end_token();
  const std::vector<int32_t> opening = tokenizer.encode("");
  config.begin_token = opening.empty() ? end_token : opening.front();
  config.end_tokens.clear();
  if (end_token) config.end_tokens.push_back(*end_token);
  return config;
}

}  // namespace octavo
