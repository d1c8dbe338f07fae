#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace octavo {

struct CorpusFile {
  std::string path;  ///< a std::filesystem::path takes several times the memory, and there may be millions
  int64_t bytes = 0;
};

/// The text files that a user named. Each is one document.
class Corpus {
 public:
  /// Files are checked as text only when they are read.
  explicit Corpus(std::vector<CorpusFile> files, std::string encoding = {});

  /// Refuses, under this name, a corpus of nothing but white space.
  void require_text(std::string_view name) const;

  const std::vector<CorpusFile>& files() const { return files_; }
  /// See TextDecoder.
  const std::string& encoding() const { return encoding_; }
  /// As stored, before encodings and line ends are normalized.
  int64_t bytes() const { return bytes_; }

  /// The whole text, a string a file, if it fits in `max_bytes`. Otherwise passages spread evenly over all of it, and
  /// cut between words. The same files always give the same sample.
  std::vector<std::string> sample(int64_t max_bytes) const;

 private:
  std::vector<CorpusFile> files_;
  std::string encoding_;
  int64_t bytes_ = 0;
};

}  // namespace octavo
