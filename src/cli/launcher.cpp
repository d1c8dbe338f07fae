#include "cli/launcher.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "core/log.h"
#include "io/descriptor.h"
#include "model/placement.h"
#include "parallel/world.h"

namespace octavo::cli {
namespace {

std::vector<std::string> mpirun_words(int64_t ranks, Stopping stopping) {
  // The ranks share out the processors themselves, and a failure has a message of ours.
  std::vector<std::string> words{"mpirun",
                                 "-n",
                                 std::to_string(ranks),
                                 "--bind-to",
                                 "none",
                                 "--oversubscribe",
                                 "--quiet",
                                 "--allow-run-as-root",
                                 "--stdin",
                                 stopping == Stopping::at_once ? "0" : "none",
                                 std::filesystem::read_symlink("/proc/self/exe")};
  std::ifstream own("/proc/self/cmdline");
  std::string word;
  for (std::getline(own, word, '\0'); std::getline(own, word, '\0');) words.push_back(word);
  return words;
}

/// Within an allocation, mpirun would spread the ranks over all of its machines.
void hide_slurm() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("SLURM_")) names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

[[noreturn]] void become_mpirun(std::vector<std::string> words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t index = 0; index < words.size(); ++index) pointers[index] = words[index].data();
  hide_slurm();
  execvp(pointers.front(), pointers.data());
  reject("--gpus needs Open MPI's mpirun, which cannot be run here; install the package openmpi-bin");
}

/// mpirun gives its ranks only a second after Ctrl-C, so it gets a process group of its own, and gentler signals.
int supervise_mpirun(const std::vector<std::string>& words) {
  sigset_t awaited;
  sigset_t usual;
  sigemptyset(&awaited);
  for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGCHLD}) sigaddset(&awaited, number);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) {  // or else it runs under nohup
    std::signal(SIGHUP, SIG_DFL);
    sigaddset(&awaited, SIGHUP);
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &awaited, &usual);
  const pid_t child = fork();
  if (child < 0) fail_to("start", "mpirun", errno);
  if (child == 0) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    std::signal(SIGTTOU, SIG_IGN);
    sigprocmask(SIG_SETMASK, &usual, nullptr);
    become_mpirun(words);
  }
  using Clock = std::chrono::steady_clock;
  Clock::time_point asked;
  int first_signal = 0;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) != child) {
    const int number = sigwaitinfo(&awaited, nullptr);
    if (number < 0 || number == SIGCHLD) continue;
    if (first_signal == 0) {
      first_signal = number;
      asked = Clock::now();
      kill(child, SIGUSR1);
    } else if (Clock::now() - asked > std::chrono::seconds(1)) {
      kill(child, SIGTERM);
    }
  }
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  if (first_signal != 0) return code == 128 + SIGUSR1 ? 128 + first_signal : code;
  if (code > 128 && code != 128 + SIGUSR1) fail("a rank was ended by signal {}, and so the job has ended", code - 128);
  return code;
}

}  // namespace

std::optional<int> launch_ranks(const LayoutSettings& layout, Stopping stopping) {
  Watchdog::set_limit(layout.hang_seconds);
  if (layout.ranks.value_or(1) == 1 || world().size() > 1) {
    layout.shape();
    return {};
  }
  if (is_child_of_a_rank()) reject("a program that a rank has started cannot start ranks too; leave out --gpus");
  const std::vector<std::string> words = mpirun_words(*layout.ranks, stopping);
  if (std::ranges::count(words, ":") > 0) reject("mpirun would misread a lone ':' among the flags; write --FLAG=:");
  if (stopping == Stopping::at_once) become_mpirun(words);
  return supervise_mpirun(words);
}

Mesh mesh_for(const ModelConfig& config, const LayoutSettings& layout, Backend& backend) {
  Placement::check(config, layout.shape());
  return Mesh::connect(layout.shape(), backend);
}

}  // namespace octavo::cli
