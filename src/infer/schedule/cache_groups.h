#pragma once

#include "ops/paged.h"

namespace octavo {

/// How the KV cache divides a model's layers, so that one with a sliding window holds only its window.
///
/// The layers form groups of one size, and a *frame* is the memory for one page in one group. A sequence's page has a
/// frame in every group at first, and gives back those of the windowed groups once the window has passed it. All frames
/// are alike, so short and long sequences share one pool. Without windows there is one group, and a page is its frame.
struct CacheGroups {
  int64_t full = 1;  ///< these come first
  int64_t windowed = 0;
  int64_t window = 0;  ///< the widest in those

  int64_t count() const { return full + windowed; }
  /// How many lists a step has for each sequence: one of its pages, and with windows one of frames for each group.
  int64_t lists() const { return windowed > 0 ? 1 + count() : 1; }

  /// The first page that a sequence keeps in its window before it reads this position. One is spare, for a draft model
  /// that lags, and for beams that join at a page's start.
  int64_t first_page_kept(int64_t position) const {
    return windowed > 0 ? std::max<int64_t>(position - window - kPageSize, 0) / kPageSize : 0;
  }
  /// The most that a sequence then has there, with room for a few more tokens.
  int64_t window_pages() const { return pages_for(window) + 4; }
};

}  // namespace octavo
