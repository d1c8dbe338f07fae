// By default OpenMP's idle threads spin, and two runs that share their cores then take ten times as long. The runtime
// reads its policy only from the environment, and only as it loads. So before any library starts, the program executes
// itself again with the policy set, unless the user has chosen one.

#include <alloca.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <string_view>

namespace octavo::cli {
namespace {

/// The C library has not started yet, so this allocates nothing.
void restart_with_passive_waits(int /*count*/, char** arguments, char** environment) {
  size_t size = 0;
  for (; environment[size] != nullptr; ++size) {
    const std::string_view entry = environment[size];
    if (entry.starts_with("OMP_WAIT_POLICY=") || entry.starts_with("GOMP_SPINCOUNT=")) return;
  }
  auto** extended = static_cast<char**>(alloca((size + 2) * sizeof(char*)));
  extended[0] = const_cast<char*>("OMP_WAIT_POLICY=passive");
  std::copy_n(environment, size + 1, extended + 1);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel hands over the program's path
  execve(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), arguments, extended);
  // If that fails, the program runs as it is.
}

[[gnu::section(".preinit_array"), gnu::used]] constexpr auto kBeforeLibraries = restart_with_passive_waits;

}  // namespace
}  // namespace octavo::cli
