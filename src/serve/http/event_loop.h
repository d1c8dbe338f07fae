#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "io/descriptor.h"

struct event;
struct event_base;

namespace octavo::serve {

/// The thread that runs this owns every connection. Other threads reach it only through `post`.
class EventLoop {
 public:
  EventLoop();

  event_base* base() const { return base_.get(); }

  /// From any thread. Tasks run in order, and those that have gathered share one wake-up.
  void post(std::function<void()> task);
  /// For SIGINT and SIGTERM.
  void on_stop_signal(std::function<void(int)> handler);

  void run();
  void stop();

 private:
  using Event = std::unique_ptr<event, void (*)(event*)>;

  void watch(int source, short what, void (*callback)(int, short, void*));
  void run_posted();

  std::unique_ptr<event_base, void (*)(event_base*)> base_;
  Descriptor bell_;
  std::vector<Event> events_;
  std::function<void(int)> on_signal_;
  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
};

}  // namespace octavo::serve
