#include "cli/launcher.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <thread>

#include "io/descriptor.h"
#include "model/placement.h"
#include "parallel/world.h"

namespace octavo::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::vector<std::string> mpirun_words(int64_t ranks, Stopping stopping) {
  // The ranks share out the processors themselves.
  std::vector<std::string> words{"mpirun",
                                 "-n",
                                 std::to_string(ranks),
                                 "--bind-to",
                                 "none",
                                 "--oversubscribe",
                                 "--allow-run-as-root",
                                 "--stdin",
                                 stopping == Stopping::at_once ? "0" : "none",
                                 std::filesystem::read_symlink("/proc/self/exe")};
  std::ifstream own("/proc/self/cmdline");
  std::string word;
  for (std::getline(own, word, '\0'); std::getline(own, word, '\0');) words.push_back(word);
  return words;
}

/// Within an allocation, mpirun would spread the ranks over all of its machines. In a shell that srun has started, they
/// would also find the address of Slurm's PMI server beside mpirun's.
void hide_slurm() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto starts = [&](std::string_view prefix) { return text.starts_with(prefix); };
    if (std::ranges::any_of(std::array{"SLURM_", "PMI_", "PMIX_SERVER_", "PMIX_NAMESPACE=", "PMIX_RANK="}, starts))
      names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

[[noreturn]] void become_mpirun(std::vector<std::string> words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t index = 0; index < words.size(); ++index) pointers[index] = words[index].data();
  hide_slurm();
  setenv("OMPI_MCA_orte_execute_quiet", "1", 0);  // a failure has a message of ours; Open MPI 5 refuses --quiet
  execvp(pointers.front(), pointers.data());
  reject("--gpus needs Open MPI's mpirun, which cannot be run here; install the package openmpi-bin");
}

/// Not every mpirun passes a signal on. It gets this one only if it has started no rank yet.
void ask_ranks_to_stop(pid_t mpirun) {
  bool has_ranks = false;
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator(fmt::format("/proc/{}/task", mpirun), ignored)) {
    std::ifstream children(thread.path() / "children");
    for (pid_t rank = 0; children >> rank;) has_ranks |= kill(rank, SIGUSR1) == 0;
  }
  if (!has_ranks) kill(mpirun, SIGUSR1);
}

/// Orphans become children of this process, so it collects all that have ended.
std::optional<int> status_if_ended(pid_t child) {
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (ended == child) return status;
  }
  return {};
}

/// A failing mpirun may not wait for the ranks that it kills. Until they end, they hold their GPUs and the run's lock.
void await_orphans() {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(10);
  while (waitpid(-1, nullptr, WNOHANG) >= 0 && Clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

/// mpirun gives its ranks only a second after Ctrl-C, so it gets a process group of its own, and gentler signals.
int supervise_mpirun(const std::vector<std::string>& words) {
  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGCHLD}) sigaddset(&awaited, number);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) {  // or else it runs under nohup
    std::signal(SIGHUP, SIG_DFL);
    sigaddset(&awaited, SIGHUP);
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &awaited, nullptr);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t child = fork();
  if (child < 0) fail_to("start", "mpirun", errno);
  if (child == 0) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    std::signal(SIGTTOU, SIG_IGN);
    sigprocmask(SIG_UNBLOCK, &awaited, nullptr);
    become_mpirun(words);
  }
  Clock::time_point asked;
  int first_signal = 0;
  std::optional<int> status;
  while (!(status = status_if_ended(child))) {
    const int number = sigwaitinfo(&awaited, nullptr);
    if (number < 0 || number == SIGCHLD) continue;
    if (first_signal == 0) {
      first_signal = number;
      asked = Clock::now();
      ask_ranks_to_stop(child);
    } else if (Clock::now() - asked > std::chrono::seconds(1)) {
      kill(child, SIGTERM);
    }
  }
  const int code = WIFEXITED(*status) ? WEXITSTATUS(*status) : 128 + WTERMSIG(*status);
  if (code != 0) await_orphans();
  if (first_signal != 0) return code == 128 + SIGUSR1 ? 128 + first_signal : code;
  if (code > 128 && code < 128 + NSIG && code != 128 + SIGUSR1)
    fail("a rank was ended by signal {}, and so the job has ended", code - 128);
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
