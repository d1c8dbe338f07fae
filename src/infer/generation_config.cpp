#include "infer/generation_config.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "io/json.h"
#include "model/arch/config_fields.h"
#include "model/hf/model_folder.h"

namespace octavo {
namespace {

constexpr const char* kGenerationRemedy = "correct it, or pass --generation-config off";

std::optional<double> setting_within(const ConfigFields& fields, const std::string& key, double lowest,
                                     double highest) {
  if (!fields.has(key)) return std::nullopt;
  const double value = fields.number(key);
  if (value < lowest || value > highest) fields.refuse(key, fmt::format("must be from {} to {}", lowest, highest));
  return value;
}

DecodingOptions read_decoding(const ConfigFields& fields) {
  DecodingOptions options{.length_penalty =
                              setting_within(fields, "length_penalty", -kMostLengthPenalty, kMostLengthPenalty)};
  for (const SamplingOption& option : kSamplingOptions) {
    // vLLM writes −1 for no limit.
    const auto value = setting_within(fields, option.name, option.is_count() ? -1 : option.lowest, option.highest);
    if (!value) continue;
    if (option.is_count() && *value != std::floor(*value)) fields.refuse(option.name, "must be a whole number");
    options[option.name] = std::max(*value, option.lowest);
  }
  if (fields.has("do_sample"))
    options["temperature"] = fields.flag("do_sample", true) ? options["temperature"].value_or(1) : 0;
  return options;
}

bool is_one_token(const nlohmann::json& word) {
  return word.is_array() && word.size() == 1 && word[0].is_number_unsigned() && word[0] <= INT32_MAX;
}

/// As in transformers, an id that the model lacks does nothing, and an end token is no bad word.
SuppressedTokens read_suppressed(const ConfigFields& fields, const nlohmann::json& bad_words,
                                 const ModelConfig& config) {
  SuppressedTokens suppressed;
  std::set<int32_t> known;
  const auto add = [&](int32_t id) {
    if (id < config.vocabulary && known.insert(id).second) suppressed.ids.push_back(id);
  };
  std::ranges::for_each(fields.ids("suppress_tokens"), add);
  for (const nlohmann::json& word : bad_words) {
    if (is_one_token(word) && std::ranges::count(config.end_tokens, word[0].get<int32_t>()) == 0) add(word[0]);
  }
  suppressed.always = static_cast<int32_t>(suppressed.ids.size());
  std::ranges::for_each(fields.ids("begin_suppress_tokens"), add);
  if (std::ssize(suppressed.ids) == config.vocabulary) fields.refuse("suppress_tokens", "no token is left to choose");
  return suppressed;
}

std::string unimplemented_keys(const nlohmann::json& settings, const nlohmann::json& bad_words) {
  const nlohmann::json neutral{{"typical_p", 1},
                               {"epsilon_cutoff", 0},
                               {"eta_cutoff", 0},
                               {"top_h", nullptr},
                               {"no_repeat_ngram_size", 0},
                               {"min_length", 0},
                               {"min_new_tokens", 0},
                               {"num_beams", 1},
                               {"penalty_alpha", 0},
                               {"guidance_scale", 1},
                               {"encoder_repetition_penalty", 1},
                               {"exponential_decay_length_penalty", nullptr},
                               {"sequence_bias", nullptr},
                               {"stop_strings", nullptr},
                               {"forced_bos_token_id", nullptr},
                               {"forced_eos_token_id", nullptr}};
  std::string keys =
      std::all_of(bad_words.begin(), bad_words.end(), is_one_token) ? "" : "bad_words_ids of several tokens";
  for (const auto& entry : neutral.items()) {
    const auto found = settings.find(entry.key());
    if (found != settings.end() && !found->empty() && *found != entry.value())
      keys += (keys.empty() ? "" : ", ") + entry.key();
  }
  return keys;
}

}  // namespace

size_t DecodingOptions::index_of(std::string_view name) {
  return std::ranges::find(kSamplingOptions, name, &SamplingOption::name) - kSamplingOptions.begin();
}

GenerationConfig::GenerationConfig(const ModelFolder& folder) {
  const std::string source = fmt::format("the generation_config.json of {}", folder.path().string());
  const nlohmann::json settings = parse_json(folder.generation_settings(), source);
  const ConfigFields fields(settings, source);
  const nlohmann::json bad_words = settings.value("bad_words_ids", nlohmann::json());
  try {
    own_ = read_decoding(fields);
    suppressed_ = read_suppressed(fields, bad_words, folder.config());
  } catch (const InputError& error) {
    reject("{}; {}", error.what(), kGenerationRemedy);
  }
  unimplemented_ = unimplemented_keys(settings, bad_words);
  asks_anything_ = own_ != DecodingOptions() || !suppressed_.ids.empty();
}

void GenerationConfig::apply(const DecodingOptions& asked, double usual_temperature, Request& request) const {
  // A search samples nothing and takes no penalties, so a model's settings for those must not get it refused.
  const bool searches = request.beams > 1;
  request.sampling = {.temperature = searches ? 0 : static_cast<float>(usual_temperature),
                      .seed = request.sampling.seed};
  for (const SamplingOption& option : kSamplingOptions) {
    const std::optional<double> value = asked[option.name] || searches ? asked[option.name] : own_[option.name];
    if (!value) continue;
    require_within(option.name, *value, option.lowest, option.highest);
    std::visit([&]<class Number>(Number Sampling::*field) { request.sampling.*field = static_cast<Number>(*value); },
               option.field);
  }
  request.length_penalty = asked.length_penalty.value_or(own_.length_penalty.value_or(1));
  request.suppresses = true;
}

void GenerationConfig::announce(const Request& request) const {
  if (!unimplemented_.empty()) warn("generation_config.json sets {}, which Octavo does not apply", unimplemented_);
  if (!asks_anything_) return;
  const Sampling& sampling = request.sampling;
  std::string text = sampling.temperature > 0 ? fmt::format("temperature {}", sampling.temperature) : "greedy";
  if (request.beams > 1) {
    text = format_count(request.beams, "beam");
    if (request.length_penalty != 1) text += fmt::format(", length penalty {}", request.length_penalty);
  }
  for (const SamplingOption& option : kSamplingOptions) {
    const bool filters = option.kind == SamplingOption::Kind::filter && sampling.temperature > 0;
    if ((!filters && option.kind != SamplingOption::Kind::penalty) || option.in(sampling) == option.in({})) continue;
    std::string label = option.name;
    std::ranges::replace(label, '_', filters ? '-' : ' ');
    std::visit([&](auto field) { text += fmt::format(", {} {}", label, sampling.*field); }, option.field);
  }
  if (!suppressed_.ids.empty()) text += ", " + format_count(std::ssize(suppressed_.ids), "suppressed token");
  note("Decoding: {}. The defaults are from generation_config.json.", text);
}

}  // namespace octavo
