#pragma once

#include <cstdint>
#include <string>

namespace octavo {

enum class PatternUse : uint8_t {
  text,
  json_string,  ///< which leaves out the characters that JSON must escape
};

/// About how many more states the grammars of one request may have. They bound its time and memory in XGrammar.
class StateBudget {
 public:
  /// Refuses `what` if too few are left.
  void spend(int64_t states, std::string_view what);

 private:
  int64_t left_ = 50'000;
};

/// An ECMAScript pattern with each of its sets of characters spelt out, since XGrammar has wider ones. Refuses one that
/// is invalid, too large or not enforceable. `what` names it in a message.
std::string enforceable_pattern(std::string_view pattern, std::string_view what, PatternUse use, StateBudget& budget);

}  // namespace octavo
