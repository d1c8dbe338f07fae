#pragma once

#include <filesystem>
#include <optional>

#include "cli/commands.h"
#include "serve/access.h"

namespace octavo::cli {

/// Those of the file, or else the flag's, or else that of $OCTAVO_API_KEY. Empty only if none of the three is set.
std::vector<serve::ApiKey> chosen_api_keys(const std::optional<std::filesystem::path>& file,
                                           std::optional<std::string> flag);

/// A message about flags or a settings file, less whatever it quotes that may have been meant as the key.
std::string without_keys(std::string message, Arguments arguments);

}  // namespace octavo::cli
