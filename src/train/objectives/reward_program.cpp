// A user's own reward. docs/objectives.md gives the protocol.

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <cmath>
#include <fstream>

#include "io/process.h"
#include "text/characters.h"
#include "text/utf8.h"
#include "train/objectives/reward.h"
#include "train/stop_signal.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestLine = size_t{1} << 20;

/// Whether the system can start it. Refuses one that Python cannot start either.
bool starts_by_itself(const std::string& file) {
  std::string start(256, '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  const bool names_interpreter = start.starts_with("#!");
  const bool has_return = names_interpreter && start.substr(0, start.find('\n')).ends_with('\r');
  const bool is_allowed = access(file.c_str(), X_OK) == 0;
  if (file.ends_with(".py")) return is_allowed && names_interpreter && !has_return;
  if (!is_allowed) reject("--reward {0} cannot be run; allow it with `chmod +x {0}`", file);
  if (has_return) reject("--reward {} cannot be run with CRLF line ends; save it with LF", file);
  return true;
}

/// Only a plain first word is checked.
void check_command(const std::string& name) {
  const std::string_view line = trim(name);
  if (line.find(' ') == std::string::npos) {
    reject(
        "--reward {} is neither chrf, bleu, exact or kept, nor a file; name one of those, or give a whole command in "
        "quotes",
        name);
  }
  const std::string first(line.substr(0, line.find(' ')));
  if (first.find_first_of("=$~'\"`\\(){}<>|&;*?[\t\n") != std::string::npos) return;
  if (Process({"sh", "-c", R"(command -v "$0" >/dev/null)", first}).finish(std::chrono::seconds(5)).value_or(0) != 0)
    reject("--reward {} is no file, and there is no command {}; check its name and the current folder", name, first);
}

std::vector<std::string> command_of(const std::string& name) {
  // Python would otherwise keep its answers in a buffer.
  std::vector<std::string> command{"env", "PYTHONUNBUFFERED=1", "sh", "-c"};
  std::error_code absent;
  if (fs::is_regular_file(name, absent)) {
    command.insert(command.end(),
                   {starts_by_itself(name) ? R"(exec "$0")" : R"(exec python3 "$0")", fs::absolute(name)});
  } else {
    check_command(name);
    command.push_back(name);
  }
  return command;
}

std::string line_of(const Attempt& attempt, size_t remaining) {
  nlohmann::json line = nlohmann::json::parse(attempt.task->fields);
  if (const std::vector<std::string>& references = attempt.task->references; !references.empty()) {
    line["reference"] = references.front();
    line["references"] = references;
  }
  line["completion"] = attempt.text;
  line["completion_ids"] = attempt.ids;
  line["remaining"] = remaining;
  return line.dump() + '\n';
}

class Program final : public Reward {
 public:
  explicit Program(const RewardSettings& settings) : settings_(settings), command_(command_of(settings.name)) {}

  std::vector<double> score(std::span<const Attempt> attempts) override {
    std::vector<double> rewards;
    if (process_) {  // a line too many, written late, would shift every reward from here on
      std::string_view nothing;
      process_->exchange(nothing, output_, std::chrono::milliseconds(0));
      take_lines(rewards, 0);
    } else {
      process_.emplace(command_);
    }
    std::string lines;
    for (size_t index = 0; index < attempts.size(); ++index)
      lines += line_of(attempts[index], attempts.size() - 1 - index);
    Process::Clock::time_point last_answer = Process::Clock::now();
    for (std::string_view input = lines; rewards.size() < attempts.size();) {
      const size_t earlier = rewards.size();
      const Process::Outcome outcome = process_->exchange(input, output_, std::chrono::milliseconds(100));
      take_lines(rewards, attempts.size());
      if (StopSignal::is_overdue() && rewards.size() < attempts.size())
        give_up("was still busy when the run was stopped");
      if (rewards.size() > earlier) {
        last_answer = Process::Clock::now();
      } else if (outcome == Process::Outcome::closed) {
        const std::optional<int> status = process_->finish(std::chrono::seconds(2));
        give_up(status ? fmt::format("ended with status {}; its own messages are above", *status)
                       : "closed its output");
      } else if (std::chrono::duration<double>(Process::Clock::now() - last_answer).count() > settings_.timeout) {
        give_up(fmt::format(
            "gave no answer for {:g} seconds; it must flush each line, and not wait for the end of its input. "
            "If it is only slow, raise --reward-timeout",
            settings_.timeout));
      }
    }
    return rewards;
  }

 private:
  void take_lines(std::vector<double>& rewards, size_t most) {
    size_t start = 0;
    for (size_t end = output_.find('\n'); end != std::string::npos; end = output_.find('\n', start)) {
      const std::string line = replace_invalid_utf8(std::string_view(output_).substr(start, end - start));
      start = end + 1;
      if (trim(line).empty()) continue;
      const nlohmann::json answer = nlohmann::json::parse(line, nullptr, false);
      const nlohmann::json& value = answer.is_object() && answer.contains("reward") ? answer["reward"] : answer;
      if (!value.is_number() || !std::isfinite(value.get<float>())) {
        give_up(fmt::format(
            R"(wrote '{:.80}', which is no finite reward; each line must be a number, or {{"reward": number}})",
            trim(line)));
      }
      if (rewards.size() == most) give_up("wrote more lines than it read; print anything else to standard error");
      rewards.push_back(value.get<double>());
    }
    output_.erase(0, start);
    if (output_.size() > kLongestLine) give_up("wrote a line of over 1 MiB");
  }

  [[noreturn]] void give_up(const std::string& cause) {
    process_.reset();
    output_.clear();
    throw RewardFailure(fmt::format("the reward program {} {}", settings_.name, cause));
  }

  RewardSettings settings_;
  std::vector<std::string> command_;
  std::optional<Process> process_;
  std::string output_;  ///< of a line that has not ended
};

}  // namespace

std::unique_ptr<Reward> open_reward_program(const RewardSettings& settings) {
  return std::make_unique<Program>(settings);
}

}  // namespace octavo
