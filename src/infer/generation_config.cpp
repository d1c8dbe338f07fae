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
  DecodingOptions options{
      .temperature = setting_within(fields, "temperature", 0, kHighestTemperature),
      .top_p = setting_within(fields, "top_p", 0, 1),
      .min_p = setting_within(fields, "min_p", 0, 1),
      .repetition_penalty = setting_within(fields, "repetition_penalty", 1 / kMostPenalty, kMostPenalty),
      .presence_penalty = setting_within(fields, "presence_penalty", -kMostPenalty, kMostPenalty),
      .frequency_penalty = setting_within(fields, "frequency_penalty", -kMostPenalty, kMostPenalty),
      .length_penalty = setting_within(fields, "length_penalty", -kMostLengthPenalty, kMostLengthPenalty)};
  if (const std::optional<double> top_k = setting_within(fields, "top_k", -1, INT32_MAX)) {
    if (*top_k != std::floor(*top_k)) fields.refuse("top_k", "must be a whole number");
    options.top_k = std::max<int64_t>(0, std::llround(*top_k));  // vLLM writes −1 for no limit
  }
  if (fields.has("do_sample"))
    options.temperature = fields.flag("do_sample", true) ? options.temperature.value_or(1) : 0;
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
  const DecodingOptions model =
      request.beams > 1 ? DecodingOptions{.temperature = 0, .length_penalty = own_.length_penalty} : own_;
  const auto choose = [&](auto field, auto usual) { return (asked.*field).value_or((model.*field).value_or(usual)); };
  using Options = DecodingOptions;
  request.sampling = {.temperature = choose(&Options::temperature, usual_temperature),
                      .top_k = choose(&Options::top_k, 0),
                      .top_p = choose(&Options::top_p, 1),
                      .min_p = choose(&Options::min_p, 0),
                      .repetition_penalty = choose(&Options::repetition_penalty, 1),
                      .presence_penalty = choose(&Options::presence_penalty, 0),
                      .frequency_penalty = choose(&Options::frequency_penalty, 0),
                      .seed = request.sampling.seed};
  request.length_penalty = choose(&Options::length_penalty, 1);
  request.suppresses = true;
}

void GenerationConfig::announce(const Request& request) const {
  if (!unimplemented_.empty()) warn("generation_config.json sets {}, which Octavo does not apply", unimplemented_);
  if (!asks_anything_) return;
  const Sampling& sampling = request.sampling;
  std::string text = sampling.temperature > 0 ? fmt::format("temperature {}", sampling.temperature) : "greedy";
  const auto add = [&](std::string_view name, double value, double neutral) {
    if (value != neutral) text += fmt::format(", {} {}", name, value);
  };
  if (request.beams > 1) {
    text = format_count(request.beams, "beam");
    add("length penalty", request.length_penalty, 1);
  } else if (sampling.temperature > 0) {
    add("top-k", static_cast<double>(sampling.top_k), 0);
    add("top-p", sampling.top_p, 1);
    add("min-p", sampling.min_p, 0);
  }
  add("repetition penalty", sampling.repetition_penalty, 1);
  add("presence penalty", sampling.presence_penalty, 0);
  add("frequency penalty", sampling.frequency_penalty, 0);
  if (!suppressed_.ids.empty()) text += ", " + format_count(std::ssize(suppressed_.ids), "suppressed token");
  note("Decoding: {}. The defaults are from generation_config.json.", text);
}

}  // namespace octavo
