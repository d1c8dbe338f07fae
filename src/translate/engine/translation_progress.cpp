#include "translate/engine/translation_progress.h"

#include <cmath>

namespace octavo {
namespace {

constexpr int kBarWidth = 24;

}  // namespace

std::string TranslationProgress::describe(const Done& done) const {
  const double seconds = clock_.seconds();
  std::string counts = fmt::format("{} | {} tokens/s", format_count(done.lines, "line"),
                                   format_count(std::llround(static_cast<double>(done.tokens) / seconds)));
  if (!done.share) return "translating: " + counts;
  const double share = *done.share;
  if (share > 0 && share < 1) counts += fmt::format(" | {} left", format_duration(seconds * (1 - share) / share));
  const std::string filled(static_cast<size_t>(share * kBarWidth), '#');
  return fmt::format("translating: [{:<{}}] {:3}% | {}", filled, kBarWidth, static_cast<int>(100 * share), counts);
}

void TranslationProgress::update(const Done& done) {
  if (!clock_.is_due()) return;
  log_progress(describe(done));
  shown_ = true;
}

void TranslationProgress::finish(const Done& done) const {
  if (shown_) log_line(describe(done));
}

}  // namespace octavo
