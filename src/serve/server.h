#pragma once

#include <functional>

#include "infer/request_runner.h"
#include "serve/access.h"
#include "serve/access_log.h"
#include "serve/http/listener.h"
#include "serve/model_catalog.h"

namespace octavo::serve {

struct ServerSettings {
  std::string host = "127.0.0.1";
  int64_t port = 8000;
  std::vector<ApiKey> keys;
  bool shares_across_clients = false;  ///< cached prefixes
  int64_t most_waiting = 4096;
  int64_t timeout = 60;            ///< seconds
  std::filesystem::path state;     ///< for glossaries and documents
  std::shared_ptr<AccessLog> log;  ///< null for none
};

/// Serves until SIGINT, SIGTERM or SIGUSR1, and then until the last answer is written. The engine stays on the calling
/// thread, which is the one that has its device.
void run_server(RequestRunner& engine, ModelCatalog& models, Listener listener, const ServerSettings& settings,
                const std::function<void()>& on_ready);

}  // namespace octavo::serve
