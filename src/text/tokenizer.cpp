#include "text/tokenizer.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/error.h"
#include "io/checksum.h"
#include "io/file.h"
#include "io/json.h"
#include "text/tokenizer_file.h"
#include "text/utf8.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFileName = "tokenizer.json";
constexpr const char* kConfigName = "tokenizer_config.json";

std::optional<int32_t> find_token(const std::vector<Token>& tokens, std::string_view spelling) {
  const auto found = std::ranges::find(tokens, spelling, &Token::spelling);
  if (found == tokens.end()) return std::nullopt;
  return static_cast<int32_t>(found - tokens.begin());
}

std::optional<int32_t> well_known_end_token(const std::vector<Token>& tokens) {
  for (const char* spelling : {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|im_end|>"}) {
    if (const auto id = find_token(tokens, spelling); id && tokens[*id].special) return id;
  }
  return std::nullopt;
}

std::optional<int32_t> configured_end_token(const std::vector<Token>& tokens, const fs::path& path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return std::nullopt;
  const nlohmann::json config = read_json(path);
  if (!config.contains("eos_token") || config["eos_token"].is_null()) return std::nullopt;
  const nlohmann::json& entry = config["eos_token"];
  const nlohmann::json& spelling = entry.contains("content") ? entry["content"] : entry;
  if (spelling.is_string()) {
    if (const auto id = find_token(tokens, spelling.get<std::string_view>())) return id;
  }
  reject("{}: its eos_token {} is not in the tokenizer beside it; correct or remove that entry", path.string(),
         spelling.dump());
}

/// Takes out the added tokens of each pass in turn, and merges the words of what is left.
void encode_from_pass(const TokenizerParts& parts, size_t pass, std::string_view text, bool with_special,
                      std::vector<int32_t>& ids) {
  if (pass == parts.added.size()) {
    return parts.pre_tokenizer.split(text, [&](std::string_view word) { parts.model.encode(word, ids); });
  }
  while (const auto match = parts.added[pass].find(text, with_special)) {
    encode_from_pass(parts, pass + 1, text.substr(0, match->offset), with_special, ids);
    ids.push_back(match->token->id);
    text.remove_prefix(match->offset + match->token->text.size());
  }
  encode_from_pass(parts, pass + 1, text, with_special, ids);
}

std::vector<int32_t> encode_text(const TokenizerParts& parts, std::string_view text, bool with_special) {
  if (const std::optional<size_t> at = find_invalid_utf8(text)) {
    reject("line {} of the text is not valid UTF-8 (byte {:#04x}); convert it with `iconv -f ENCODING -t UTF-8`",
           1 + std::ranges::count(text.substr(0, *at), '\n'), static_cast<uint8_t>(text[*at]));
  }
  std::vector<int32_t> ids;
  ids.reserve(text.size() / 3);
  encode_from_pass(parts, 0, text, with_special, ids);
  return ids;
}

}  // namespace

Tokenizer::Tokenizer(std::shared_ptr<const TokenizerParts> parts)
    : parts_(std::move(parts)), end_token_(well_known_end_token(parts_->tokens)) {}

Tokenizer Tokenizer::load(const fs::path& path) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  const fs::path file = is_folder ? path / kFileName : path;
  if (is_folder && !fs::exists(file, ignored)) {
    reject("{} has no {}; name that file, or the folder that holds it", path.string(), kFileName);
  }
  Tokenizer tokenizer = from_json(read_file(file), file.string());
  if (const auto id = configured_end_token(tokenizer.parts_->tokens, file.parent_path() / kConfigName)) {
    tokenizer.end_token_ = id;
  }
  return tokenizer;
}

Tokenizer Tokenizer::from_json(std::string json, std::string_view source_name) {
  return Tokenizer(std::make_shared<const TokenizerParts>(parse_tokenizer(std::move(json), source_name)));
}

std::vector<int32_t> Tokenizer::encode(std::string_view text) const { return encode_text(*parts_, text, true); }

std::vector<int32_t> Tokenizer::encode_plain(std::string_view text) const { return encode_text(*parts_, text, false); }

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    if (id >= 0 && id < size() && !parts_->tokens[id].special) text += parts_->tokens[id].bytes;
  }
  return text;
}

size_t Tokenizer::last_cut(std::string_view text) const {
  size_t cut = last_word_end(text);
  const auto may_join = [&](const AddedTokens& added) { return added.may_join(text[cut - 1], text[cut]); };
  while (cut > 0 && std::ranges::any_of(parts_->added, may_join)) cut = last_word_end(text.substr(0, cut));
  return cut;
}

int32_t Tokenizer::size() const { return static_cast<int32_t>(parts_->tokens.size()); }

std::string Tokenizer::token_text(int32_t id) const { return id >= 0 && id < size() ? parts_->tokens[id].bytes : ""; }

const std::string& Tokenizer::json() const { return parts_->json; }

std::string Tokenizer::fingerprint() const {
  Checksum checksum;
  checksum.add(json());
  checksum.add(fmt::format("\n{}", end_token_.value_or(-1)));
  return checksum.hex();
}

void Tokenizer::save(const fs::path& folder) const {
  // A family's own class would build its usual pipeline around the vocabulary. This one takes the file as it is.
  nlohmann::json config = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                           {"model_input_names", nlohmann::json::array({"input_ids", "attention_mask"})},
                           {"clean_up_tokenization_spaces", false}};
  if (end_token_) config["eos_token"] = parts_->tokens[*end_token_].spelling;
  create_folder(folder);
  write_file_atomically(folder / kFileName, json());
  write_file_atomically(folder / kConfigName, config.dump(2) + '\n');
}

}  // namespace octavo
