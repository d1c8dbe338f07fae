#pragma once

#include "options/flags.h"

namespace octavo {

struct ChildResult {
  int status = 0;
  std::string output;
};

/// Runs `octavo train` in this process, on the arguments that follow its name.
using TrainCommand = ChildResult (*)(std::span<const std::string>);

/// Thrown once a child has saved and stopped, on a signal that was passed on to it.
struct Stopped {
  int signal;
};

/// Runs one of this program's commands with --json, as a process of its own. Training resumes.
/// Among several ranks, training runs on them all.
ChildResult run_child(const std::string& command, const FlagValues& flags);

/// All ranks call it. The leader runs `work`, and the others take part in each training that it starts.
void lead_children(TrainCommand train, const std::function<void()>& work);

std::vector<std::string> to_arguments(const FlagValues& flags);

/// Quoted, if a shell would not take it as it is.
std::string for_shell(const std::string& word);

}  // namespace octavo
