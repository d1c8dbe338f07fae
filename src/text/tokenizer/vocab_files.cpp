#include "text/tokenizer/vocab_files.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "io/file.h"
#include "io/json.h"
#include "text/utf8.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// Qwen2Tokenizer's, which these files do not hold.
constexpr std::string_view kQwenPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

json read_if_present(const fs::path& file) {
  std::error_code ignored;
  return fs::exists(file, ignored) ? read_json(file) : json::object();
}

json read_merges(const fs::path& file) {
  const std::string text = read_file(file);
  std::string_view rest = text;
  if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
  json merges = json::array();
  for (int64_t number = 1; !rest.empty(); ++number) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.empty() || line.starts_with("#version")) continue;
    if (std::ranges::count(line, ' ') != 1 || find_invalid_utf8(line)) {
      reject("{}, line {}: this is not two tokens in UTF-8 with a space between; copy the file again", file.string(),
             number);
    }
    merges.push_back(line);
  }
  return merges;
}

bool is_qwen(const fs::path& folder, const json& settings) {
  json name = field_of(settings, "tokenizer_class");
  if (name.is_null()) name = field_of(read_if_present(folder / "config.json"), "model_type");
  if (name == "Qwen2Tokenizer" || name == "Qwen2TokenizerFast" || name == "qwen2" || name == "qwen3") return true;
  if (name == "GPT2Tokenizer" || name == "GPT2TokenizerFast" || name == "gpt2") return false;
  reject(
      "{} has no tokenizer.json, and its tokenizer_class is {}; set that to GPT2Tokenizer or Qwen2Tokenizer in "
      "tokenizer_config.json, or save the tokenizer again with transformers",
      folder.string(), name.dump());
}

json added_token(int64_t id, const json& entry) {
  json token = {{"id", id}, {"content", entry.at("content")}, {"special", entry.value("special", false)}};
  token["normalized"] = entry.value("normalized", token["special"] == false);
  for (const char* flag : {"single_word", "lstrip", "rstrip"}) token[flag] = entry.value(flag, false);
  return token;
}

/// Those that the files number, and then the special tokens that they only name.
json added_tokens(const fs::path& folder, const json& settings, const json& vocabulary) {
  std::vector<json> special = {settings.value("unk_token", json("<|endoftext|>"))};
  for (const auto& [key, value] : settings.items()) {
    if (key.ends_with("_token")) special.push_back(value);
    if (key.ends_with("_special_tokens") && value.is_array()) special.insert(special.end(), value.begin(), value.end());
  }
  if (!settings.contains("eos_token")) special.emplace_back("<|endoftext|>");
  for (json& entry : special) entry = entry.is_object() ? entry.at("content") : entry;

  std::map<int64_t, json> entries;
  for (const auto& [key, entry] : field_of(settings, "added_tokens_decoder").items()) {
    int32_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    entries[id] = entry;
  }
  if (entries.empty()) {
    const json numbered = read_if_present(folder / "added_tokens.json");
    for (const auto& [text, id] : numbered.items()) {
      entries[id.get<int32_t>()] = {{"content", text}, {"special", std::ranges::count(special, json(text)) > 0}};
    }
  }
  for (const json& text : special) {
    const auto has_text = [&](const auto& entry) { return entry.second.at("content") == text; };
    if (!text.is_string() || std::ranges::any_of(entries, has_text)) continue;
    const int64_t next = std::max<int64_t>(std::ssize(vocabulary), entries.empty() ? 0 : entries.rbegin()->first + 1);
    entries[vocabulary.value(text.get<std::string>(), next)] = {{"content", text}, {"special", true}};
  }
  json tokens = json::array();
  for (const auto& [id, entry] : entries) tokens.push_back(added_token(id, entry));
  return tokens;
}

json begin_processor(const json& added, const std::string& spelling) {
  const auto token = std::ranges::find_if(added, [&](const json& one) { return one.at("content") == spelling; });
  const json begin = {{"SpecialToken", {{"id", spelling}, {"type_id", 0}}}};
  const auto text = [](const char* name) { return json{{"Sequence", {{"id", name}, {"type_id", 0}}}}; };
  const json ids = json::array({token == added.end() ? json() : token->at("id")});
  return {{"type", "TemplateProcessing"},
          {"single", {begin, text("A")}},
          {"pair", {begin, text("A"), begin, text("B")}},
          {"special_tokens", {{spelling, {{"id", spelling}, {"ids", ids}, {"tokens", json::array({spelling})}}}}}};
}

json convert(const fs::path& folder, const json& settings) {
  const bool qwen = is_qwen(folder, settings);
  TokenizerSource{folder.native()}.check_unset(settings, "tokenizer_config.json",
                                               {"add_prefix_space", "add_eos_token"});
  const json bytes = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", !qwen}};
  json file = {{"version", "1.0"}, {"pre_tokenizer", bytes}, {"post_processor", bytes}, {"decoder", bytes}};
  if (qwen) {
    const json split = {
        {"type", "Split"}, {"pattern", {{"Regex", kQwenPattern}}}, {"behavior", "Isolated"}, {"invert", false}};
    file["normalizer"] = {{"type", "NFC"}};
    file["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", {split, bytes}}};
  }
  json& model = file["model"] = {{"type", "BPE"}};
  model["vocab"] = read_json(folder / "vocab.json");
  model["merges"] = read_merges(folder / "merges.txt");
  file["added_tokens"] = added_tokens(folder, settings, model["vocab"]);
  if (field_of(settings, "add_bos_token") == true) {
    const json begin = settings.value("bos_token", json("<|endoftext|>"));
    file["post_processor"] = begin_processor(file["added_tokens"], begin.is_object() ? begin.at("content") : begin);
  }
  return file;
}

}  // namespace

bool has_vocab_files(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / "vocab.json", ignored) && fs::exists(folder / "merges.txt", ignored);
}

std::string convert_vocab_files(const fs::path& folder, const TokenizerConfig& config) {
  try {
    return convert(folder, config.settings()).dump();
  } catch (const json::exception& error) {
    const std::string_view message = error.what();
    reject("{}: its vocab.json or tokenizer_config.json is not valid ({}); copy the files again", folder.string(),
           message.substr(message.find("] ") + 2));
  }
}

}  // namespace octavo
