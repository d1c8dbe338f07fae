#include "model/arch/family.h"

#include <nlohmann/json.hpp>
#include <octavo_families.h>

#include "core/error.h"
#include "io/json.h"
#include "model/arch/draft_head.h"
#include "model/arch/vision_wrapper.h"

namespace octavo {
namespace {

constexpr const char* kTrainedLength = "octavo_trained_length";
constexpr const char* kTranslation = "octavo_translation";

/// Without a version, or with an older one, transformers takes any large tokenizer for Mistral's faulty one, and tells
/// users to set `fix_mistral_regex`, which changes their ids.
constexpr const char* kTransformersVersion = "5.0.0";

const std::vector<Family>& all_families() {
  static const std::vector<Family> all{OCTAVO_FAMILIES};
  return all;
}

const Family* find_family(std::string_view model_type) {
  const auto found = std::ranges::find(all_families(), model_type, &Family::model_type);
  return found == all_families().end() ? nullptr : &*found;
}

/// Under it, max_position_embeddings is the length before scaling, and so part of the arithmetic.
const RopeSpec* dynamic_rope(const ModelConfig& config) {
  for (const LayerSpec& layer : config.layers) {
    if (layer.delta_net() != nullptr) continue;
    const std::optional<RopeSpec>& rope = layer.attention().rope;
    if (rope && rope->kind == RopeKind::dynamic) return &*rope;
  }
  return nullptr;
}

Translation read_translation(const ConfigFields& fields, const nlohmann::json& content) {
  if (fields.size("version", INT32_MAX) > Translation::kVersion) {
    fields.refuse("version", fmt::format("this Octavo reads up to {}; update Octavo", Translation::kVersion));
  }
  const std::string pattern = fields.text("template");
  const bool chat = fields.flag("chat", false);
  Translation translation;
  try {
    translation = Translation::with_pattern(pattern, chat);
  } catch (const InputError& error) {
    fields.refuse("template", error.what());
  }
  const nlohmann::json names = content.value("names", nlohmann::json::object());
  for (const auto& name : names.items()) translation.names[name.key()] = fields.object("names").text(name.key());
  const nlohmann::json follows = content.value("follows", nlohmann::json::object());
  if (!follows.is_object()) fields.refuse("follows", R"(must be an object such as {"en de": ["terms", "tags"]})");
  for (const nlohmann::json& pair : content.value("pairs", nlohmann::json::array())) {
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string()) {
      fields.refuse("pairs", R"(must be a list such as [["en", "de"]])");
    }
    const nlohmann::json listed = follows.value(
        fmt::format("{} {}", pair[0].get<std::string>(), pair[1].get<std::string>()), nlohmann::json::array());
    Cues cues = 0;
    for (size_t bit = 0; bit < kCueNames.size(); ++bit)
      cues |= std::find(listed.begin(), listed.end(), kCueNames[bit]) == listed.end() ? 0 : Cues{1} << bit;
    translation.add({pair[0], pair[1]}, cues);
  }
  return translation;
}

nlohmann::json to_json(const Translation& translation) {
  nlohmann::json pairs = nlohmann::json::array();
  for (const LanguagePair& pair : translation.pairs) pairs.push_back(nlohmann::json::array({pair.from, pair.to}));
  // A record is as old as its content allows, so that an older Octavo opens what it can.
  nlohmann::json record{{"version", translation.cues.empty() ? 1 : Translation::kVersion},
                        {"template", translation.pattern},
                        {"chat", translation.chat},
                        {"pairs", pairs},
                        {"names", translation.names}};
  for (const auto& [pair, cues] : translation.cues) {
    for (size_t bit = 0; bit < kCueNames.size(); ++bit) {
      if ((cues >> bit & 1) != 0) record["follows"][pair.from + ' ' + pair.to].push_back(kCueNames[bit]);
    }
  }
  return record;
}

}  // namespace

const Family& family_of(const ModelConfig& config) {
  const Family* family = find_family(config.family);
  if (family == nullptr) fail("there is no model family '{}'", config.family);
  return *family;
}

