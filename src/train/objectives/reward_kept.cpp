// The reward for kept terms, tags and placeholders, which needs no references.

#include <algorithm>
#include <set>

#include "text/characters.h"
#include "train/objectives/reward.h"
#include "translate/content/markers.h"
#include "translate/content/placeholders.h"
#include "translate/content/words.h"
#include "translate/noise.h"

namespace octavo {
namespace {

content::Unmarked unmarked(const Task& task, const std::string& text) {
  return task.segment ? content::without_pair_markers(text) : content::Unmarked{text};
}

}  // namespace

bool has_things_to_keep(const Task& task) {
  return task.segment || !task.terms.empty() || content::find_placeholder(task.shown);
}

double share_kept(const Attempt& attempt) {
  const Task& task = *attempt.task;
  const content::Unmarked source = unmarked(task, task.shown);
  const content::Unmarked output = unmarked(task, attempt.written);
  // Or else the best answer would be the terms alone, or the source.
  const PairCheck check = check_pair(task.pair.value().canonical(), source.text, output.text);
  if (check.noise != Noise::none || check.sides[1].is_sure || trim(output.text).empty()) return 0;

  size_t kept = 0;
  size_t all = task.terms.size();  // with what the answer makes up
  const std::string folded = content::folded(output.text);
  for (const content::Term& term : task.terms)
    kept += folded.find(content::folded(term.target)) != std::string::npos ? 1 : 0;
  for (size_t pair = 0; pair < content::kMostMarkedPairs; ++pair)
    kept += !source.ranges[pair].empty() && !output.ranges[pair].empty() ? 1 : 0;
  all += (std::max(source.markers, output.markers) + 1) / 2;
  const std::vector<std::string_view> codes = content::all_placeholders(source.text);
  std::multiset<std::string_view> missing(codes.begin(), codes.end());
  all += codes.size();
  for (const std::string_view code : content::all_placeholders(output.text)) ++(missing.extract(code) ? kept : all);
  return all == 0 ? 1 : static_cast<double>(kept) / static_cast<double>(all);
}

}  // namespace octavo
