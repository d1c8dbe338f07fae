#include "data/held_out.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"

namespace octavo {
namespace {

template <class Sources>
bool shows_any(const StoredExample& example, const Sources& sources) {
  const auto is_held = [&](uint64_t text) { return sources.contains(text); };
  return is_held(example.source) || std::ranges::any_of(example.others, is_held);
}

}  // namespace

HeldOut::HeldOut(std::span<const TokenizedInput> inputs, int64_t count) {
  bool leaves_some = false;
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (!inputs[input].examples) continue;
    inputs[input].examples->for_each([&](const StoredExample& example) {
      if (leaves_some && example.source > places_.rbegin()->first) return;
      places_.try_emplace(example.source, input, example.start);
      if (std::ssize(places_) <= count) return;
      places_.erase(std::prev(places_.end()));
      leaves_some = true;
    });
  }
  if (places_.empty()) reject("--valid-split holds out examples, and the data has none; name a text with --valid");
  if (!leaves_some) {
    reject("--valid-split is {}, and the data has only {}; lower it", count,
           format_count(std::ssize(places_), "distinct source"));
  }
}

bool HeldOut::is_shown_by(const StoredExample& example) const { return shows_any(example, places_); }

bool HeldOut::holds(size_t input, const StoredExample& example) const {
  const auto found = places_.find(example.source);
  return found != places_.end() && found->second == std::pair(input, example.start);
}

ValidSources::ValidSources(std::span<const TokenizedInput> valid, std::span<const TokenizedInput> train,
                           bool has_same_files) {
  for (const TokenizedInput& input : valid) {
    if (input.examples)
      input.examples->for_each([&](const StoredExample& example) { sources_.insert(example.source); });
  }
  const auto is_covered = [&](const TokenizedInput& input) {
    if (!input.examples) return false;
    bool covered = true;
    input.examples->for_each([&](const StoredExample& example) { covered = covered && is_shown_by(example); });
    return covered;
  };
  covers_training_ = has_same_files || (!sources_.empty() && std::ranges::all_of(train, is_covered));
}

bool ValidSources::is_shown_by(const StoredExample& example) const { return shows_any(example, sources_); }

}  // namespace octavo
