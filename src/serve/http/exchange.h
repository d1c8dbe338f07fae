#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

struct evhttp_request;

namespace octavo::serve {

using Clock = std::chrono::steady_clock;

/// The status of an exchange whose client left, or was dropped, before the end. As in nginx.
constexpr int kClientLeft = 499;

/// One request and its answer, on the event loop's thread. Once it is over, sending does nothing.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  /// `on_over` is called once: when the whole answer is written, or the connection is gone.
  Exchange(evhttp_request* request, std::chrono::seconds timeout, std::function<void(Exchange&)> on_over);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  /// HEAD counts as GET. Empty for one that no route takes.
  std::string_view method() const { return method_; }
  const std::string& path() const { return path_; }
  const std::string& query() const { return query_; }
  Clock::time_point arrival() const { return arrival_; }
  /// Empty if there is none.
  std::string header(const char* name) const;
  /// The client's, without its port.
  const std::string& address() const { return address_; }
  size_t body_size() const;
  std::string take_body();

  /// For an answer that comes later: notices meanwhile if the client leaves.
  void watch_client();
  /// Called if it is over before its answer has ended.
  void on_abandoned(std::function<void()> handler) { on_abandoned_ = std::move(handler); }

  void add_header(const char* name, const char* value);
  void reply(std::string_view body, int status = 200, const char* type = "application/json");

  /// Of server-sent events.
  void start_stream();
  /// Drops a client that has fallen too far behind.
  void send_event(std::string_view data);
  /// An object of the `fields`, with the name as its `type` and a `sequence_number`. Such a stream has no [DONE].
  void send_named_event(std::string_view name, std::string_view fields);
  /// `outcome` is only for `status()`: the client has had its 200.
  void end_stream(int outcome = 200);

  bool is_streaming() const { return state_ == State::streaming; }
  bool has_named_events() const { return named_events_ > 0; }
  bool is_over() const { return state_ == State::over; }
  int status() const { return status_; }

  /// For the access log.
  struct Account {
    std::string key_name;
    int64_t prompt_tokens = 0;  ///< of all choices and sentences
    int64_t output_tokens = 0;
  };
  Account account;

 private:
  enum class State : uint8_t { unanswered, streaming, flushing, over };

  void write_event(std::string_view name, std::string_view data);
  void written();
  void closed();
  void conclude();

  evhttp_request* request_;
  std::chrono::seconds timeout_;
  std::function<void(Exchange&)> on_over_;
  std::function<void()> on_abandoned_;
  std::string_view method_;
  std::string path_;
  std::string query_;
  std::string address_;
  int64_t named_events_ = 0;
  Clock::time_point arrival_ = Clock::now();
  State state_ = State::unanswered;
  int status_ = kClientLeft;
};

}  // namespace octavo::serve
