#pragma once

// Attention over a cache of keys and values that is handed out in pages.

#include <algorithm>

#include "ops/attention.h"
#include "ops/norm.h"

namespace octavo {

constexpr int64_t kPageSize = 16;

constexpr int64_t pages_for(int64_t tokens) { return ceil_div(tokens, kPageSize); }

/// One layer's keys and values. A slot is a page's number × kPageSize + a place in it.
struct PagedCache {
  /// A row for each page. It holds [key head][keys, values][place][head size], in E4M3, BF16 or FP32.
  Tensor pages;
  /// With E4M3 alone: FP32 [2, the keys' columns and then the values'], the centres above the scales. A real value is
  /// its column's centre + its code × its column's scale.
  Tensor calibration;

  static constexpr int64_t page_elements(const Heads& heads) { return 2 * kPageSize * heads.key_cols(); }

  /// Where a slot's key lies within its page. Its value is kPageSize heads further on.
  OCTAVO_PORTABLE static int64_t key_offset(int64_t slot, int64_t head, int64_t head_size) {
    return (2 * head * kPageSize + slot % kPageSize) * head_size;
  }
};

/// Neighbouring rows of one sequence, which can share their reading of its keys.
struct QueryTile {
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t position = 0;  ///< of the first
  int32_t table = 0;
};

/// The most rows of a tile: their query heads of one key head number 128.
constexpr int64_t rows_in_tile(const Heads& heads) { return std::max<int64_t>(128 * heads.keys / heads.queries, 1); }

/// Which sequence each row belongs to. The tensors are int32 [1, rows], and all pointers are on the device.
struct PagedRows {
  Tensor positions;
  Tensor slots;   ///< −1 for a row of padding
  Tensor tables;  ///< where the row's sequence starts in `page_lists`; −1 for padding
  const int32_t* page_lists = nullptr;
  int64_t singles = 0;  ///< the leading rows, padding among them, that lie in no tile
  const QueryTile* tiles = nullptr;
  int64_t tile_count = 0;

  int64_t about_singles = 0;  ///< at least 1 if there are any; the singles after so many are all padding
  int64_t about_longest = 0;  ///< the most keys that a single has, which only steers the division of work
  /// Summed over the rows, for a profile.
  int64_t keys_of_singles = 0;
  int64_t keys_of_tiles = 0;
};

/// Turns the queries in place, and stores the turned keys and the values at their rows' slots.
struct CacheWrite {
  Heads heads;
  Tensor rotary_table;  ///< absent if nothing is to turn
  Tensor q;
  Tensor k;
  Tensor v;
  PagedCache cache;
  PagedRows rows;
  Tensor query_table;  ///< optional: the queries' own, of the same shape
  /// Optional, both or neither, and only with `rotary_table`: an RMSNorm of each head before it turns (QK norm).
  NormWeights query_norm;
  NormWeights key_norm;

  void check() const;
};

/// Each row attends to its sequence's slots up to its own, and reads no page that lies before its window. Rows of
/// padding give zeros. Different things limit singles and tiles, so an op with tiles takes those alone, and leaves the
/// other rows of `out` as they are.
struct PagedAttention {
  Heads heads;
  Tensor q;
  PagedCache cache;
  PagedRows rows;
  Tensor out;
  int64_t window = 0;         ///< see CausalAttention
  float cap = 0;              ///< likewise. The centres of an E4M3 cache's keys must then be zero
  bool beside_tiles = false;  ///< the op just before it took the same rows' tiles, so the two may run at once

  void check() const;
};

struct PageCopy {
  int32_t from = 0;
  int32_t to = 0;
  int32_t places = 0;  ///< so many from the first; the rest of the target is left undefined
};

/// Copies pages within each of some equal parts of the cache. No page is both a source and a target.
struct CopyPages {
  Tensor pages;            ///< a row for each, of any type
  int64_t part_pages = 0;  ///< the rows of one part
  int64_t runs = 1;        ///< a page is so many runs of kPageSize places
  const PageCopy* copies = nullptr;
  int64_t count = 0;

  void check() const;
};

}  // namespace octavo
