#include "serve/dispatcher.h"

#include <algorithm>

#include "serve/errors.h"
#include "serve/limits.h"

namespace octavo::serve {
namespace {

constexpr size_t kLargeBody = size_t{64} << 10;

unsigned share_of_cores(unsigned divisor, unsigned most) {
  return std::clamp(std::thread::hardware_concurrency() / divisor, 1U, most);
}

[[noreturn]] void refuse_as_full() { throw HttpError(429, "the server's queue is full; try again later"); }

}  // namespace

Dispatcher::Dispatcher(EventLoop& loop, EngineDriver& driver, const RequestLimits& limits, Metrics& metrics,
                       int64_t most_waiting)
    : loop_(loop),
      driver_(driver),
      limits_(limits),
      metrics_(metrics),
      most_waiting_(most_waiting),
      load_{.pages = limits.cache_pages},
      for_small_bodies_(share_of_cores(2, 4)),
      for_large_bodies_(share_of_cores(4, 4)) {}

EngineLoad Dispatcher::load() const {
  EngineLoad load = load_;
  load.waiting = preparing_ + std::max<int64_t>(0, std::ssize(sequences_) - load.running);
  return load;
}

void Dispatcher::require_room(int64_t waiting) const {
  if (!failure_.empty()) throw HttpError(500, failure_);
  if (waiting >= most_waiting_) refuse_as_full();
}

void Dispatcher::accept(const std::shared_ptr<Exchange>& exchange, Prepare prepare) {
  const size_t bytes = exchange->body_size();
  require_room(load().waiting);
  if (preparing_bytes_ + bytes > kMostWaitingBytes) refuse_as_full();
  exchange->watch_client();
  Workers& workers = bytes < kLargeBody ? for_small_bodies_ : for_large_bodies_;
  workers.add([this, exchange, bytes, body = exchange->take_body(), prepare = std::move(prepare)] {
    Work work;
    std::exception_ptr refusal;
    try {
      work = prepare(body);
      for (const Request& request : work.requests) limits_.check(request);
    } catch (const std::exception&) {
      refusal = std::current_exception();
    }
    loop_.post([this, exchange, bytes, refusal, work = std::move(work)]() mutable {
      --preparing_;
      preparing_bytes_ -= bytes;
      try {
        if (refusal) std::rethrow_exception(refusal);
        if (!exchange->is_over()) start(exchange, std::move(work));
      } catch (const std::exception& error) {
        send_error(*exchange, error);
      }
    });
  });
  ++preparing_;
  preparing_bytes_ += bytes;
}

void Dispatcher::start(const std::shared_ptr<Exchange>& exchange, Work work) {
  require_room(load().waiting - preparing_);  // those before it may each have turned into many
  const size_t count = work.requests.size();
  work.answer->start(*exchange);
  if (count == 0) {
    work.answer->finish(*exchange);
    return;
  }
  const Ticket first = driver_.submit(std::move(work.requests));
  const auto call = std::make_shared<Call>(Call{exchange, std::move(work.answer), first, count, count});
  for (size_t index = 0; index < count; ++index) sequences_.emplace(first + index, Sequence{call});
  exchange->on_abandoned([this, first, count] { cancel(first, count); });
}

void Dispatcher::deliver(StepReport report) {
  load_ = report.load;
  const Clock::time_point now = Clock::now();
  for (Update& update : report.updates) {
    const auto found = sequences_.find(update.id);
    if (found != sequences_.end()) advance(found->second, std::move(update), now);  // or else it is being cancelled
  }
}

void Dispatcher::advance(Sequence& sequence, Update update, Clock::time_point now) {
  const std::shared_ptr<Call> call = sequence.call;  // `sequence` goes if sending drops the client
  Exchange& exchange = *call->exchange;
  if (!update.tokens.empty()) {
    Histogram& times = sequence.last_token ? metrics_.between_tokens : metrics_.first_token;
    times.add(now - sequence.last_token.value_or(exchange.arrival()));
    sequence.last_token = now;
  }
  const Ticket ticket = update.id;
  const Finish finish = update.finish;
  try {
    if (finish == Finish::not_finite) {
      fail("the model's output is not finite; its weights are damaged, or its training diverged");
    }
    if (!call->answer->add(exchange, ticket - call->first, std::move(update))) return;
    if (finish == Finish::not_yet) driver_.cancel(ticket);
    sequences_.erase(ticket);
    if (--call->unfinished == 0) call->answer->finish(exchange);
  } catch (const std::exception& error) {
    cancel(call->first, call->count);
    send_error(exchange, error);
  }
}

void Dispatcher::cancel(Ticket first, size_t count) {
  for (Ticket ticket = first; ticket < first + count; ++ticket) {
    if (sequences_.erase(ticket) > 0) driver_.cancel(ticket);
  }
}

void Dispatcher::fail_all(const std::string& cause) {
  failure_ = "the engine has failed: " + cause;
  for (const auto& [ticket, sequence] : std::exchange(sequences_, {})) {
    send_error(*sequence.call->exchange, HttpError(500, failure_));
  }
}

}  // namespace octavo::serve