ModelConfig read_config(const std::filesystem::path& file) {
  const nlohmann::json whole = read_json(file);
  const ConfigFields outer(whole, file.string());
  const std::optional<nlohmann::json> inner = unwrapped_config(outer);
  const ConfigFields fields = inner ? outer.derived(*inner, "text_config") : outer;
  const Family* family = find_family(fields.text("model_type"));
  if (family == nullptr) {
    std::string known;
    for (const Family& one : all_families()) {
      if (one.model_type != kDraftHeadType) known += fmt::format("{}\"{}\"", known.empty() ? "" : ", ", one.model_type);
    }
    fields.refuse("model_type", fmt::format("Octavo implements only {}", known));
  }

  ModelConfig config = family->read(fields);
  config.family = family->model_type;
  if (const RopeSpec* rope = dynamic_rope(config)) {
    const double stretched = static_cast<double>(config.context) * std::max(rope->factor, 1.0);
    config.context = static_cast<int64_t>(std::min<double>(stretched, kLongestContext));
  }
  config.has_vision_tower = inner.has_value();
  config.vocabulary = fields.size("vocab_size", kLargestVocabulary, config.vocabulary);
  config.initial_deviation = fields.positive("initializer_range", config.initial_deviation);
  config.end_tokens = fields.ids("eos_token_id");
  if (const std::vector<int32_t> ids = fields.ids("bos_token_id"); !ids.empty()) config.begin_token = ids.front();
  config.trained_length = fields.size(kTrainedLength, kLongestContext, 0);
  if (fields.has(kTranslation))
    config.translation = read_translation(fields.object(kTranslation), fields.content()[kTranslation]);
  for (const AttentionSpec& attention : config.attentions()) {
    if (const int64_t size = attention.heads.size; size < 1 || size > kLargestHeadSize) {
      reject("{}: the head size is {}, and must be from 1 to {}; change the number of heads", file.string(), size,
             kLargestHeadSize);
    }
  }
  return config;
}

std::string config_json(const ModelConfig& config, DType weights) {
  const char* dtype = weights == DType::f32 ? "float32" : "bfloat16";
  nlohmann::json content{{"model_type", config.family},
                         {"architectures", {family_of(config).architecture}},
                         {"transformers_version", kTransformersVersion},
                         {"dtype", dtype},
                         {"torch_dtype", dtype},
                         {"vocab_size", config.vocabulary},
                         {"initializer_range", config.initial_deviation},
                         {"tie_word_embeddings", config.tied_embeddings},
                         {"bos_token_id", nullptr},  // or transformers assumes the family's
                         {"eos_token_id", nullptr}};
  if (config.begin_token) content["bos_token_id"] = *config.begin_token;
  if (config.end_tokens.size() == 1) content["eos_token_id"] = config.end_tokens.front();
  if (config.end_tokens.size() > 1) content["eos_token_id"] = config.end_tokens;
  if (config.trained_length > 0) content[kTrainedLength] = config.trained_length;
  if (config.translation) content[kTranslation] = to_json(*config.translation);
  family_of(config).write(config, content);
  if (const RopeSpec* rope = dynamic_rope(config)) content["max_position_embeddings"] = rope->original_context;
  return content.dump(2) + "\n";
}

std::string differences(const ModelConfig& found, const ModelConfig& wanted) {
  const auto arithmetic_of = [](const ModelConfig& config) {
    nlohmann::json keys{{"vocab_size", config.vocabulary}, {"tie_word_embeddings", config.tied_embeddings}};
    family_of(config).write(config, keys);
    keys.erase("max_position_embeddings");  // which RoPE may pass
    if (const RopeSpec* rope = dynamic_rope(config)) keys["max_position_embeddings"] = rope->original_context;
    return keys;
  };
  const nlohmann::json has = arithmetic_of(found);
  const nlohmann::json wants = arithmetic_of(wanted);
  if (found.family != wanted.family) return fmt::format("model_type {}, not {}", found.family, wanted.family);
  nlohmann::json either = has;
  either.update(wants);
  std::string list;
  for (const auto& entry : either.items()) {
    const auto [own, other] =
        std::pair(has.value(entry.key(), nlohmann::json()), wants.value(entry.key(), nlohmann::json()));
    if (own != other)
      list += fmt::format("{}{} {}, not {}", list.empty() ? "" : "; ", entry.key(), own.dump(), other.dump());
  }
  return list;
}

}  // namespace octavo
