#pragma once

#include <vector>

#include "core/error.h"
#include "parallel/mpi/module.h"

namespace octavo {

/// Some of a job's processes, and what their hosts tell each other. All of them make each call, in the same order.
/// For one process alone, every call gives back what it was given.
class Ranks {
 public:
  Ranks() = default;
  explicit Ranks(std::shared_ptr<MpiGroup> mpi) : mpi_(std::move(mpi)), rank_(mpi_->rank()), size_(mpi_->size()) {}
  /// The first of so many that do not exist, for a plan.
  static Ranks simulated(int64_t size);

  int64_t rank() const { return rank_; }
  int64_t size() const { return size_; }
  bool leads() const { return rank_ == 0; }

  /// Those that name the same colour.
  Ranks split(int64_t colour) const;

  void sum(std::span<double> values) const;
  double sum(double value) const;
  void sum_each(std::initializer_list<double*> values) const;
  void largest(std::span<int64_t> values) const;
  int64_t largest(int64_t value) const;
  bool any(bool value) const { return largest(value ? 1 : 0) != 0; }
  void broadcast(std::span<std::byte> bytes) const;
  std::string text_from(int64_t rank, std::string text) const;
  /// Every rank's, in their order.
  std::vector<std::string> all_texts(const std::string& text) const;
  /// In host memory.
  void run(const Collective& collective) const;

  /// Between two ranks alone.
  void send(std::span<const std::byte> bytes, int64_t to) const;
  void receive(std::span<std::byte> bytes, int64_t from) const;
  /// Likewise, and without waiting. Ranks that use these two must not use the two above.
  void post(std::string message, int64_t to) const { mpi_->post(std::move(message), to); }
  std::optional<std::string> poll() const { return mpi_ ? mpi_->poll() : std::nullopt; }

  /// Each does `work`, which may take any time without counting as hung, and then waits for the others.
  void patiently(const std::function<void()>& work) const;
  /// The same, where only the leader works, on all of its machine's threads.
  void on_leader(const std::function<void()>& work) const;
  /// The same, and the others then find what the leader has cached. `work` makes no call on any Ranks.
  void leader_first(const std::function<void()>& work) const;
  /// The same, for work that gives something.
  template <class Work>
  auto made_by_leader_first(const Work& work) const {
    std::optional<decltype(work())> made;
    leader_first([&] { made.emplace(work()); });
    return std::move(made).value();
  }
  /// What `work` gives on the leader.
  std::string ask_leader(const std::function<std::string()>& work) const;

  /// If `work` throws that on any rank, all throw it.
  template <class Failure>
  void fail_together(const std::function<void()>& work) const {
    if (size_ == 1) return work();
    std::string message;
    try {
      work();
    } catch (const Failure& failure) {
      message = failure.what();
    }
    const int64_t failed = largest(message.empty() ? -1 : rank_);
    if (failed >= 0) throw Failure(text_from(failed, message));
  }

  /// This rank's part of so many things in a row.
  std::pair<int64_t, int64_t> share_of(int64_t count) const {
    const int64_t first = count * rank_ / size_;
    return {first, count * (rank_ + 1) / size_ - first};
  }

 private:
  /// Null if there is nobody to tell. A call is also a sign of progress.
  const MpiGroup* others() const;

  std::shared_ptr<MpiGroup> mpi_;
  int64_t rank_ = 0;
  int64_t size_ = 1;
};

}  // namespace octavo
