#pragma once

#include "translate/content/content.h"
#include "translate/translation.h"

namespace octavo {

/// The model's own codes for a request. Where that gives only a target, the source stays empty and is to be detected. A
/// model with no pairs takes any languages that have names.
LanguagePair resolve_languages(const Translation& translation, const LanguagePair& asked);

struct DetectedLanguages {
  LanguagePair pair;
  bool is_translated = false;  ///< the text is surely in the target language already
};

/// For such a target, the model's pair whose source the text is likeliest in.
DetectedLanguages detect_languages(const Translation& translation, const std::string& target,
                                   const content::Content& content);

}  // namespace octavo
