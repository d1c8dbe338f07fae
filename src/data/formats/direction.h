#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>

#include "data/formats/record.h"
#include "data/rows.h"

namespace octavo {

/// The two languages of a file's translations: the user's, or else those of its first pair. Where the user has to
/// choose it throws an InputError, with no place, that is no BadRow.
class Direction {
 public:
  explicit Direction(const RowOptions& options);

  /// From texts that are named by their languages. Nothing if either side is absent or blank.
  std::optional<TranslationRow> pick(std::span<Value* const> texts);

  /// Why no row had both sides, if that is because a language never occurred. Else empty.
  std::string explain_absence() const;

 private:
  struct Side {
    std::string name;
    std::string folded;
    bool seen = false;
  };

  std::array<Value*, 2> match(std::span<Value* const> texts) const;
  void learn(std::span<Value* const> texts);

  std::array<Side, 2> sides_;
  bool chosen_;  ///< both, by the user
  bool assumed_;
  std::string example_;  ///< the languages of the first row
};

}  // namespace octavo
