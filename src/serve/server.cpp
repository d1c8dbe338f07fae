#include "serve/server.h"

#include <cstdlib>

#include "core/log.h"
#include "serve/deepl/deepl.h"
#include "serve/dispatcher.h"
#include "serve/http/http_server.h"
#include "serve/routes.h"

namespace octavo::serve {
namespace {

/// A signal that is repeated sooner comes from a wrapper, such as `timeout`, that passes on what we already have.
constexpr std::chrono::milliseconds kEcho(100);

class Server {
 public:
  Server(RequestRunner& engine, ModelCatalog& models, Listener& listener, const ServerSettings& settings)
      : access_(settings.keys, listener.is_loopback(), settings.host, settings.shares_across_clients),
        deepl_(settings.state),
        driver_(engine),
        dispatcher_(loop_, driver_, models.base().limits, metrics_, settings.most_waiting),
        services_{models, access_, dispatcher_, metrics_, deepl_},
        http_(loop_, listener.listen(), std::chrono::seconds(settings.timeout),
              {.answer = [this](const std::shared_ptr<Exchange>& exchange) { route(services_, exchange); },
               .count =
                   [this, log = settings.log](const Exchange& over) {
                     ++metrics_.requests[{route_name(over.path()), over.status()}];
                     if (log) log->write(over);
                   }}) {
    loop_.on_stop_signal([this](int number) { stop(number); });
  }

  void run() {
    std::exception_ptr loop_failure;
    std::jthread http_thread([&] {
      try {
        loop_.run();
      } catch (const std::exception&) {
        loop_failure = std::current_exception();
      }
      driver_.stop();
    });
    drive();
    http_thread.join();
    if (loop_failure) std::rethrow_exception(loop_failure);
  }

 private:
  void drive() {
    try {
      driver_.run([this](StepReport report) {
        loop_.post([this, report = std::move(report)]() mutable { dispatcher_.deliver(std::move(report)); });
      });
    } catch (const std::exception& error) {
      loop_.post([this, cause = std::string(error.what())] {
        dispatcher_.fail_all(cause);
        http_.drain();
      });
      throw;
    }
  }

  void stop(int signal) {
    if (signalled_) {
      if (Clock::now() - *signalled_ > kEcho) std::_Exit(128 + signal);
      return;
    }
    signalled_ = Clock::now();
    http_.drain();
    if (http_.open_exchanges() > 0) {
      note("Stopping after {} in flight. A second signal stops at once.",
           format_count(http_.open_exchanges(), "request"));
    }
  }

  Access access_;
  Metrics metrics_;
  DeeplState deepl_;  ///< outlasts the requests that wait in the loop and the dispatcher
  EventLoop loop_;
  EngineDriver driver_;
  Dispatcher dispatcher_;
  Services services_;
  HttpServer http_;
  std::optional<Clock::time_point> signalled_;
};

}  // namespace

void run_server(RequestRunner& engine, ModelCatalog& models, Listener listener, const ServerSettings& settings,
                const std::function<void()>& on_ready) {
  raise_file_limit();
  Server server(engine, models, listener, settings);
  on_ready();
  server.run();
}

}  // namespace octavo::serve
