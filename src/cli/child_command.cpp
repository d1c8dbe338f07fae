#include "cli/child_command.h"

#include <algorithm>

#include "io/process.h"
#include "train/stop_signal.h"

namespace octavo::cli {

ChildResult run_child(const std::string& command, const FlagValues& flags) {
  std::vector<std::string> words{std::filesystem::read_symlink("/proc/self/exe"), command, "--json"};
  if (command == "train") words.emplace_back("--resume");
  std::ranges::move(to_arguments(flags), std::back_inserter(words));
  Process process(words);
  ChildResult result;
  int signal = 0;
  for (std::string_view nothing;
       process.exchange(nothing, result.output, std::chrono::milliseconds(100)) != Process::Outcome::closed;) {
    if (signal != 0 || StopSignal::received() == 0) continue;
    signal = StopSignal::received();
    process.signal(signal);
  }
  result.status = process.finish(std::chrono::minutes(1)).value_or(1);
  if (result.status != 0 && signal != 0) throw Stopped{signal};
  return result;
}

std::vector<std::string> to_arguments(const FlagValues& flags) {
  std::vector<std::string> arguments;
  for (const auto& [flag, values] : flags) {
    const bool is_joined = values.size() == 1 && !values.front().empty();
    arguments.push_back("--" + flag + (is_joined ? "=" + values.front() : ""));
    if (!is_joined) arguments.insert(arguments.end(), values.begin(), values.end());
  }
  return arguments;
}

std::string for_shell(const std::string& word) {
  if (word.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./") == std::string::npos)
    return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return quoted + "'";
}

}  // namespace octavo::cli
