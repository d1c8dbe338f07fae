#include "serve/http/exchange.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <fmt/core.h>

#include <utility>

#include "serve/limits.h"

namespace octavo::serve {
namespace {

std::string_view method_of(const evhttp_request* request) {
  switch (evhttp_request_get_command(request)) {
    case EVHTTP_REQ_GET:
    case EVHTTP_REQ_HEAD: return "GET";
    case EVHTTP_REQ_POST: return "POST";
    case EVHTTP_REQ_PUT: return "PUT";
    case EVHTTP_REQ_PATCH: return "PATCH";
    case EVHTTP_REQ_DELETE: return "DELETE";
    default: return "";
  }
}

std::string text_of(const char* text) { return text == nullptr ? "" : text; }

bufferevent* channel_of(evhttp_request* request) {
  return evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
}

/// Null for libevent's own.
const char* reason_of(int status) {
  if (status == 422) return "Unprocessable Content";
  return status == 429 ? "Too Many Requests" : nullptr;
}

}  // namespace

Exchange::Exchange(evhttp_request* request, std::chrono::seconds timeout, std::function<void(Exchange&)> on_over)
    : request_(request), timeout_(timeout), on_over_(std::move(on_over)), method_(method_of(request)) {
  if (const evhttp_uri* uri = evhttp_request_get_evhttp_uri(request)) {
    path_ = text_of(evhttp_uri_get_path(uri));
    query_ = text_of(evhttp_uri_get_query(uri));
  }
  char* address = nullptr;
  uint16_t port = 0;
  evhttp_connection_get_peer(evhttp_request_get_connection(request), &address, &port);
  address_ = text_of(address);
  evhttp_request_set_on_complete_cb(
      request, [](evhttp_request*, void* self) { static_cast<Exchange*>(self)->written(); }, this);
  evhttp_connection_set_closecb(
      evhttp_request_get_connection(request),
      [](evhttp_connection*, void* self) { static_cast<Exchange*>(self)->closed(); }, this);
}

std::string Exchange::header(const char* name) const {
  return is_over() ? "" : text_of(evhttp_find_header(evhttp_request_get_input_headers(request_), name));
}

size_t Exchange::body_size() const {
  return is_over() ? 0 : evbuffer_get_length(evhttp_request_get_input_buffer(request_));
}

std::string Exchange::take_body() {
  std::string body(body_size(), '\0');
  if (!body.empty()) evbuffer_remove(evhttp_request_get_input_buffer(request_), body.data(), body.size());
  return body;
}

// libevent stops reading once it has a request, and so would learn of a close only from a later write. With no read
// callback, what the client sends on is kept for the next request.
void Exchange::watch_client() {
  bufferevent* channel = channel_of(request_);
  bufferevent_data_cb on_write = nullptr;
  bufferevent_event_cb on_event = nullptr;
  void* connection = nullptr;
  bufferevent_getcb(channel, nullptr, &on_write, &on_event, &connection);
  bufferevent_setcb(channel, nullptr, on_write, on_event, connection);
  bufferevent_enable(channel, EV_READ);
  const timeval limit{.tv_sec = timeout_.count()};
  bufferevent_set_timeouts(channel, nullptr, &limit);  // a client that waits for its answer is rightly silent
}

void Exchange::add_header(const char* name, const char* value) {
  if (state_ == State::unanswered) evhttp_add_header(evhttp_request_get_output_headers(request_), name, value);
}

void Exchange::reply(std::string_view body, int status, const char* type) {
  if (state_ != State::unanswered) return;
  if (status != HTTP_NOCONTENT) {
    add_header("Content-Type", type);
    add_header("Content-Length", std::to_string(body.size()).c_str());
  }
  if (evhttp_request_get_command(request_) != EVHTTP_REQ_HEAD) {
    evbuffer_add(evhttp_request_get_output_buffer(request_), body.data(), body.size());
  }
  state_ = State::flushing;
  status_ = status;
  evhttp_send_reply(request_, status, reason_of(status), nullptr);
}

void Exchange::start_stream() {
  if (state_ != State::unanswered) return;
  add_header("Content-Type", "text/event-stream; charset=utf-8");
  add_header("X-Accel-Buffering", "no");  // for nginx
  // In HTTP/1.0 only a close can end a stream, and in 1.1 this header says nothing.
  if (evutil_ascii_strcasecmp(header("Connection").c_str(), "keep-alive") == 0) {
    evhttp_remove_header(evhttp_request_get_input_headers(request_), "Connection");
  }
  state_ = State::streaming;
  evhttp_send_reply_start(request_, 200, nullptr);
}

void Exchange::send_event(std::string_view data) { write_event("", data); }

void Exchange::send_named_event(std::string_view name, std::string_view fields) {
  write_event(name, fmt::format(R"({{"type":"{}","sequence_number":{},{}}})", name, named_events_++, fields));
}

void Exchange::write_event(std::string_view name, std::string_view data) {
  if (state_ != State::streaming) return;
  if (evbuffer_get_length(bufferevent_get_output(channel_of(request_))) > kMostUnsentBytes) {
    evhttp_connection_free(evhttp_request_get_connection(request_));
    return;
  }
  evbuffer* chunk = evhttp_request_get_output_buffer(request_);
  if (!name.empty()) evbuffer_add_printf(chunk, "event: %s\n", std::string(name).c_str());
  evbuffer_add(chunk, "data: ", 6);
  evbuffer_add(chunk, data.data(), data.size());
  evbuffer_add(chunk, "\n\n", 2);
  evhttp_send_reply_chunk(request_, chunk);
}

void Exchange::end_stream(int outcome) {
  if (!has_named_events()) send_event("[DONE]");
  if (state_ != State::streaming) return;
  state_ = State::flushing;
  status_ = outcome;
  evhttp_send_reply_end(request_);
}

void Exchange::written() {
  evhttp_connection* connection = evhttp_request_get_connection(request_);
  evhttp_connection_set_closecb(connection, nullptr, nullptr);
  evhttp_connection_set_timeout(connection, static_cast<int>(timeout_.count()));
  conclude();
}

void Exchange::closed() {
  // libevent parts an unfinished request from a connection that fails, and leaves it to us.
  if (evhttp_request_get_connection(request_) == nullptr) evhttp_request_free(request_);
  status_ = kClientLeft;
  conclude();
}

void Exchange::conclude() {
  const std::shared_ptr<Exchange> alive = shared_from_this();
  const bool was_answered = std::exchange(state_, State::over) == State::flushing;
  request_ = nullptr;
  if (!was_answered && on_abandoned_) on_abandoned_();
  on_over_(*this);
}

}  // namespace octavo::serve
