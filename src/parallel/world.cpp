#include "parallel/world.h"

#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "core/log_sink.h"
#include "core/module.h"
#include "parallel/watchdog.h"

namespace octavo {
namespace {

/// A rank's own children, such as a reward program, inherit the launcher's variables but are no ranks.
constexpr const char* kInsideARank = "OCTAVO_INSIDE_RANK";

struct Membership {
  std::shared_ptr<MpiGroup> mpi;
  Ranks ranks;
  int64_t on_machine = 0;
  std::optional<Watchdog> watchdog;
};

Membership& membership() {
  static Membership instance;
  return instance;
}

std::optional<int64_t> number_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::optional<int64_t>(std::strtoll(value, nullptr, 10)) : std::nullopt;
}

/// `srun -n 8 --pty bash` gives its first task a terminal. What is typed there has the variables of 8 tasks, and runs
/// once. A later srun from that shell passes SLURM_PTY_PORT on, but its tasks read from a pipe.
bool is_in_slurm_shell() {
  const int64_t task = number_in("SLURM_TASK_PID").value_or(0);
  std::error_code ignored;
  return number_in("SLURM_PTY_PORT") && number_in("SLURM_PROCID").value_or(0) == 0 && task != getpid() &&
         !std::filesystem::is_fifo(fmt::format("/proc/{}/fd/0", task), ignored);
}

int64_t launched_processes() {
  if (is_child_of_a_rank()) return 1;
  if (const std::optional<int64_t> size = number_in("OMPI_COMM_WORLD_SIZE")) return *size;
  if (is_in_slurm_shell()) return 1;
  return number_in("PMI_SIZE").value_or(number_in("SLURM_STEP_NUM_TASKS").value_or(1));
}

void share_the_processors(int64_t ranks) {
  if (std::getenv("OMP_NUM_THREADS") != nullptr) return;
  const int64_t share = std::thread::hardware_concurrency() / ranks;
  omp_set_num_threads(static_cast<int>(std::clamp<int64_t>(share, 1, omp_get_num_procs())));
}

/// NCCL refuses two ranks on one GPU, unless it takes them for two machines.
void allow_sharing_a_gpu(int64_t rank) {
  const char* wanted = std::getenv("OCTAVO_SHARE_GPU");
  if (wanted == nullptr || std::string_view(wanted) != "1") return;
  setenv("NCCL_HOSTID", fmt::format("octavo-{}", rank).c_str(), 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
}

}  // namespace

const Ranks& world() { return membership().ranks; }

int64_t rank_on_machine() { return membership().on_machine; }

bool is_child_of_a_rank() { return !membership().mpi && std::getenv(kInsideARank) != nullptr; }

void join_world() {
  const int64_t launched = launched_processes();
  Membership& own = membership();
  if (launched <= 1 || own.mpi) return;
  const ModuleEntry entry = load_module("liboctavo_mpi.so", "octavo_mpi_1");
  if (entry.function == nullptr) {
    reject("several ranks need the MPI module, which could not be loaded ({}); install Open MPI, or run ./quickstart",
           entry.why_not);
  }
  setenv(kInsideARank, "1", 1);
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);  // or it would take some of its buffers after memory has been planned
  // Or two communicators on two streams could start in different orders on two GPUs, and wait for each other.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  own.mpi.reset(reinterpret_cast<decltype(&octavo_mpi_1)>(entry.function)());
  if (!own.mpi) fail("this MPI lacks MPI_THREAD_MULTIPLE; use Open MPI 4.1 or later");
  if (own.mpi->size() != launched) {
    reject(
        "the launcher has started {} processes, and MPI finds {}; use srun --mpi=pmix, or the mpirun of the MPI that "
        "Octavo was built with",
        launched, own.mpi->size());
  }
  own.ranks = Ranks(own.mpi);
  const std::unique_ptr<MpiGroup> neighbours = own.mpi->split({});
  own.on_machine = neighbours->rank();
  share_the_processors(neighbours->size());
  allow_sharing_a_gpu(own.ranks.rank());
  if (!own.ranks.leads()) set_log_sink([](LineKind /*kind*/, std::string_view /*line*/) {});
  own.watchdog.emplace(own.mpi->split(0));
}

void leave_world() {
  Membership& own = membership();
  if (!own.watchdog) return;
  own.ranks.patiently([] {});
  own.watchdog.reset();
  own.mpi->leave_job();
}

void end_world(const std::string& message, int status) {
  if (std::optional<Watchdog>& watchdog = membership().watchdog) watchdog->end_job(message, status);
}

}  // namespace octavo
