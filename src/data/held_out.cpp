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
  if (places_.empty()) {
    int64_t tokens = 0;
    for (const TokenizedInput& input : inputs) tokens += input.text ? input.text->size() : 0;
    if (count < 2 * std::ssize(inputs) || count >= tokens) {
      reject("--valid-split counts tokens of plain text, and must be from {} to under the text's {}", 2 * inputs.size(),
             format_count(tokens));
    }
    text_share_ = static_cast<double>(count) / static_cast<double>(tokens);
    return;
  }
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

bool HeldOut::is_harmless(std::span<const TokenizedInput> inputs, int64_t length) const {
  int64_t all = 0;
  int64_t kept = 0;
  bool has_fitting = places_.empty();
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (!inputs[input].examples) continue;
    const int64_t earlier = kept;
    inputs[input].examples->for_each([&](const StoredExample& example) {
      ++all;
      if (!is_shown_by(example)) ++kept;
      has_fitting =
          has_fitting || (holds(input, example) && (example.is_text || std::ssize(example.words) - 1 <= length));
    });
    if (kept == earlier) return false;
  }
  return has_fitting && leaves_most(kept, all);
}

int64_t count_sources(std::span<const TokenizedInput> inputs, int64_t most) {
  std::unordered_set<uint64_t> sources;
  for (const TokenizedInput& input : inputs) {
    if (!input.examples || std::ssize(sources) == most) continue;
    input.examples->for_each([&](const StoredExample& example) {
      if (std::ssize(sources) < most) sources.insert(example.source);
    });
  }
  return std::ssize(sources);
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
