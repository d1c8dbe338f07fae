#include "text/tokenizer/tokenizer.h"

#include <algorithm>

#include "core/error.h"
#include "io/checksum.h"
#include "io/file.h"
#include "text/characters.h"
#include "text/tokenizer/cut.h"
#include "text/tokenizer/tokenizer_config.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/vocab_files.h"
#include "text/utf8.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFileName = "tokenizer.json";

/// Takes out the added tokens before and after normalizing, and merges the words of what is left.
struct Encoder {
  const TokenizerParts& parts;
  std::vector<int32_t> ids;
  TextAllowance allowance;

  void encode(const Stretch& stretch, LiteralBytes literal, size_t pass = 0) {
    AddedTokens::Match last;
    while (const auto match = parts.added[pass].find(stretch.text, last, literal)) {
      encode_between_tokens(stretch.part(last.end, match->begin), literal.after(last.end), pass);
      // A token of white space may lie within that which the one before it took.
      if (match->begin < match->end || !match->token->edges.lstrip) ids.push_back(match->token->id);
      last = *match;
    }
    encode_between_tokens(stretch.part(last.end, stretch.text.size()), literal.after(last.end), pass);
  }

  void encode_between_tokens(const Stretch& stretch, LiteralBytes literal, size_t pass) {
    const Pipeline& pipeline = parts.pipeline;
    if (pass == 1) {
      return pipeline.pre_tokenizer.split(stretch, allowance,
                                          [&](std::string_view word) { parts.model.encode(word, ids); });
    }
    std::vector<Insertion> moved;
    if (parts.added[1].has_special()) {
      const auto inside = [&](size_t offset) {
        return std::clamp(offset, literal.offset, literal.offset + stretch.text.size()) - literal.offset;
      };
      for (const Insertion& one : literal.within(0, stretch.text.size())) {
        moved.push_back({inside(one.begin), inside(one.end)});
      }
    }
    std::string storage;
    const Stretch normalized = rewrite(pipeline.normalizer, stretch, moved, allowance, storage);
    std::erase_if(moved, [](const Insertion& one) { return one.begin == one.end; });
    encode(normalized, {moved}, 1);
  }
};

}  // namespace

Tokenizer::Tokenizer(TokenizerParts parts, TokenizerConfig config)
    : parts_(std::make_shared<const TokenizerParts>(std::move(parts))),
      config_(std::make_shared<const TokenizerConfig>(std::move(config))),
      end_token_(config_->end_token(parts_->tokens)) {}

Tokenizer Tokenizer::load(const fs::path& path) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  const fs::path file = is_folder ? path / kFileName : path;
  if (is_folder && !fs::exists(file, ignored)) {
    if (fs::exists(path / "tekken.json", ignored)) {
      reject("{} has tekken.json and no {}; copy that from a model with the same tokenizer", path.string(), kFileName);
    }
    if (!has_vocab_files(path)) {
      reject("{} has no {}, nor vocab.json and merges.txt; name the folder that holds them", path.string(), kFileName);
    }
    TokenizerConfig config(path);
    TokenizerParts parts =
        parse_tokenizer(convert_vocab_files(path, config), (path / "vocab.json").string() + " with merges.txt");
    return {std::move(parts), std::move(config)};
  }
  return {parse_tokenizer(read_file(file), file.string()), TokenizerConfig(file.parent_path())};
}

Tokenizer Tokenizer::from_json(std::string json, std::string_view source_name) {
  return {parse_tokenizer(std::move(json), source_name), TokenizerConfig()};
}

std::vector<int32_t> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  const Insertion all{0, text.size()};
  return encode(text, options, {&all, options.match_special ? 0U : 1U});
}

std::vector<int32_t> Tokenizer::encode_traced(const TracedText& text, bool after_cut) const {
  return encode(text.bytes(), {.add_begin = false, .after_cut = after_cut}, text.insertions());
}

std::vector<int32_t> Tokenizer::encode(std::string_view text, const EncodeOptions& options,
                                       std::span<const Insertion> literal) const {
  if (const std::optional<size_t> at = find_invalid_utf8(text)) {
    reject("line {} of the text is not valid UTF-8 (byte {:#04x}); convert it with `iconv -f ENCODING -t UTF-8`",
           1 + std::ranges::count(text.substr(0, *at), '\n'), static_cast<uint8_t>(text[*at]));
  }
  Encoder encoder{*parts_, {}};
  if (options.add_begin && !options.after_cut) encoder.ids = parts_->pipeline.begin_ids;
  encoder.ids.reserve(text.size() / 3);
  encoder.allowance.add_text(text);
  const size_t head = options.after_cut || text.empty() ? 0 : to_utf8(first_character(text)).size();
  encoder.encode({text, head, options.after_cut}, {literal});
  if (options.add_end) std::ranges::copy(parts_->pipeline.end_ids, std::back_inserter(encoder.ids));
  return std::move(encoder.ids);
}

