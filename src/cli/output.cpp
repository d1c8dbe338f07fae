#include "cli/output.h"

#include <cerrno>
#include <csignal>
#include <cstdio>

#include "core/log.h"
#include "io/descriptor.h"
#include "parallel/world.h"

namespace octavo::cli {

void print(std::string_view text) {
  keep_progress_line();
  print_in_passing(text);
}

void print_in_passing(std::string_view text) {
  if (!world().leads()) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  if (errno == EPIPE) {  // the reader has all that it wants, as with `| head`
    std::signal(SIGPIPE, SIG_DFL);
    std::raise(SIGPIPE);
  }
  fail_to("write", "standard output", errno);
}

std::string json_line(const nlohmann::ordered_json& result) {
  return result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}
void print_json(const nlohmann::ordered_json& result) { print(json_line(result)); }

}  // namespace octavo::cli
