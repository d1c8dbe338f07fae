#pragma once

#include "model/hf/model_folder.h"
#include "translate/translation.h"

namespace octavo {

/// How to ask a model for a translation: through `pattern` if that is given, else as it was trained here, else as its
/// makers say, else through its chat template. Only the second has pairs. Nothing for a base model.
std::optional<Translation> translation_of(const ModelFolder& folder, std::string_view pattern);

}  // namespace octavo
