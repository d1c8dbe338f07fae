#pragma once

#include <optional>

#include "cli/commands.h"

namespace octavo::cli {

/// The flag's, or else that of $OCTAVO_API_KEY. Empty only if neither is set.
std::string chosen_api_key(std::optional<std::string> flag);

/// A message about flags or a settings file, less whatever it quotes that may have been meant as the key.
std::string without_keys(std::string message, Arguments arguments);

}  // namespace octavo::cli
