#include "options/translator_flags.h"

#include "core/error.h"
#include "translate/engine/published_prompts.h"

namespace octavo {

TranslatorFlags::TranslatorFlags(Flags& flags) {
  flags.text("translation-template", pattern_,
             R"(For a model that was not trained here, its prompt, as in "{from}: {source}\n{to}:")");
  flags.paths("memory", memory_, "Translation memories, such as TMX, whose exact matches are used as they are");
}

std::optional<Translation> TranslatorFlags::find(const ModelFolder& folder) const {
  return translation_of(folder, pattern_);
}

TranslationMemory TranslatorFlags::read_memory(const Translation& translation, const LanguagePair& asked,
                                               const std::string& encoding) const {
  const std::vector<LanguagePair> meant = translation.meant_by(asked);
  return {memory_, encoding, meant.size() == 1 ? meant.front() : asked};
}

Translation TranslatorFlags::require(const ModelFolder& folder) const {
  if (std::optional<Translation> found = find(folder)) return std::move(*found);
  reject(
      "{} is not trained to translate, and has no chat template; give it --translation-template, or train it on "
      "parallel text, with `octavo train --source F --target F`",
      folder.path().string());
}

}  // namespace octavo
