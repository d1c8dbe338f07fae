#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace octavo {

struct TokenizerParts;

/// A byte-level BPE tokenizer in Hugging Face's format. It is cheap to copy, and safe to share between threads.
class Tokenizer {
 public:
  /// `path` is a tokenizer.json, or a folder with one.
  static Tokenizer load(const std::filesystem::path& path);
  /// Refuses by name anything that would change the ids and is not implemented.
  static Tokenizer from_json(std::string json, std::string_view source_name);

  /// The ids that the `tokenizers` library gives. Invalid UTF-8 is an InputError.
  std::vector<int32_t> encode(std::string_view text) const;
  /// The same, except that what looks like a special token stays text.
  std::vector<int32_t> encode_plain(std::string_view text) const;
  /// Raw bytes, which may stop inside a character. Special tokens and unknown ids give nothing.
  std::string decode(std::span<const int32_t> ids) const;

  /// The last place where the halves of `text`, and of any text that goes on from it, encode as the whole does.
  /// Zero if there is none.
  size_t last_cut(std::string_view text) const;

  /// One more than the largest id.
  int32_t size() const;
  /// The eos_token of a tokenizer_config.json beside the file, or else a well-known special token.
  std::optional<int32_t> end_token() const { return end_token_; }
  /// A token's raw bytes, special or not. Empty for an unknown id.
  std::string token_text(int32_t id) const;

  const std::string& json() const;
  /// Covers the file and the end token, and is the same after save() and load().
  std::string fingerprint() const;
  /// Writes tokenizer.json, and a tokenizer_config.json with which transformers takes that file as it is.
  void save(const std::filesystem::path& folder) const;

 private:
  explicit Tokenizer(std::shared_ptr<const TokenizerParts> parts);

  std::shared_ptr<const TokenizerParts> parts_;
  std::optional<int32_t> end_token_;
};

}  // namespace octavo
