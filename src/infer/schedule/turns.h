#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <tuple>

#include "infer/schedule/request.h"

namespace octavo {

class Job;

/// What one client, one of its users or one of that user's calls holds of the batch, and what it waits for.
struct Share {
  /// Who holds the least comes first, and of equals who has waited longest.
  struct ComesFirst {
    bool operator()(const Share* a, const Share* b) const {
      return std::tie(a->held, a->turn) < std::tie(b->held, b->turn);
    }
  };

  int64_t held = 0;  ///< the weight of its running jobs
  int64_t turn = 0;
  std::map<uint64_t, std::unique_ptr<Share>> parts;
  std::set<Share*, ComesFirst> line;                  ///< the parts that wait
  std::map<RequestId, std::shared_ptr<Job>> waiting;  ///< of a call

  bool waits() const { return !line.empty() || !waiting.empty(); }
};

/// A job's place in the Turns.
struct Standing {
  std::array<Share*, 3> shares{};  ///< its client's, its user's and its call's
  int64_t weight = 0;              ///< while it runs
  int64_t last_plan = 0;           ///< the number of the latest plan that has dealt with it
};

/// Says whose job starts next, and whose must make way. The batch is shared equally among clients, a client's part
/// among its users, and a user's among its calls. The jobs of one call start in order.
class Turns {
 public:
  explicit Turns(const RequestLimits& limits) : limits_(limits) {}

  void add(const std::shared_ptr<Job>& job);
  void start(Job& job);
  /// A running job waits again, ahead of its equals.
  void pause(const std::shared_ptr<Job>& job);
  /// Whether it runs or waits.
  void remove(Job& job);

  /// The first in line of those that are wanted, or null. Only each call's earliest job is offered.
  std::shared_ptr<Job> next(const std::function<bool(const Job&)>& is_wanted) const;
  /// Whether a running job should give its place to a waiting one: its side would still hold as much as the other.
  bool owes_place(const Job& running, const Job& waiting) const;
  /// Whether the first job's side would keep less without it than the second's without that.
  static bool holds_less(const Job& first, const Job& second);

  int64_t waiting() const { return waiting_; }
  int64_t waiting_tokens() const { return waiting_tokens_; }
  int64_t running_sequences() const { return running_sequences_; }

 private:
  int64_t weight_of(const Job& job) const;
  void enter_line(const std::shared_ptr<Job>& job);
  void leave_line(const Job& job);
  void set_weight(Job& job, int64_t weight);
  /// Runs a change to the job's shares, and keeps the lines in order.
  template <class Change>
  void reorder(const Job& job, Change change);

  RequestLimits limits_;
  Share all_;
  int64_t last_turn_ = 0;
  int64_t first_turn_ = 0;
  int64_t waiting_ = 0;
  int64_t waiting_tokens_ = 0;
  int64_t running_sequences_ = 0;
};

}  // namespace octavo
