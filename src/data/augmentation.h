#pragma once

#include "data/input.h"

namespace octavo {

/// With fewer pairs, a model sees too few examples to learn markers.
constexpr int64_t kLeastAugmentedPairs = 20'000;

/// Makes more examples of an input's translations, as `input.augmented` says: with terms, tags and placeholders around
/// aligned words, and without their formality and context if few lack those. The same rows always give the same.
void augment(const Input& input, const std::function<void(TranslationRow)>& take);

}  // namespace octavo
