#include "serve/http/event_loop.h"

#include <event2/event.h>
#include <sys/eventfd.h>

#include <csignal>

#include "core/error.h"
#include "core/log.h"

namespace octavo::serve {

EventLoop::EventLoop() : base_(event_base_new(), event_base_free), bell_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!base_ || bell_.get() < 0) fail("cannot start the server's event loop; raise the limit on open files");
  watch(bell_.get(), EV_READ, [](int, short, void* self) { static_cast<EventLoop*>(self)->run_posted(); });
}

void EventLoop::watch(int source, short what, void (*callback)(int, short, void*)) {
  const Event& added = events_.emplace_back(event_new(base(), source, what | EV_PERSIST, callback, this), event_free);
  if (!added || event_add(added.get(), nullptr) != 0) fail("cannot add an event to the server's loop");
}

void EventLoop::post(std::function<void()> task) {
  std::unique_lock lock(mutex_);
  posted_.push_back(std::move(task));
  const bool is_first = posted_.size() == 1;
  lock.unlock();
  if (is_first) eventfd_write(bell_.get(), 1);
}

void EventLoop::run_posted() {
  eventfd_t rings = 0;
  eventfd_read(bell_.get(), &rings);
  std::vector<std::function<void()>> tasks;
  {
    const std::lock_guard lock(mutex_);
    tasks.swap(posted_);
  }
  for (const auto& task : tasks) {
    try {
      task();
    } catch (const std::exception& error) {  // it must not unwind through libevent
      warn("{}", error.what());
    }
  }
}

void EventLoop::on_stop_signal(std::function<void(int)> handler) {
  on_signal_ = std::move(handler);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) {
    watch(signal, EV_SIGNAL, [](int number, short, void* self) { static_cast<EventLoop*>(self)->on_signal_(number); });
  }
}

void EventLoop::run() {
  if (event_base_dispatch(base()) < 0) fail("the server's event loop failed");
}

void EventLoop::stop() { event_base_loopexit(base(), nullptr); }

}  // namespace octavo::serve
