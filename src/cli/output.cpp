#include "cli/output.h"

#include <nlohmann/json.hpp>

#include <cerrno>
#include <csignal>
#include <cstdio>

#include "core/log.h"
#include "io/descriptor.h"
#include "parallel/world.h"

namespace octavo::cli {
namespace {

std::string dump(const nlohmann::ordered_json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

nlohmann::ordered_json json_value(const FlagValue& value) {
  nlohmann::ordered_json json;
  std::visit(
      [&json](const auto& held) {
        if constexpr (!std::is_same_v<decltype(held), const std::monostate&>) json = held;
      },
      value);
  return json;
}

}  // namespace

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

std::string json_line(const nlohmann::ordered_json& result) { return dump(result) + "\n"; }
void print_json(const nlohmann::ordered_json& result) { print(json_line(result)); }

nlohmann::ordered_json json_object(const NamedValues& fields) {
  nlohmann::ordered_json json = nlohmann::ordered_json::object();
  for (const auto& [name, value] : fields) json[name] = json_value(value);
  return json;
}

std::string json_text(const NamedValues& fields) { return dump(json_object(fields)); }
std::string json_text(const FlagValue& value) { return dump(json_value(value)); }

}  // namespace octavo::cli
