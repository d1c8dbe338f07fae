#pragma once

#include <filesystem>
#include <span>
#include <unordered_map>

#include "translate/translation.h"

namespace octavo {

/// A user's own translations, for exact matches in either direction. Safe to share between threads.
class TranslationMemory {
 public:
  TranslationMemory() = default;
  /// Files of rows that name their languages. Of two translations of one source, the later counts.
  TranslationMemory(std::span<const std::filesystem::path> files, const std::string& encoding);

  bool empty() const { return targets_.empty(); }
  /// Null if it has none. Regions do not count.
  const std::string* find(const LanguagePair& pair, std::string_view source) const;

 private:
  std::unordered_map<std::string, std::string> targets_;
};

}  // namespace octavo
