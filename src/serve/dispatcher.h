#pragma once

#include <optional>

#include "serve/admission.h"
#include "serve/answer.h"
#include "serve/client.h"
#include "serve/engine_driver.h"
#include "serve/http/event_loop.h"
#include "serve/http/exchange.h"
#include "serve/metrics.h"
#include "serve/workers.h"

namespace octavo::serve {

/// Takes requests to the engine, and its updates to their answers. All methods are for the event loop's thread.
class Dispatcher {
 public:
  /// Parses and tokenizes a body, on a worker thread.
  using Prepare = std::function<Work(std::string_view body)>;

  Dispatcher(EventLoop& loop, EngineDriver& driver, const RequestLimits& limits, Metrics& metrics,
             int64_t most_waiting);

  /// Refuses it if the queue has no room for it. `is_slow` work waits with the large bodies.
  void accept(const std::shared_ptr<Exchange>& exchange, const Client& client, Prepare prepare, bool is_slow = false);
  /// The same for work that would hold up the event loop, and needs no engine.
  void answer_on_worker(const std::shared_ptr<Exchange>& exchange, const Client& client,
                        std::function<Reply(std::string_view body)> answer, bool is_slow = false);
  /// For any thread.
  void load_adapter(std::shared_ptr<const AdapterWeights> weights) { driver_.load_adapter(std::move(weights)); }
  void deliver(StepReport report);
  /// The engine has failed, so every request does, now and later.
  void fail_all(const std::string& cause);

  /// The engine's, with all that has not reached it yet as waiting.
  EngineLoad load() const;

 private:
  struct Call {
    std::shared_ptr<Exchange> exchange;
    std::shared_ptr<Answer> answer;
    Sender sender;
    std::shared_ptr<const ServedModel> model;
    std::vector<RequestId> ids;  ///< the latest of each request
    int64_t unfinished = 0;

    void stamp(Request& request) const;
  };
  struct Sequence {
    std::shared_ptr<Call> call;
    size_t index = 0;
    std::optional<Clock::time_point> last_token;
  };

  void require_room(uint64_t client, const Admission::Held& call, int64_t waiting) const;
  /// Runs one stage of a request's preparation. `then` gets what it gives, on the event loop.
  void run_on(Workers& workers, const std::shared_ptr<Exchange>& exchange, uint64_t client, const Admission::Held& held,
              std::function<Work()> stage, std::function<void(Work)> then);
  void start(const std::shared_ptr<Exchange>& exchange, Work work);
  void advance(Sequence& sequence, Update update, Clock::time_point now);
  void retry(RequestId id, Request request);
  /// Returns whether it was still unfinished.
  bool forget(RequestId id);
  void cancel(const Call& call);

  EventLoop& loop_;
  EngineDriver& driver_;
  RequestLimits limits_;
  Metrics& metrics_;
  Admission admission_;
  EngineLoad load_;
  std::string failure_;
  int64_t preparing_ = 0;
  uint64_t calls_ = 0;
  std::unordered_map<RequestId, Sequence> sequences_;
  Workers for_small_bodies_;
  Workers for_large_bodies_;  ///< apart, so that a short prompt never waits behind them
  Workers for_grammars_;      ///< likewise
};

}  // namespace octavo::serve
