#include "io/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <thread>

namespace octavo {
namespace {

/// After a fork, in which only the simplest calls are safe.
[[noreturn]] void become(char* const* words, int input, int output, pid_t parent) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_DFL);
  std::signal(SIGTTOU, SIG_IGN);  // it shares our terminal from the background
  if (dup2(input, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0) execvp(words[0], words);
  _exit(errno == ENOENT ? 127 : 126);  // as a shell has them
}

}  // namespace

Process::Process(const std::vector<std::string>& command) {
  std::vector<char*> words(command.size() + 1);
  for (size_t index = 0; index < command.size(); ++index) words[index] = const_cast<char*>(command[index].c_str());
  occupy_standard_streams();
  std::array<int, 2> in{-1, -1};
  std::array<int, 2> out{-1, -1};
  const bool has_pipes = pipe2(in.data(), O_CLOEXEC) == 0 && pipe2(out.data(), O_CLOEXEC) == 0;
  const Descriptor its_input(in[0]);
  const Descriptor its_output(out[1]);
  input_ = Descriptor(in[1]);
  output_ = Descriptor(out[0]);
  const pid_t parent = getpid();
  id_ = has_pipes ? fork() : -1;
  if (id_ < 0) fail_to("start", command.front(), errno);
  if (id_ == 0) become(words.data(), its_input.get(), its_output.get(), parent);
  setpgid(id_, id_);  // whichever of the two comes first
  fcntl(input_.get(), F_SETFL, O_NONBLOCK);
}

Process::~Process() {
  finish(std::chrono::seconds(1));
  kill(-id_, SIGKILL);  // and whatever it has started
  if (!status_) waitpid(id_, nullptr, 0);
}

Process::Outcome Process::exchange(std::string_view& input, std::string& output, std::chrono::milliseconds patience) {
  std::array<pollfd, 2> ends{{{output_.get(), POLLIN}, {input.empty() ? -1 : input_.get(), POLLOUT}}};
  if (poll(ends.data(), ends.size(), static_cast<int>(patience.count())) <= 0) return Outcome::silence;
  if (ends[0].revents != 0) {
    std::array<char, size_t{1} << 16> block;
    const ssize_t count = read(output_.get(), block.data(), block.size());
    if (count == 0) return Outcome::closed;
    if (count > 0) output.append(block.data(), count);
    return Outcome::progress;
  }
  // A program that embeds us may not ignore SIGPIPE.
  sigset_t broken;
  sigset_t before;
  sigemptyset(&broken);
  sigaddset(&broken, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken, &before);
  const ssize_t count = write(input_.get(), input.data(), input.size());
  if (count < 0 && errno == EPIPE) {
    const timespec at_once{};
    sigtimedwait(&broken, nullptr, &at_once);
    input = {};  // its output may still say why
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (count > 0) input.remove_prefix(count);
  return Outcome::progress;
}

void Process::signal(int number) const { kill(id_, number); }

std::optional<int> Process::finish(std::chrono::milliseconds patience) {
  input_ = Descriptor();
  for (const Clock::time_point start = Clock::now(); !status_ && Clock::now() - start < patience;) {
    int status = 0;
    if (waitpid(id_, &status, WNOHANG) == id_) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  return status_;
}

}  // namespace octavo
