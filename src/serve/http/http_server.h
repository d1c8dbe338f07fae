#pragma once

#include <optional>
#include <unordered_map>

#include "serve/http/event_loop.h"
#include "serve/http/exchange.h"

struct bufferevent;
struct evbuffer;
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
  /// A connection is closed when it has been idle for `timeout`, unless it waits for an answer. So is one whose
  /// request only trickles in.
  HttpServer(EventLoop& loop, Descriptor listening, std::chrono::seconds timeout, HttpHandlers handlers);

  /// Takes no new connections or requests, and stops the loop when the last answer is written.
  void drain();
  size_t open_exchanges() const { return open_.size(); }

 private:
  /// Of a request that is not whole yet.
  struct Arrival {
    Clock::time_point last_bytes;
    Clock::time_point deadline;  ///< which its bytes put off
    bool is_wanted;              ///< it began before the server was told to stop
  };
  struct Connection {
    bufferevent* channel = nullptr;
    std::optional<Arrival> arrival;
    bool is_being_answered = false;
  };

  bufferevent* open_channel();
  void note_bytes(Connection& connection, size_t count);
  void receive(evhttp_request* request);
  void forget(Exchange& exchange);
  void stop_when_done();

  EventLoop& loop_;
  std::chrono::seconds timeout_;
  HttpHandlers handlers_;
  std::optional<Clock::time_point> draining_since_;
  /// By the connection's input. libevent tells of no close, so an entry may stay until its address is used again.
  std::unordered_map<const evbuffer*, Connection> connections_;
  std::unordered_map<std::shared_ptr<Exchange>, Connection*> open_;
  std::unique_ptr<evhttp, void (*)(evhttp*)> http_;  ///< freeing it concludes the exchanges, so it goes before them
  evconnlistener* listener_ = nullptr;               ///< of `http_`
};

}  // namespace octavo::serve
