#pragma once

#include "cli/flags.h"

namespace octavo::cli {

/// Thrown once a child has saved and stopped, on a signal that was passed on to it.
struct Stopped {
  int signal;
};

struct ChildResult {
  int status = 0;
  std::string output;
};

/// Runs one of this program's commands with --json, as a process of its own. Training resumes.
ChildResult run_child(const std::string& command, const FlagValues& flags);

std::vector<std::string> to_arguments(const FlagValues& flags);

/// Quoted, if a shell would not take it as it is.
std::string for_shell(const std::string& word);

}  // namespace octavo::cli
