#include "infer/replica_pool.h"

#include <algorithm>

#include "infer/messages.h"
#include "parallel/watchdog.h"

namespace octavo {
namespace {

constexpr std::chrono::microseconds kNap(200);

/// The ranks that split one copy of the model. They get the same logits, and so their schedulers decide alike.
class Replica {
 public:
  Replica(Engine& engine, const Ranks& ranks) : engine_(engine), ranks_(ranks) {}

  bool idle() const { return engine_.idle(); }

  /// Only the first rank's orders count. Gives nothing if they are to stop.
  std::optional<StepReport> turn(Orders orders) {
    if (ranks_.size() > 1) {
      if (idle()) ranks_.patiently([] {});
      // The first may be waiting for its user, with a needless step still under way.
      std::optional<Watchdog::Patience> patience;
      if (!ranks_.leads()) patience.emplace();
      orders = read_orders(ranks_.text_from(0, to_message(orders)));
    }
    return orders.stop ? std::nullopt : std::optional(engine_.serve(std::move(orders)));
  }

 private:
  Engine& engine_;
  const Ranks& ranks_;
};

/// On the first rank of each replica but the leader's.
void work_for_leader(Replica& replica, int64_t index, const Ranks& mail) {
  for (int64_t seen = 0;;) {
    Orders orders;
    for (const Watchdog::Patience patience;; std::this_thread::sleep_for(kNap)) {
      for (std::optional<std::string> message; (message = mail.poll()); ++seen) {
        Orders more = read_orders(*message);
        std::ranges::move(more.added, std::back_inserter(orders.added));
        std::ranges::copy(more.cancelled, std::back_inserter(orders.cancelled));
        std::ranges::move(more.adapters, std::back_inserter(orders.adapters));
        orders.stop = more.stop;
      }
      if (!replica.idle() || !orders.empty()) break;
    }
    std::optional<StepReport> step = replica.turn(std::move(orders));
    mail.post(to_message({index, seen, !step || replica.idle(), step ? std::move(*step) : StepReport()}), 0);
    if (!step) return;
  }
}

class ReplicaPool final : public RequestRunner {
 public:
  ReplicaPool(const Engine& engine, Replica& own, const MeshShape& shape, const Ranks& mail)
      : engine_(engine), own_(own), shape_(shape), mail_(mail), accounts_(shape.data, {.load = engine.load()}) {}

  const RequestLimits& limits() const override { return engine_.limits(); }
  int64_t engines() const override { return shape_.data; }

  std::string describe() const override {
    return engine_.describe() + (engines() > 1 ? fmt::format("; in each of {} replicas", engines()) : "");
  }

  void load_adapter(std::shared_ptr<const AdapterWeights> weights) override {
    for (Account& account : accounts_) account.pending.adapters.push_back(weights);
  }

  void add_as(RequestId id, Request request) override {
    limits().check(request);
    Account& account = *std::ranges::min_element(accounts_, {}, &Account::requests);
    account.pending.added.emplace_back(id, std::move(request));
    ++account.requests;
    owners_.emplace(id, &account);
  }

  void cancel(RequestId id) override {
    if (Account* account = release(id)) account->pending.cancelled.push_back(id);
  }

  std::vector<Update> step() override {
    for (int64_t replica = 1; replica < engines(); ++replica) send_orders(replica);
    std::unordered_map<RequestId, size_t> places;
    std::vector<Update> updates;
    const auto take = [&](ReplicaReport report) {
      for (Update& update : note_report(std::move(report))) {
        if (!owners_.contains(update.id)) continue;  // it was cancelled while this was on its way
        if (update.finish != Finish::not_yet) release(update.id);
        const auto [place, is_new] = places.try_emplace(update.id, updates.size());
        is_new ? updates.push_back(std::move(update)) : updates[place->second].append(std::move(update));
      }
    };
    if (accounts_.front().is_settled()) {
      std::this_thread::sleep_for(kNap);
    } else {
      patience_.reset();
      StepReport step = own_.turn(std::exchange(accounts_.front().pending, {})).value();
      patience_.emplace();
      take({.idle = own_.idle(), .step = std::move(step)});
    }
    while (const std::optional<std::string> message = mail_.poll()) take(read_replica_report(*message));
    return updates;
  }

  bool idle() const override { return std::ranges::all_of(accounts_, &Account::is_settled); }

  EngineLoad load() const override {
    EngineLoad total;
    for (const Account& account : accounts_) total += account.load;
    return total;
  }

  void dismiss() {
    own_.turn({.stop = true});
    accounts_.front() = {};
    for (Account& account : std::span(accounts_).subspan(1)) account.pending = {.stop = true};
    while (!idle()) step();
  }

 private:
  /// What the leader knows of a replica.
  struct Account {
    Orders pending;
    int64_t requests = 0;
    int64_t orders_sent = 0;
    int64_t orders_seen = 0;
    bool idle = true;
    EngineLoad load;

    bool is_settled() const { return idle && pending.empty() && orders_seen == orders_sent; }
  };

  void send_orders(int64_t replica) {
    Account& account = accounts_[replica];
    if (account.pending.empty()) return;
    mail_.post(to_message(std::exchange(account.pending, {})), shape_.rank_at({.data = replica}));
    ++account.orders_sent;
  }

  std::vector<Update> note_report(ReplicaReport report) {
    Account& account = accounts_.at(report.replica);
    account.orders_seen = report.orders_seen;
    account.idle = report.idle;
    account.load = report.step.load;
    return std::move(report.step.updates);
  }

  /// Null if it is over already.
  Account* release(RequestId id) {
    const auto entry = owners_.extract(id);
    if (!entry) return nullptr;
    --entry.mapped()->requests;
    return entry.mapped();
  }

  const Engine& engine_;
  Replica& own_;
  MeshShape shape_;
  const Ranks& mail_;
  std::vector<Account> accounts_;
  std::unordered_map<RequestId, Account*> owners_;
  std::optional<Watchdog::Patience> patience_{std::in_place};  ///< while it waits for its user or for other replicas
};

}  // namespace

void pool_engines(Engine& engine, const Mesh& mesh, const std::function<void(RequestRunner&)>& use) {
  if (mesh.shape.size() == 1) return use(engine);
  mesh.all.ranks().patiently([] {});  // until all have loaded
  const Ranks mail = mesh.all.ranks().split(0);
  Replica replica(engine, mesh.tensor.ranks());
  if (mail.leads()) {
    ReplicaPool pool(engine, replica, mesh.shape, mail);
    use(pool);
    pool.dismiss();
  } else if (mesh.tensor.ranks().leads()) {
    work_for_leader(replica, mesh.data.rank(), mail);
  } else {
    while (replica.turn({})) continue;
  }
  mail.patiently([] {});  // the last messages must have arrived before their buffers go
}

}  // namespace octavo
