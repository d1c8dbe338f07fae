#include "serve/http/http_server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "core/log.h"
#include "serve/errors.h"
#include "serve/limits.h"

namespace octavo::serve {
namespace {

/// A stopping server waits for the rest of a request until its client has been silent this long.
constexpr std::chrono::seconds kLongestSilence(2);

void resume_accepting(int /*source*/, short /*what*/, void* paused) {
  auto* listener = static_cast<evconnlistener*>(paused);
  int listens = 0;
  socklen_t size = sizeof listens;
  getsockopt(evconnlistener_get_fd(listener), SOL_SOCKET, SO_ACCEPTCONN, &listens, &size);
  if (listens != 0) evconnlistener_enable(listener);
}

/// Out of files, the socket stays ready, and trying again at once would take a whole core.
void pause_accepting(evconnlistener* listener, void* /*unused*/) {
  static Clock::time_point quiet_until;
  if (const int code = errno; Clock::now() >= quiet_until) {
    quiet_until = Clock::now() + std::chrono::minutes(1);
    warn("new connections must wait: {}; see `ulimit -Hn`", std::generic_category().message(code));
  }
  evconnlistener_disable(listener);
  const timeval pause{.tv_usec = 50'000};
  event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener, &pause);
}

}  // namespace

HttpServer::HttpServer(EventLoop& loop, Descriptor listening, std::chrono::seconds timeout, HttpHandlers handlers)
    : loop_(loop), timeout_(timeout), handlers_(std::move(handlers)), http_(evhttp_new(loop.base()), evhttp_free) {
  evhttp* http = http_.get();
  evhttp_bound_socket* bound = http_ ? evhttp_accept_socket_with_handle(http, listening.get()) : nullptr;
  if (bound == nullptr) fail("cannot start the HTTP server");
  listening.release();
  listener_ = evhttp_bound_socket_get_listener(bound);
  evconnlistener_set_error_cb(listener_, pause_accepting);
  evhttp_set_bevcb(
      http, [](event_base*, void* self) { return static_cast<HttpServer*>(self)->open_channel(); }, this);
  evhttp_set_max_headers_size(http, kMostHeaderBytes);
  evhttp_set_max_body_size(http, kMostReadBytes);
  evhttp_set_flags(http, EVHTTP_SERVER_LINGERING_CLOSE);  // or a client that is still sending never sees its 413
  evhttp_set_timeout(http, static_cast<int>(timeout.count()));
  evhttp_set_allowed_methods(http, UINT16_MAX & ~EVHTTP_REQ_CONNECT);
  evhttp_set_gencb(
      http, [](evhttp_request* request, void* self) { static_cast<HttpServer*>(self)->receive(request); }, this);
}

bufferevent* HttpServer::open_channel() {
  bufferevent* channel = bufferevent_socket_new(loop_.base(), -1, 0);
  if (channel == nullptr) return nullptr;
  // libevent's own limits leave out a chunk's size line, and what a client sends while it is being answered.
  bufferevent_setwatermark(channel, EV_READ, 0, kMostReadBytes + kMostHeaderBytes);
  connections_[bufferevent_get_input(channel)] = {channel};
  const auto on_change = [](evbuffer* input, const evbuffer_cb_info* change, void* self) {
    auto* server = static_cast<HttpServer*>(self);
    if (change->n_added > 0) server->note_bytes(server->connections_.at(input), change->n_added);
  };
  evbuffer_add_cb(bufferevent_get_input(channel), on_change, this);
  return channel;
}

/// libevent's timeout starts anew with every byte, so a byte now and then would keep a connection for ever.
void HttpServer::note_bytes(Connection& connection, size_t count) {
  const Clock::time_point now = Clock::now();
  if (!connection.arrival) connection.arrival = {now, now + timeout_, !draining_since_};
  Arrival& arrival = *connection.arrival;
  arrival.last_bytes = now;
  const std::chrono::microseconds earned(static_cast<int64_t>(count) * 1'000'000 / kLeastBytesASecond);
  arrival.deadline = std::min<Clock::time_point>(arrival.deadline + earned, now + timeout_);
  // libevent is in the middle of a read. It frees the connection when the next one finds the end.
  if (now > arrival.deadline && !connection.is_being_answered)
    shutdown(bufferevent_getfd(connection.channel), SHUT_RDWR);
}

void HttpServer::receive(evhttp_request* request) {
  Connection& connection =
      connections_.at(bufferevent_get_input(evhttp_connection_get_bufferevent(evhttp_request_get_connection(request))));
  const std::optional<Arrival> arrival = std::exchange(connection.arrival, {});
  connection.is_being_answered = true;
  const auto exchange = std::make_shared<Exchange>(request, timeout_, [this](Exchange& over) { forget(over); });
  open_.emplace(exchange, &connection);
  exchange->add_header("Cache-Control", "no-store");
  exchange->add_header("X-Content-Type-Options", "nosniff");
  try {
    if (draining_since_) {
      exchange->add_header("Connection", "close");
      if (!arrival || !arrival->is_wanted) throw HttpError(503, "the server is stopping; try again later");
    }
    handlers_.answer(exchange);
  } catch (const std::exception& error) {
    send_error(*exchange, error);
  }
}

void HttpServer::forget(Exchange& exchange) {
  handlers_.count(exchange);
  Connection& connection = *open_.extract(exchange.shared_from_this()).mapped();
  connection.is_being_answered = false;
  if (connection.arrival) connection.arrival->deadline = Clock::now() + timeout_;
  stop_when_done();
}

void HttpServer::stop_when_done() {
  if (!draining_since_ || !open_.empty()) return;
  const Clock::time_point now = Clock::now();
  const auto is_coming = [&](const auto& entry) {
    const std::optional<Arrival>& arrival = entry.second.arrival;
    return arrival && now - arrival->last_bytes < kLongestSilence;
  };
  if (now - *draining_since_ > timeout_ || std::ranges::none_of(connections_, is_coming)) return loop_.stop();
  const timeval pause{.tv_usec = 100'000};
  event_base_once(
      loop_.base(), -1, EV_TIMEOUT, [](int, short, void* self) { static_cast<HttpServer*>(self)->stop_when_done(); },
      this, &pause);
}

void HttpServer::drain() {
  draining_since_ = Clock::now();
  evconnlistener_disable(listener_);
  shutdown(evconnlistener_get_fd(listener_), SHUT_RDWR);  // not freed, since a pause may still end
  stop_when_done();
}

}  // namespace octavo::serve