std::vector<int32_t> Tokenizer::encode_plain(std::string_view text) const {
  return encode(text, {.match_special = false});
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  IncrementalDecoder decoder(*this);
  std::string text = decoder.add(ids);
  return text += decoder.finish();
}

size_t Tokenizer::last_cut(std::string_view text) const { return find_last_cut(*parts_, text); }

int32_t Tokenizer::size() const { return static_cast<int32_t>(parts_->tokens.size()); }

bool Tokenizer::fits(int64_t vocabulary) const {
  for (int32_t id = size() - 1; id >= vocabulary; --id) {
    if (!is_special(id) || id == end_token_) return false;
  }
  return true;
}

std::string Tokenizer::token_text(int32_t id) const { return id >= 0 && id < size() ? parts_->tokens[id].bytes : ""; }

std::optional<int32_t> Tokenizer::first_difference(const Tokenizer& other) const {
  for (int32_t id = 0; id < std::max(size(), other.size()); ++id) {
    if (token_text(id) != other.token_text(id)) return id;
  }
  return {};
}

bool Tokenizer::is_added(int32_t id) const { return id >= 0 && id < size() && parts_->tokens[id].added; }

bool Tokenizer::is_special(int32_t id) const { return is_added(id) && parts_->tokens[id].special; }

std::map<std::string, std::string> Tokenizer::special_tokens() const {
  std::map<std::string, std::string> tokens = config_->special_tokens();
  if (end_token_) tokens["eos_token"] = parts_->tokens[*end_token_].spelling;
  return tokens;
}

Tokenizer Tokenizer::with_chat_template(std::string text) const {
  TokenizerConfig config = *config_;
  config.set_chat_template(std::move(text), parts_->tokens);
  Tokenizer changed = *this;
  changed.config_ = std::make_shared<const TokenizerConfig>(std::move(config));
  return changed;
}

Tokenizer Tokenizer::with_chat_day(std::string day) const {
  Tokenizer changed = *this;
  changed.chat_day_ = std::move(day);
  return changed;
}

std::string Tokenizer::chat_fingerprint() const {
  Checksum checksum;
  const auto add = [&](const std::string& name, const std::string& text) {
    checksum.add(fmt::format("{} {} {}", name, text.size(), text));
  };
  for (const auto& [name, spelling] : special_tokens()) {
    if (name != "eos_token") add(name, spelling);  // fingerprint() has it, also where only save() would name it
  }
  for (const auto& [name, source] : config_->chat_templates()) {
    add(name, source.text);
    if (source.text.find("strftime_now") != std::string::npos) add("day", chat_day_);
  }
  return checksum.hex();
}

const std::string& Tokenizer::json() const { return parts_->json; }

std::string Tokenizer::fingerprint() const {
  Checksum checksum;
  checksum.add(json());
  checksum.add(fmt::format("\n{}", end_token_.value_or(-1)));
  return checksum.hex();
}

void Tokenizer::save(const fs::path& folder) const {
  create_folder(folder);
  write_file_atomically(folder / kFileName, json());
  config_->save(folder, parts_->tokens);
}

IncrementalDecoder::IncrementalDecoder(const Tokenizer& tokenizer)
    : parts_(tokenizer.parts_), decoder_(std::make_unique<TokenDecoder>(parts_->pipeline.decoder)) {}

IncrementalDecoder::IncrementalDecoder(const IncrementalDecoder& other)
    : parts_(other.parts_), decoder_(std::make_unique<TokenDecoder>(*other.decoder_)) {}

IncrementalDecoder& IncrementalDecoder::operator=(const IncrementalDecoder& other) {
  if (this == &other) return *this;
  parts_ = other.parts_;
  *decoder_ = *other.decoder_;
  return *this;
}

IncrementalDecoder::~IncrementalDecoder() = default;

void IncrementalDecoder::skip(std::span<const int32_t> ids) {
  add(ids);
  decoder_->drop_held_text();
}

std::string IncrementalDecoder::add(std::span<const int32_t> ids) {
  const std::vector<VocabularyEntry>& tokens = parts_->tokens;
  std::string text;
  for (const int32_t id : ids) {
    if (id < 0 || id >= std::ssize(tokens) || tokens[id].special || tokens[id].spelling.empty()) continue;
    decoder_->add(tokens[id].for_decoder(), text);
  }
  return text;
}

std::string IncrementalDecoder::finish() {
  std::string text;
  decoder_->finish(text);
  return text;
}

}  // namespace octavo
