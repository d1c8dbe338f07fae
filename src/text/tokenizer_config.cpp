#include "text/tokenizer_config.h"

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

std::optional<int32_t> find_token(std::span<const Token> tokens, std::string_view spelling) {
  const auto found = std::ranges::find(tokens, spelling, &Token::spelling);
  if (found == tokens.end()) return std::nullopt;
  return static_cast<int32_t>(found - tokens.begin());
}

std::optional<int32_t> well_known_end_token(std::span<const Token> tokens) {
  for (const char* spelling : {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|im_end|>"}) {
    if (const auto id = find_token(tokens, spelling); id && tokens[*id].special) return id;
  }
  return std::nullopt;
}

/// A special token is named by its text, or by an object that also has its flags.
json spelling_of(const json& entry) { return entry.contains("content") ? entry["content"] : entry; }

json describe_added_tokens(std::span<const Token> tokens) {
  json entries = json::object();
  for (size_t id = 0; id < tokens.size(); ++id) {
    const Token& token = tokens[id];
    if (!token.added) continue;
    entries[std::to_string(id)] = {
        {"content", token.spelling}, {"special", token.special}, {"normalized", token.normalized},
        {"single_word", false},      {"lstrip", false},          {"rstrip", false}};
  }
  return entries;
}

}  // namespace

TokenizerConfig::TokenizerConfig(fs::path folder) : folder_(std::move(folder)) {
  std::error_code ignored;
  if (fs::exists(folder_ / kConfigName, ignored)) {
    if (const json settings = read_json(folder_ / kConfigName); settings.is_object()) settings_ = settings.dump();
  }
  for (const char* name : {"special_tokens_map.json", "chat_template.jinja"}) {
    if (fs::exists(folder_ / name, ignored)) copies_[name] = read_file(folder_ / name);
  }
}

std::optional<int32_t> TokenizerConfig::end_token(std::span<const Token> tokens) const {
  const json spelling = spelling_of(json::parse(settings_).value("eos_token", json()));
  if (spelling.is_null()) return well_known_end_token(tokens);
  if (spelling.is_string()) {
    if (const auto id = find_token(tokens, spelling.get<std::string_view>())) return id;
  }
  reject("{}: its eos_token {} is not in the tokenizer beside it; correct or remove that entry",
         (folder_ / kConfigName).string(), spelling.dump());
}

void TokenizerConfig::save(const fs::path& folder, std::span<const Token> tokens) const {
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
  for (const auto& [name, contents] : copies_) write_file_atomically(folder / name, contents);
}

}  // namespace octavo
