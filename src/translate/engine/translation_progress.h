#pragma once

#include <optional>

#include "data/progress_clock.h"

namespace octavo {

/// A progress bar on standard error, once the work has taken a moment.
class TranslationProgress {
 public:
  struct Done {
    int64_t lines = 0;
    int64_t tokens = 0;
    std::optional<double> share;  ///< from 0 to 1, where the end is known
  };

  void update(const Done& done);
  /// Leaves the bar on the screen, if it was shown.
  void finish(const Done& done) const;

 private:
  std::string describe(const Done& done) const;

  ProgressClock clock_;
  bool shown_ = false;
};

}  // namespace octavo
