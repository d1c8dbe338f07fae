#pragma once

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

  /// `guessing` is the loss of a model that knows nothing.
  explicit LossCourse(double guessing) : guessing_(guessing) {}

  /// Returns whether it keeps to the course. One that does not becomes part of the course once a later one does.
  bool add(double loss);

  /// For a change of settings, after which the loss may settle somewhat higher.
  void restart();

  /// The loss that is usual.
  double level() const;

 private:
  void take(double loss);

  double guessing_;
  std::optional<double> ceiling_;
  size_t count_ = 0;
  size_t unsettled_ = 0;  ///< so many first losses set no level
  std::vector<double> pending_;
  std::deque<double> recent_;
  std::deque<double> levels_;      ///< the lowest counts, so that a slow rise does not carry the ceiling along
  std::deque<double> excursions_;  ///< of each loss above the lowest level
};

}  // namespace octavo
