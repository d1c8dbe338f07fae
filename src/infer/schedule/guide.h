#pragma once

#include <array>
#include <atomic>
#include <span>

#include "infer/schedule/request.h"

namespace octavo {

class GrammarMatcher;

/// Follows one request's output through its grammar, and holds the masks for its next samples. `make_masks` is for any
/// thread and the rest for the engine's, which must not read a mask while it `is_busy`.
class Guide {
 public:
  using Hash = std::array<uint64_t, 2>;

  struct Mask {
    std::vector<uint32_t> words;
    Hash hash{};  ///< many masks are the same, and the device needs only one of those
    bool allows_any = false;
  };

  Guide(const Request& request, const RequestLimits& limits);
  ~Guide();

  void add_output(int32_t id) { unseen_.push_back(id); }
  /// Its request has ended.
  void close() { is_closed_ = true; }
  bool is_closed() const { return is_closed_; }

  /// Asks for the mask after the output so far, and for one after each of these draft tokens. Returns whether
  /// `make_masks` must run for that.
  bool ask(std::vector<int32_t> draft_tokens);
  void make_masks();
  bool is_busy() const { return is_busy_.load(std::memory_order_acquire); }

  /// Whether its last masks took far longer than a step should wait.
  bool is_slow() const { return is_slow_; }

  /// The one after so many draft tokens.
  const Mask& mask(int64_t drafted) const { return masks_.at(drafted); }

 private:
  void fill(Mask& mask);

  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<const GrammarCompiler> compiler_;
  std::vector<int32_t> end_tokens_;
  int64_t words_;
  std::vector<int32_t> unseen_;
  bool is_closed_ = false;
  std::atomic<bool> is_busy_ = false;

  // While it is busy, these are the other thread's.
  std::unique_ptr<GrammarMatcher> matcher_;
  std::vector<int32_t> to_accept_;
  std::vector<int32_t> draft_tokens_;
  std::vector<Mask> masks_;
  bool is_slow_ = false;
};

}  // namespace octavo
