#pragma once

#include <cmath>
#include <cstddef>
#include <deque>
#include <optional>
#include <vector>

namespace octavo {

/// How high a loss may be, given those before it.
class LossCourse {
 public:
  /// It remembers so many steps.
  static constexpr size_t kMemory = 1000;

  /// No update has touched the first loss, so it is the first level. But its batch may be an easy one: `headroom` is
  /// how much higher the same weights' loss is on the batches that follow. Where that is not known, the first three
  /// losses and their noise stand in. An infinite one is for a course that is joined midway.
  explicit LossCourse(std::optional<double> headroom) : headroom_(headroom) {}

  /// Returns whether it keeps to the course. One that does not becomes part of the course once a later one does.
  bool add(double loss);

  /// For a change of settings, after which the loss may settle somewhat higher.
  void restart();

  /// The loss that is usual.
  double level() const;

 private:
  /// Sets the ceiling that holds until the losses have given a level of their own.
  void anchor(double loss);
  void take(double loss);

  std::optional<double> headroom_;
  double start_ = -INFINITY;  ///< the level of the first weights, or of those at a change of settings
  double ceiling_ = INFINITY;
  double margin_ = 0;  ///< of the ceiling above its level
  bool has_own_level_ = false;
  size_t count_ = 0;
  size_t unsettled_ = 0;  ///< so many first losses set no level
  std::vector<double> pending_;
  std::deque<double> recent_;
  std::deque<double> levels_;      ///< the lowest counts, so that a slow rise does not carry the ceiling along
  std::deque<double> excursions_;  ///< of each loss above the lowest level
};

}  // namespace octavo
