#pragma once

#include <memory>

#include "core/error.h"
#include "data/batches/items.h"

namespace octavo {

struct RewardSettings {
  std::string name;      ///< chrf, bleu, exact, kept, some of those joined by +, or else a program
  double timeout = 300;  ///< seconds that a program may stay silent
};

/// A model's answer to a task.
struct Attempt {
  const Task* task = nullptr;
  std::string text;
  std::vector<int32_t> ids;  ///< with the end token, if it came to one
  std::string written;       ///< the text before the task's segment put its codes back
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

/// Whether a task has terms, tags or placeholders, and the share of them that an answer keeps. An answer that is no
/// translation gets 0.
bool has_things_to_keep(const Task& task);
double share_kept(const Attempt& attempt);

std::unique_ptr<Reward> open_reward_program(const RewardSettings& settings);

}  // namespace octavo
