#include "train/origin.h"

#include <algorithm>

#include "core/log.h"
#include "model/family.h"
#include "model/presets.h"
#include "text/bpe_trainer.h"
#include "train/checkpoint.h"
#include "train/evaluate.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSmallestVocabulary = 257;  // the bytes and the end token
constexpr int64_t kTokenizerSampleBytes = int64_t{64} << 20;

}  // namespace

Origin::Origin(TrainSettings& settings) : settings_(settings) {
  if (const Preset* preset = find_preset(settings.model)) {
    if (fs::exists(fs::path(settings.model) / "config.json") || fs::exists(fs::path(settings.model) / "model")) {
      note("Taking the preset {0}. For the folder of that name, write ./{0}.", settings.model);
    }
    config_ = preset->config;
    fixed_vocabulary_ = preset->fixed_vocabulary;
    settings.step.default_sizes(preset->rows, preset->sequence, preset->accumulate);
    return;
  }
  if (fs::is_regular_file(settings.model)) {
    config_ = read_config(settings.model);
  } else {
    verify_checkpoint_model(ModelFolder::locate(settings.model));
    config_ = weights_.emplace(settings.model).config();
    if (settings.vocabulary) reject("--vocab trains a tokenizer, and {} needs its own; leave it out", settings.model);
  }
  settings.model = fs::absolute(settings.model).lexically_normal();
  settings.step.default_sizes(
      8, config_.trained_length > 0 ? config_.trained_length : std::min<int64_t>(config_.context, 1024), 1);
  require_positions(config_, settings.step.sequence.value());
  if (config_.asks_for_dropout) warn("{} asks for dropout, and Octavo trains without it", settings.model);
}

std::optional<Tokenizer> Origin::given_tokenizer() const {
  if (!settings_.tokenizer.empty()) return load_tokenizer(settings_.tokenizer);
  if (weights_) return weights_->tokenizer();
  return {};
}

Tokenizer Origin::train_tokenizer(const Corpus& corpus) const {
  const int64_t size = settings_.vocabulary.value_or(std::max(config_.vocabulary, kSmallestVocabulary));
  note("Training a tokenizer of {} entries.", format_count(size));
  Tokenizer tokenizer = train_bpe(corpus.sample(kTokenizerSampleBytes), static_cast<int32_t>(size));
  if (tokenizer.size() < size) note("The text has only enough variety for {}.", format_count(tokenizer.size()));
  return tokenizer;
}

ModelConfig Origin::config_for(const Tokenizer& tokenizer) const {
  ModelConfig config = config_;
  config.trained_length = settings_.step.sequence.value();
  config.context = std::max(config.context, config.trained_length);
  if (weights_) {
    if (tokenizer.size() <= config.vocabulary) return config;
    reject("the tokenizer has {} ids, and {} only {}; use the model's own tokenizer", tokenizer.size(), settings_.model,
           config.vocabulary);
  }
  const bool keeps_size = fixed_vocabulary_ && !settings_.vocabulary && config.vocabulary >= tokenizer.size();
  if (!keeps_size) config.vocabulary = tokenizer.size();
  config.begin_token = tokenizer.end_token();
  config.end_tokens.clear();
  if (config.begin_token) config.end_tokens.push_back(*config.begin_token);
  return config;
}

double Origin::default_learning_rate() const {
  if (weights_) return 2e-5;
  return std::min(1e-3, 1e-3 * std::sqrt(512.0 / static_cast<double>(config_.width)));
}

}  // namespace octavo
