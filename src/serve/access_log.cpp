#include "serve/access_log.h"

#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "serve/http/exchange.h"
#include "serve/json_text.h"
#include "serve/routes.h"

namespace octavo::serve {

AccessLog::AccessLog(const std::filesystem::path& path) {
  try {
    if (path != "-") file_.emplace(path);
  } catch (const Error& error) {
    reject("--access-log: {}", error.what());
  }
}

void AccessLog::write(const Exchange& over) {
  using Seconds = std::chrono::duration<double>;
  const Exchange::Account& account = over.account;
  const std::string line =
      fmt::format(R"({{"time":{:.3f},"address":{},"client":{},"method":"{}","route":"{}","status":{},"seconds":{:.3f},)"
                  R"("prompt_tokens":{},"output_tokens":{}}})",
                  Seconds(std::chrono::system_clock::now().time_since_epoch()).count(), json_string(over.address()),
                  account.key_name.empty() ? "null" : json_string(account.key_name),
                  over.method().empty() ? "other" : over.method(), route_name(over.path()), over.status(),
                  Seconds(Clock::now() - over.arrival()).count(), account.prompt_tokens, account.output_tokens);
  if (!file_) return log_line(line);
  try {
    file_->append(line + '\n');
    is_failing_ = false;
  } catch (const Error& error) {
    if (!std::exchange(is_failing_, true)) warn("the access log is losing lines: {}", error.what());
  }
}

}  // namespace octavo::serve
