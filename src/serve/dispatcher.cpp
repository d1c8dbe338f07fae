#include "serve/dispatcher.h"

#include <algorithm>

#include "serve/errors.h"
#include "serve/served_model.h"

namespace octavo::serve {
namespace {

constexpr int64_t kLargeBody = int64_t{64} << 10;

unsigned share_of_cores(unsigned divisor, unsigned most) {
  return std::clamp(std::thread::hardware_concurrency() / divisor, 1U, most);
}

class ReadyAnswer : public Answer {
 public:
  explicit ReadyAnswer(Reply reply) : reply_(std::move(reply)) {}

  bool add(Exchange& /*exchange*/, size_t /*index*/, Update /*update*/) override { return true; }
  void finish(Exchange& exchange) override { exchange.reply(reply_.body, reply_.status, reply_.type); }

 private:
  Reply reply_;
};

}  // namespace

Dispatcher::Dispatcher(EventLoop& loop, EngineDriver& driver, const RequestLimits& limits, Metrics& metrics,
                       int64_t most_waiting)
    : loop_(loop),
      driver_(driver),
      limits_(limits),
      metrics_(metrics),
      admission_(most_waiting),
      load_{.pages = limits.cache_pages},
      for_small_bodies_(share_of_cores(2, 4)),
      for_large_bodies_(share_of_cores(4, 4)),
      for_grammars_(std::max(share_of_cores(4, 8), 2U)) {}

void Dispatcher::Call::stamp(Request& request) const {
  request.sender = sender;
  if (model->adapter) request.adapter = *model->adapter;
}

EngineLoad Dispatcher::load() const {
  EngineLoad load = load_;
  load.waiting = preparing_ + std::max<int64_t>(0, std::ssize(sequences_) - load.running);
  return load;
}

void Dispatcher::require_room(uint64_t client, const Admission::Held& call, int64_t waiting) const {
  if (!failure_.empty()) throw HttpError(500, failure_);
  admission_.check(client, call, waiting);
}

void Dispatcher::accept(const std::shared_ptr<Exchange>& exchange, const Client& client, Prepare prepare,
                        bool is_slow) {
  const Admission::Held unread{.calls = 1, .sequences = 1, .bytes = static_cast<int64_t>(exchange->body_size())};
  const uint64_t id = client.id();
  require_room(id, unread, load().waiting);
  exchange->watch_client();
  Workers& workers = unread.bytes < kLargeBody && !is_slow ? for_small_bodies_ : for_large_bodies_;
  const auto read = [this, body = std::make_shared<std::string>(exchange->take_body()), prepare = std::move(prepare)] {
    Work work = prepare(*body);
    for (const Request& request : work.requests) limits_.check(request);
    return work;
  };
  run_on(workers, exchange, id, unread, read, [this, exchange, id, unread](Work work) {
    if (std::ranges::none_of(work.requests, [](const Request& one) { return one.grammar != nullptr; }))
      return start(exchange, std::move(work));
    const auto compile = [this, read_work = std::make_shared<Work>(std::move(work))] {
      for (const Request& request : read_work->requests) limits_.compile_grammar(request);
      return std::move(*read_work);
    };
    run_on(for_grammars_, exchange, id, unread, compile,
           [this, exchange](Work ready) { start(exchange, std::move(ready)); });
  });
}

void Dispatcher::run_on(Workers& workers, const std::shared_ptr<Exchange>& exchange, uint64_t client,
                        const Admission::Held& held, std::function<Work()> stage, std::function<void(Work)> then) {
  workers.add(client, [this, exchange, client, held, stage = std::move(stage), then = std::move(then)] {
    Work work;
    std::exception_ptr refusal;
    try {
      work = stage();
    } catch (const std::exception&) {
      refusal = std::current_exception();
    }
    loop_.post([this, exchange, client, held, refusal, then, work = std::move(work)]() mutable {
      --preparing_;
      admission_.remove(client, held);
      try {
        if (refusal) std::rethrow_exception(refusal);
        if (!exchange->is_over()) then(std::move(work));
      } catch (const std::exception& error) {
        send_error(*exchange, error);
      }
    });
  });
  ++preparing_;
  admission_.add(client, held);
}

void Dispatcher::answer_on_worker(const std::shared_ptr<Exchange>& exchange, const Client& client,
                                  std::function<Reply(std::string_view)> answer, bool is_slow) {
  accept(
      exchange, client,
      [answer = std::move(answer)](std::string_view body) {
        return Work{.answer = std::make_shared<ReadyAnswer>(answer(body))};
      },
      is_slow);
}

void Dispatcher::start(const std::shared_ptr<Exchange>& exchange, Work work) {
  const Admission::Held held{.calls = 1, .sequences = std::ssize(work.requests)};
  // Those before it may each have turned into many.
  if (!work.requests.empty()) require_room(work.sender.client, held, load().waiting - preparing_);
  work.answer->start(*exchange);
  if (work.requests.empty()) {
    work.answer->finish(*exchange);
    return;
  }
  work.sender.call = ++calls_;
  const auto call = std::make_shared<Call>(
      Call{exchange, std::move(work.answer), work.sender, std::move(work.model), {}, held.sequences});
  for (Request& request : work.requests) {
    call->stamp(request);
    exchange->account.prompt_tokens += std::ssize(request.prompt);
  }
  call->ids = driver_.submit(std::move(work.requests));
  for (size_t index = 0; index < call->ids.size(); ++index) {
    sequences_.emplace(call->ids[index], Sequence{call, index});
  }
  admission_.add(work.sender.client, held);
  exchange->on_abandoned([this, weak = std::weak_ptr(call)] {
    if (const std::shared_ptr<Call> left = weak.lock()) cancel(*left);
  });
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
  exchange.account.output_tokens += std::ssize(update.tokens);
  if (!update.tokens.empty()) {
    Histogram& times = sequence.last_token ? metrics_.between_tokens : metrics_.first_token;
    times.add(now - sequence.last_token.value_or(exchange.arrival()));
    sequence.last_token = now;
  }
  const RequestId id = update.id;
  const Finish finish = update.finish;
  try {
    check_finish(finish);
    if (!call->answer->add(exchange, sequence.index, std::move(update))) return;
    if (std::optional<Request> again = call->answer->take_retry()) return retry(id, std::move(*again));
    if (finish == Finish::not_yet) driver_.cancel(id);
    if (forget(id) && call->unfinished == 0) call->answer->finish(exchange);
  } catch (const std::exception& error) {
    cancel(*call);
    send_error(exchange, error);
  }
}

void Dispatcher::retry(RequestId id, Request request) {
  auto entry = sequences_.extract(id);
  Call& call = *entry.mapped().call;
  call.stamp(request);
  entry.key() = call.ids[entry.mapped().index] = driver_.submit({std::move(request)}).front();
  sequences_.insert(std::move(entry));
}

bool Dispatcher::forget(RequestId id) {
  const auto entry = sequences_.extract(id);
  if (!entry) return false;
  Call& call = *entry.mapped().call;
  --call.unfinished;
  admission_.remove(call.sender.client, {.calls = call.unfinished == 0 ? 1 : 0, .sequences = 1});
  return true;
}

void Dispatcher::cancel(const Call& call) {
  for (const RequestId id : call.ids) {
    if (forget(id)) driver_.cancel(id);
  }
}

void Dispatcher::fail_all(const std::string& cause) {
  failure_ = "the engine has failed: " + cause;
  for (const auto& [id, sequence] : std::exchange(sequences_, {})) {
    send_error(*sequence.call->exchange, HttpError(500, failure_));
  }
}

}  // namespace octavo::serve
