#pragma once

#include <memory>

#include "core/error.h"
#include "data/batches/items.h"

namespace octavo {

struct RewardSettings {
  std::string name;      ///< chrf, bleu, exact, or else a program
  double timeout = 300;  ///< seconds that a program may stay silent
};

/// A model's answer to a task.
struct Attempt {
  const Task* task = nullptr;
  std::string text;
  std::vector<int32_t> ids;  ///< with the end token, if it came to one
};

/// A program has died, hung, or answered with something other than a finite number.
class RewardFailure : public Error {
 public:
  using Error::Error;
};

class Reward {
 public:
  virtual ~Reward() = default;

  /// Refuses a name that can be neither. A program starts when it is first needed.
  static std::unique_ptr<Reward> open(const RewardSettings& settings);

  /// Refuses items that it could not judge.
  virtual void check(const Items& /*items*/) const {}
  virtual std::vector<double> score(std::span<const Attempt> attempts) = 0;
};

std::unique_ptr<Reward> open_reward_program(const RewardSettings& settings);

}  // namespace octavo
