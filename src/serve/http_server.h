#pragma once

#include <unordered_set>

#include "serve/event_loop.h"
#include "serve/exchange.h"

struct evconnlistener;
struct evhttp;

namespace octavo::serve {

struct HttpHandlers {
  /// What it throws is sent as an error.
  std::function<void(const std::shared_ptr<Exchange>&)> answer;
  std::function<void(const Exchange&)> count;  ///< when it is over
};

/// Accepts connections, and turns their requests into exchanges.
class HttpServer {
 public:
  /// A connection is closed when it has been idle for `timeout`, unless it waits for an answer.
  HttpServer(EventLoop& loop, Descriptor listening, std::chrono::seconds timeout, HttpHandlers handlers);

  /// Takes no new connections or requests, and stops the loop when the last answer is written.
  void drain();
  size_t open_exchanges() const { return open_.size(); }

 private:
  void receive(evhttp_request* request);
  void forget(Exchange& exchange);

  EventLoop& loop_;
  std::chrono::seconds timeout_;
  HttpHandlers handlers_;
  bool is_draining_ = false;
  std::unordered_set<std::shared_ptr<Exchange>> open_;
  std::unique_ptr<evhttp, void (*)(evhttp*)> http_;  ///< freeing it concludes the exchanges, so it goes before them
  evconnlistener* listener_ = nullptr;               ///< of `http_`
};

}  // namespace octavo::serve
