#include "workflow/child_command.h"

#include <algorithm>
#include <sstream>

#include "core/log.h"
#include "io/process.h"
#include "parallel/world.h"
#include "train/loop.h"
#include "train/stop_signal.h"

namespace octavo {
namespace {

/// The leader's, between trainings.
std::optional<Watchdog::Patience> leaders_patience;
TrainCommand train_in_process = nullptr;

/// A child process cannot be a rank. All get the leader's words, and none is the sign to end.
std::optional<ChildResult> train_together(std::span<const std::string> own_words) {
  std::string line;
  for (const std::string& word : own_words) line += word + '\0';
  std::istringstream agreed(world().ask_leader([&] { return line; }));
  std::vector<std::string> words;
  for (std::string word; std::getline(agreed, word, '\0');) words.push_back(word);
  if (words.empty()) return {};
  try {
    return train_in_process(words);
  } catch (const Diverged& error) {  // which all ranks throw, and so can go on from
    keep_progress_line();
    note("error: {}", error.what());
    return ChildResult{1};
  }
}

}  // namespace

void lead_children(TrainCommand train, const std::function<void()>& work) {
  train_in_process = train;
  if (!world().leads()) {
    const StopSignal handlers;
    while (train_together({})) continue;
    return;
  }
  leaders_patience.emplace();
  work();
  leaders_patience.reset();
  train_together({});
}

ChildResult run_child(const std::string& command, const FlagValues& flags) {
  std::vector<std::string> words{std::filesystem::read_symlink("/proc/self/exe"), command, "--json"};
  if (command == "train") words.emplace_back("--resume");
  std::ranges::move(to_arguments(flags), std::back_inserter(words));
  if (command == "train" && world().size() > 1) {
    leaders_patience.reset();
    const ChildResult result = train_together(std::span(words).subspan(2)).value();
    leaders_patience.emplace();
    if (result.status > 128) throw Stopped{result.status - 128};
    return result;
  }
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

}  // namespace octavo
