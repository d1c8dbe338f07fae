#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/traced_text.h"

namespace octavo {

class TokenDecoder;
class TokenizerConfig;
struct TokenizerParts;

struct EncodeOptions {
  bool match_special = true;  ///< if not, what looks like a special token stays text
  bool add_begin = true;      ///< the tokens that the tokenizer puts before a text, such as BOS
  bool after_cut = false;     ///< the text goes on from a last_cut(), so it gets neither those nor a leading space
  bool add_end = false;       ///< the tokens that a few tokenizers put after a text, which no prompt wants
};

/// A BPE tokenizer in Hugging Face's format. It is cheap to copy, and safe to share between threads.
class Tokenizer {
 public:
  /// `path` is a tokenizer.json, or a folder with one or with a vocab.json and a merges.txt.
  static Tokenizer load(const std::filesystem::path& path);
  /// Refuses by name anything that would change the ids and is not implemented.
  static Tokenizer from_json(std::string json, std::string_view source_name);

  /// With `add_end`, the ids that the `tokenizers` library gives. Invalid UTF-8 is an InputError, as is a text on which
  /// a pattern would take more than linear time.
  std::vector<int32_t> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// The same, except that what looks like a special token stays text.
  std::vector<int32_t> encode_plain(std::string_view text) const;
  /// The same for a template's output. A special token that overlaps an insertion stays text, and nothing is put in
  /// front. The text is still tokenized as one whole.
  std::vector<int32_t> encode_traced(const TracedText& text, bool after_cut = false) const;
  /// Raw bytes, which may stop inside a character. Special tokens and unknown ids give nothing. `ids` start a text;
  /// IncrementalDecoder takes one in parts.
  std::string decode(std::span<const int32_t> ids) const;

  /// The last place where the halves of `text`, and of any text that goes on from it, encode as the whole does, the
  /// second with `after_cut`. Zero if there is none.
  size_t last_cut(std::string_view text) const;

  /// One more than the largest id.
  int32_t size() const;
  /// Whether a model with so many ids can read its text. Special tokens may lie beyond them, as the image token of the
  /// small Gemma 3 does.
  bool fits(int64_t vocabulary) const;
  /// The eos_token of a tokenizer_config.json beside the file, or else a well-known special token.
  std::optional<int32_t> end_token() const { return end_token_; }
  /// A token's raw bytes, special or not. Empty for an unknown id.
  std::string token_text(int32_t id) const;
  /// The lowest id that means something else in the other, if any does.
  std::optional<int32_t> first_difference(const Tokenizer& other) const;
  /// Whether it is found in a text as a whole, as special tokens are.
  bool is_added(int32_t id) const;
  bool is_special(int32_t id) const;
  /// `bos_token`, `eos_token` and the like, as the files beside the tokenizer spell them.
  std::map<std::string, std::string> special_tokens() const;

  Tokenizer with_chat_template(std::string text) const;
  /// Its chat templates then write this date, given as 2026-07-26, in place of the time at which they run.
  Tokenizer with_chat_day(std::string day) const;
  /// Covers the chat templates, and the special tokens and the day that they may name.
  std::string chat_fingerprint() const;

  const std::string& json() const;
  /// Covers the file and the end token, and is the same after save() and load().
  std::string fingerprint() const;
  /// Writes tokenizer.json, and a tokenizer_config.json with which transformers takes that file as it is. The
  /// special tokens and the chat template of a loaded folder are kept.
  void save(const std::filesystem::path& folder) const;

 private:
  friend class ChatRenderer;
  friend class IncrementalDecoder;
  friend class TokenCounter;

  Tokenizer(TokenizerParts parts, TokenizerConfig config);

  std::vector<int32_t> encode(std::string_view text, const EncodeOptions& options,
                              std::span<const Insertion> literal) const;

  std::shared_ptr<const TokenizerParts> parts_;
  std::shared_ptr<const TokenizerConfig> config_;
  std::optional<int32_t> end_token_;
  std::string chat_day_;
};

/// Decodes one text a few ids at a time. With finish(), the parts add up to Tokenizer::decode() of all the ids.
class IncrementalDecoder {
 public:
  explicit IncrementalDecoder(const Tokenizer& tokenizer);
  IncrementalDecoder(const IncrementalDecoder& other);
  IncrementalDecoder& operator=(const IncrementalDecoder& other);
  ~IncrementalDecoder();

  /// Takes the ids of a prompt, whose text the caller already has.
  void skip(std::span<const int32_t> ids);
  /// The raw bytes that these ids add.
  std::string add(std::span<const int32_t> ids);
  /// What it held back because more ids could have changed it. Most decoders hold back nothing.
  std::string finish();

 private:
  std::shared_ptr<const TokenizerParts> parts_;
  std::unique_ptr<TokenDecoder> decoder_;
};

}  // namespace octavo
