#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "data/corpus.h"

namespace octavo {

/// Tells whether a corpus's files are still what they were. A small corpus is known by its contents, so copies of it
/// are the same. A large one is known by paths, sizes and change times, so that nothing need be read.
class CorpusVersion {
 public:
  explicit CorpusVersion(const Corpus& corpus);

  const std::string& hex() const { return hex_; }

  /// Call before reading the files. A change time is coarse, and would not show an edit made in the same tick.
  void wait_until_edits_show() const;

  /// Refuses by name a file that has changed since this was made.
  void check_unchanged(const Corpus& corpus) const;

 private:
  std::vector<uint64_t> stamps_;  ///< one a file
  std::chrono::system_clock::time_point last_change_;
  std::string hex_;
};

}  // namespace octavo
