#pragma once

#include <filesystem>
#include <span>
#include <unordered_map>

#include "translate/content/passage.h"
#include "translate/translation.h"

namespace octavo {

struct RowOptions;

/// A user's own translations, for exact matches in either direction. Safe to share between threads.
class TranslationMemory {
 public:
  TranslationMemory() = default;
  /// Files of rows. One that names no two languages is read in those of `pair`, if that has both. Of two translations
  /// of one source, the later counts.
  TranslationMemory(std::span<const std::filesystem::path> files, const std::string& encoding,
                    const LanguagePair& pair);

  bool empty() const { return targets_.empty(); }
  /// Null if it has none. Regions do not count.
  const std::string* find(const LanguagePair& pair, std::string_view source) const;
  /// Of a source whose codes are spelled out in it. Nothing unless the translation has its tags, properly nested.
  std::optional<content::Passage> find_whole(const LanguagePair& pair, const content::Passage& source) const;

 private:
  void read(const std::filesystem::path& file, const RowOptions& options);

  std::unordered_map<std::string, std::string> targets_;
};

}  // namespace octavo
