#include "io/owner.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <condition_variable>
#include <csignal>
#include <fstream>
#include <iterator>
#include <optional>
#include <random>
#include <sstream>
#include <vector>

#include "core/log.h"
#include "io/checksum.h"
#include "io/descriptor.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;
using Time = std::chrono::system_clock::time_point;

constexpr std::chrono::seconds kBeat{2};
constexpr std::chrono::seconds kLongestSilence{30};
/// How far a file server's clock may lag behind ours.
constexpr std::chrono::minutes kLargestSkew{10};

/// The same for all processes whose ids mean the same: those of one boot and one container.
std::string this_machine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code ignored;
  return checksum_of_text(boot + fs::read_symlink("/proc/self/ns/pid", ignored).string()).substr(0, 12);
}

/// Tells a process from a later one with the same id. Empty once it has ended.
std::string start_time_of(const std::string& process) {
  std::string line;
  std::getline(std::ifstream("/proc/" + process + "/stat"), line);
  std::istringstream after_name(line.substr(line.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(after_name), {});
  return fields.size() < 20 || fields[0] == "Z" ? "" : fields[19];
}

/// It opens the file, since NFS would answer stat() from its cache.
std::optional<Time> last_beat_of(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (file.get() < 0 ? stat(path.c_str(), &status) != 0 : fstat(file.get(), &status) != 0) return {};
  return std::chrono::system_clock::from_time_t(status.st_mtime);
}

}  // namespace

std::string owner_tag() {
  std::random_device random;
  const std::string process = std::to_string(getpid());
  return fmt::format("{:08x}{:08x}@{}-{}-{}", random(), random(), this_machine(), process, start_time_of(process));
}

Owner owner_of(const fs::path& path) {
  std::istringstream name(path.filename().string());
  std::string machine;
  std::string process;
  std::string start;
  name.ignore(PATH_MAX, '@');
  if (!std::getline(name, machine, '-') || !std::getline(name, process, '-')) return Owner::ended;
  if (!std::getline(name, start) || machine != this_machine()) return Owner::elsewhere;
  const std::string now = start_time_of(process);
  if (now == start) return Owner::running;
  // A machine may hide other users' processes.
  const auto id = static_cast<pid_t>(std::strtol(process.c_str(), nullptr, 10));
  return now.empty() && kill(id, 0) != 0 && errno == EPERM ? Owner::elsewhere : Owner::ended;
}

Heartbeat::Heartbeat(fs::path path)
    : thread_([path = std::move(path)](const std::stop_token& stop) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any pause;
        while (!pause.wait_for(lock, stop, kBeat, [&] { return stop.stop_requested(); }))
          utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
      }) {}

bool is_in_use(const fs::path& path) {
  if (const Owner owner = owner_of(path); owner != Owner::elsewhere) return owner == Owner::running;
  const std::optional<Time> first = last_beat_of(path);
  if (!first || std::chrono::system_clock::now() - *first > kLargestSkew) return false;
  for (std::chrono::seconds waited{0}; waited < kLongestSilence; ++waited) {
    if (waited == 2 * kBeat) note("Waiting to see whether another machine is still using {}.", path.string());
    std::this_thread::sleep_for(std::chrono::seconds(1));
    if (const std::optional<Time> latest = last_beat_of(path); latest != first) return latest.has_value();
  }
  return false;
}

}  // namespace octavo
