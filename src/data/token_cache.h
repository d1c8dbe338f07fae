#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <utility>

#include "data/corpus.h"
#include "data/token_file.h"
#include "text/tokenizer.h"

namespace octavo {

/// $OCTAVO_CACHE, else $XDG_CACHE_HOME/octavo, else ~/.cache/octavo.
std::filesystem::path default_cache_folder();

/// The folder that the user names, once it is checked, or else the default.
std::filesystem::path choose_cache_folder(const std::filesystem::path& named);

/// A corpus as one run of ids: each file's, followed by the end token where the tokenizer has one.
class TokenStream {
 public:
  /// Maps the ids from the cache, after tokenizing the corpus or waiting for another process to, if they are not there.
  static TokenStream open(const Corpus& corpus, const Tokenizer& tokenizer, const std::filesystem::path& cache_folder);

  int64_t size() const { return file_.size(); }
  /// Of the normalized text, for bits a byte.
  int64_t text_bytes() const { return file_.text_bytes(); }
  /// Of the ids themselves, so it does not depend on the names, dates or encodings of the files.
  const std::string& fingerprint() const { return file_.fingerprint(); }

  /// Safe to call from several threads.
  void read(int64_t first, std::span<int32_t> out) const;

 private:
  TokenStream(std::filesystem::path path, TokenFile file) : path_(std::move(path)), file_(std::move(file)) {}

  std::filesystem::path path_;
  TokenFile file_;
};

}  // namespace octavo
