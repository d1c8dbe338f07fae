#pragma once

#include "cli/flags.h"

namespace octavo::cli {

struct Usage {
  std::string command;
  std::string summary;
  std::string example;
};

/// The text given for each flag, by name. Nothing if the help was asked for, and has been printed.
std::optional<std::map<std::string, std::vector<std::string>>> read_command_line(
    const Usage& usage, std::span<const Flag> flags, std::span<const std::string> arguments);

/// "Did you mean --name? " for the flag that is a slip or two away from `name`, if there is one.
std::string suggestion_for(std::string_view name, std::span<const Flag> flags);

}  // namespace octavo::cli
