// A user's own reward. docs/objectives.md gives the protocol.

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <cmath>

#include "io/process.h"
#include "text/characters.h"
#include "text/utf8.h"
#include "train/objectives/reward.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestLine = size_t{1} << 20;

std::vector<std::string> command_of(const std::string& name) {
  // Python would otherwise keep its answers in a buffer.
  std::vector<std::string> command{"env", "PYTHONUNBUFFERED=1"};
  std::error_code absent;
  if (fs::is_regular_file(name, absent)) {
    const bool runs = access(name.c_str(), X_OK) == 0;
    if (!runs && !name.ends_with(".py")) reject("--reward {0} cannot be run; allow it with `chmod +x {0}`", name);
    command.insert(command.end(), {"sh", "-c", runs ? R"(exec "$0")" : R"(exec python3 "$0")", fs::absolute(name)});
    return command;
  }
  if (trim(name).find(' ') == std::string::npos) {
    reject(
        "--reward {} is neither chrf, bleu or exact, nor a file; name one of those, or give a whole command in quotes",
        name);
  }
  command.insert(command.end(), {"sh", "-c", name});
  return command;
}

std::string line_of(const Attempt& attempt, size_t remaining) {
  nlohmann::json line = nlohmann::json::parse(attempt.task->fields);
  if (!attempt.task->references.empty()) line.emplace("reference", attempt.task->references.front());
  line["completion"] = attempt.text;
  line["completion_ids"] = attempt.ids;
  line["remaining"] = remaining;
  return line.dump() + '\n';
}

class Program final : public Reward {
 public:
  explicit Program(const RewardSettings& settings) : settings_(settings), command_(command_of(settings.name)) {}

  std::vector<double> score(std::span<const Attempt> attempts) override {
    if (!process_) process_.emplace(command_);
    std::string lines;
    for (size_t index = 0; index < attempts.size(); ++index)
      lines += line_of(attempts[index], attempts.size() - 1 - index);
    std::vector<double> rewards;
    std::string output;
    Process::Clock::time_point last_answer = Process::Clock::now();
    for (std::string_view input = lines; rewards.size() < attempts.size();) {
      const size_t earlier = rewards.size();
      const Process::Outcome outcome = process_->exchange(input, output, std::chrono::milliseconds(100));
      take_lines(output, rewards);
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
    if (rewards.size() > attempts.size())
      give_up("wrote more lines than it read; print anything else to standard error");
    return rewards;
  }

 private:
  void take_lines(std::string& output, std::vector<double>& rewards) {
    size_t start = 0;
    for (size_t end = output.find('\n'); end != std::string::npos; end = output.find('\n', start)) {
      const std::string line = replace_invalid_utf8(std::string_view(output).substr(start, end - start));
      start = end + 1;
      if (trim(line).empty()) continue;
      const nlohmann::json answer = nlohmann::json::parse(line, nullptr, false);
      const nlohmann::json& value = answer.is_object() && answer.contains("reward") ? answer["reward"] : answer;
      if (!value.is_number() || !std::isfinite(value.get<float>())) {
        give_up(fmt::format(
            R"(wrote '{:.80}', which is no finite reward; each line must be a number, or {{"reward": number}})",
            trim(line)));
      }
      rewards.push_back(value.get<double>());
    }
    output.erase(0, start);
    if (output.size() > kLongestLine) give_up("wrote a line of over 1 MiB");
  }

  [[noreturn]] void give_up(const std::string& cause) {
    process_.reset();
    throw RewardFailure(fmt::format("the reward program {} {}", settings_.name, cause));
  }

  RewardSettings settings_;
  std::vector<std::string> command_;
  std::optional<Process> process_;
};

}  // namespace

std::unique_ptr<Reward> open_reward_program(const RewardSettings& settings) {
  return std::make_unique<Program>(settings);
}

}  // namespace octavo
