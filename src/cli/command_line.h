#pragma once

#include "options/flags.h"

namespace octavo::cli {

/// A command's flags, with those that every command has.
class CommandLine : public Flags {
 public:
  using Flags::Flags;
  CommandLine(std::string command, std::string summary, std::string example)
      : Flags({std::move(command), std::move(summary), std::move(example)}) {}

  /// Reads the arguments, and the file that --config names. Returns false if it printed the help instead, or was
  /// only to check them.
  bool parse(std::span<const std::string> arguments);
  bool json() const { return json_; }

 private:
  bool json_ = false;
  bool only_checks_ = false;
};

}  // namespace octavo::cli
