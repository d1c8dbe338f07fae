#pragma once

#include "options/flags.h"
#include "translate/engine/translator.h"

namespace octavo {

/// What all of a model's translations have in common.
class TranslatorFlags {
 public:
  explicit TranslatorFlags(Flags& flags);

  /// Nothing for a model that cannot be asked to translate.
  std::optional<Translation> find(const ModelFolder& folder) const;
  /// Refuses such a model.
  Translation require(const ModelFolder& folder) const;
  /// For what is `asked` of a model, which may leave out languages.
  TranslationMemory read_memory(const Translation& translation, const LanguagePair& asked = {},
                                const std::string& encoding = {}) const;
  bool are_given() const { return !pattern_.empty() || !memory_.empty(); }

 private:
  std::string pattern_;
  std::vector<std::filesystem::path> memory_;
};

}  // namespace octavo
