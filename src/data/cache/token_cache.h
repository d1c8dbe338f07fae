#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "data/cache/token_file.h"
#include "data/corpus.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo {

/// $OCTAVO_CACHE, else $XDG_CACHE_HOME/octavo, else ~/.cache/octavo.
std::filesystem::path default_cache_folder();

/// The folder that the user names, once it is checked, or else the default.
std::filesystem::path choose_cache_folder(const std::filesystem::path& named);

/// How an entry of the cache is made from files.
struct CacheRecipe {
  std::string_view folder;  ///< names the kind of entry, and its version
  std::string key;          ///< all that decides the ids, but the files' contents
  int32_t vocabulary_size = 0;
  std::function<int64_t(TokenFileWriter&)> write;  ///< returns the bytes of text
};

/// The ids of an entry of the cache.
class TokenStream {
 public:
  /// Maps the ids from the cache, after writing them or waiting for another process to, if they are not there.
  static TokenStream open(const Corpus& corpus, const CacheRecipe& recipe, const std::filesystem::path& cache_folder);
  /// The same if they are there whole, and else nothing.
  static std::optional<TokenStream> find(const Corpus& corpus, const CacheRecipe& recipe,
                                         const std::filesystem::path& cache_folder);
  /// Plain text as one run of ids: each file's, followed by the end token where the tokenizer has one.
  static TokenStream open(const Corpus& corpus, const Tokenizer& tokenizer, const std::filesystem::path& cache_folder);

  int64_t size() const { return file_.size(); }
  /// Of the normalized text, for bits a byte.
  int64_t text_bytes() const { return file_.text_bytes(); }
  /// Of the ids themselves, so it does not depend on the names, dates or encodings of the files.
  const std::string& fingerprint() const { return file_.fingerprint(); }

  /// Safe to call from several threads.
  void read(int64_t first, std::span<int32_t> out) const;
  /// For ids that `read` has checked before.
  void read_again(int64_t first, std::span<int32_t> out) const { file_.read_unchecked(first, out); }

 private:
  TokenStream(std::filesystem::path path, TokenFile file) : path_(std::move(path)), file_(std::move(file)) {}

  std::filesystem::path path_;
  TokenFile file_;
};

}  // namespace octavo
