#include "text/tokenizer/tokenizer_config.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/error.h"
#include "io/file.h"
#include "io/json.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kConfigName = "tokenizer_config.json";
constexpr const char* kMapName = "special_tokens_map.json";
constexpr const char* kTemplateName = "chat_template.jinja";
constexpr const char* kProcessorTemplateName = "chat_template.json";
constexpr const char* kTemplateFolder = "additional_chat_templates";

std::optional<int32_t> find_token(std::span<const VocabularyEntry> tokens, std::string_view spelling) {
  const auto found = std::ranges::find(tokens, spelling, &VocabularyEntry::spelling);
  if (found == tokens.end()) return std::nullopt;
  return static_cast<int32_t>(found - tokens.begin());
}

std::optional<int32_t> well_known_end_token(std::span<const VocabularyEntry> tokens) {
  for (const char* spelling : {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|im_end|>"}) {
    if (const auto id = find_token(tokens, spelling); id && tokens[*id].special) return id;
  }
  return std::nullopt;
}

/// A special token is named by its text, or by an object that also has its flags.
json spelling_of(const json& entry) { return entry.contains("content") ? entry["content"] : entry; }

json describe_added_tokens(std::span<const VocabularyEntry> tokens) {
  json entries = json::object();
  for (size_t id = 0; id < tokens.size(); ++id) {
    const VocabularyEntry& token = tokens[id];
    if (!token.added) continue;
    entries[std::to_string(id)] = {{"content", token.spelling},      {"special", token.special},
                                   {"normalized", token.normalized}, {"single_word", token.edges.single_word},
                                   {"lstrip", token.edges.lstrip},   {"rstrip", token.edges.rstrip}};
  }
  return entries;
}

}  // namespace

TokenizerConfig::TokenizerConfig(fs::path folder) : folder_(std::move(folder)) {
  std::error_code ignored;
  if (fs::exists(folder_ / kConfigName, ignored)) {
    if (const json settings = read_json(folder_ / kConfigName); settings.is_object()) settings_ = settings.dump();
  }
  for (const char* name : {kMapName, kTemplateName}) {
    if (fs::exists(folder_ / name, ignored)) copies_[name] = read_file(folder_ / name);
  }
  for (const fs::path& file : fs::directory_iterator(folder_ / kTemplateFolder, ignored)) {
    if (file.extension() == ".jinja") copies_[kTemplateFolder / file.filename()] = read_file(file);
  }
  // Some models with a vision tower have their template only where transformers' processors look.
  if (fs::exists(folder_ / kProcessorTemplateName, ignored) && chat_templates().empty()) {
    const json text = field_of(read_json(folder_ / kProcessorTemplateName), "chat_template");
    if (text.is_string()) copies_[kTemplateName] = text;
  }
}

json TokenizerConfig::settings() const {
  json settings = json::parse(settings_);
  const auto map = copies_.find(kMapName);
  if (map == copies_.end() || settings.contains("added_tokens_decoder")) return settings;
  if (const json tokens = parse_json(map->second, (folder_ / kMapName).string()); tokens.is_object())
    settings.update(tokens);
  return settings;
}

std::map<std::string, std::string> TokenizerConfig::special_tokens() const {
  std::map<std::string, std::string> tokens;
  const json all = settings();
  for (const auto& [key, value] : all.items()) {
    if (const json spelling = spelling_of(value); key.ends_with("_token") && spelling.is_string())
      tokens[key] = spelling;
  }
  return tokens;
}

std::map<std::string, TemplateSource> TokenizerConfig::chat_templates() const {
  std::map<std::string, TemplateSource> templates;
  for (const auto& [name, text] : copies_) {
    if (name == kMapName) continue;
    templates[name == kTemplateName ? "default" : fs::path(name).stem()] = {text, folder_ / name};
  }
  const json setting = json::parse(settings_).value("chat_template", json());
  if (!templates.empty() || setting.is_null()) return templates;
  const std::string origin = fmt::format("the chat_template of {}", (folder_ / kConfigName).string());
  if (setting.is_string()) return {{"default", {setting, origin}}};
  for (const json& entry : setting) {
    if (!field_of(entry, "name").is_string() || !field_of(entry, "template").is_string()) {
      reject("{} is neither a string nor a list of objects with `name` and `template`; correct it", origin);
    }
    templates[entry["name"]] = {entry["template"], fmt::format("{} ({})", origin, entry["name"].dump())};
  }
  return templates;
}

void TokenizerConfig::set_chat_template(std::string text, std::span<const VocabularyEntry> tokens) {
  json settings = json::parse(settings_);
  settings.erase("chat_template");
  if (const std::optional<int32_t> id = end_token(tokens)) settings["eos_token"] = tokens[*id].spelling;
  settings_ = settings.dump();
  std::erase_if(copies_, [](const auto& copy) { return copy.first != kMapName; });
  copies_[kTemplateName] = std::move(text);
  folder_.clear();
}

std::optional<int32_t> TokenizerConfig::end_token(std::span<const VocabularyEntry> tokens) const {
  const json spelling = spelling_of(settings().value("eos_token", json()));
  if (spelling.is_null()) return well_known_end_token(tokens);
  if (spelling.is_string()) {
    if (const auto id = find_token(tokens, spelling.get<std::string_view>())) return id;
  }
  reject("{}: its eos_token {} is not in the tokenizer beside it; correct or remove that entry",
         (folder_ / kConfigName).string(), spelling.dump());
}

void TokenizerConfig::save(const fs::path& folder, std::span<const VocabularyEntry> tokens) const {
  json settings = {{"model_input_names", json::array({"input_ids", "attention_mask"})},
                   {"clean_up_tokenization_spaces", false}};
  settings.update(json::parse(settings_));
  // A family's own class would build its usual pipeline around the vocabulary. This one takes the file as it is.
  settings["tokenizer_class"] = "PreTrainedTokenizerFast";
  for (const char* key : {"add_bos_token", "add_eos_token", "add_prefix_space", "auto_map", "fix_mistral_regex",
                          "from_slow", "legacy", "split_special_tokens", "tokenizer_file"}) {
    settings.erase(key);
  }
  // transformers would put the tokens and flags given here over those of tokenizer.json.
  if (settings.contains("added_tokens_decoder")) settings["added_tokens_decoder"] = describe_added_tokens(tokens);
  for (auto& [key, value] : settings.get_ref<json::object_t&>()) {
    if (key.ends_with("_token")) value = spelling_of(value);
  }
  if (const std::optional<int32_t> id = end_token(tokens)) settings["eos_token"] = tokens[*id].spelling;
  write_file_atomically(folder / kConfigName, settings.dump(2) + '\n');
  for (const auto& [name, contents] : copies_) {
    create_folder((folder / name).parent_path());
    write_file_atomically(folder / name, contents);
  }
}

}  // namespace octavo
