#pragma once

// How attention's backward kernels cut documents into tiles, and share them out among blocks.

#include "backend/cuda/hopper/ptx.cuh"

namespace octavo::cuda::attention {

constexpr int kQueries = 64;         ///< in a tile
constexpr int kKeys = 2 * kQueries;  ///< likewise

/// Tells the compiler that all lanes hold the same value.
__device__ inline int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

/// The tiles of a document cover its rows, and up to 127 others before or after them.
struct TiledDocument {
  int begin;
  int end;
  int top;         ///< the first row of its first tile
  int first_tile;  ///< of queries, counted through all documents

  __host__ __device__ int key_tiles() const { return (end - begin + kKeys - 1) / kKeys; }
  __host__ __device__ int query_tiles() const { return 2 * key_tiles(); }
  /// A block takes two tiles of keys.
  __host__ __device__ int pairs() const { return (key_tiles() + 1) / 2; }
  __device__ bool has(int row) const { return row >= begin && row < end; }
  /// Of a tile that is counted through all documents.
  __device__ int top_of(int tile) const { return top + (tile - first_tile) * kQueries; }
};

/// A block takes an early tile of keys from the last queries down, and then the matching late one from its diagonal
/// up. So all blocks of a document work equally long, and those of a head read the same queries at the same time.
struct Route {
  TiledDocument document;
  int key_head;
  int pair;

  __device__ int legs() const { return key_tile(0) == key_tile(1) ? 1 : 2; }
  __device__ int key_tile(int leg) const { return leg == 0 ? pair : document.key_tiles() - 1 - pair; }
  __device__ int stops(int leg) const { return document.query_tiles() - 2 * key_tile(leg); }
  __device__ int all_stops() const { return legs() == 1 ? stops(0) : document.query_tiles() + 2; }

  /// Stops count through both legs. The second leaves so many tiles by its diagonal for last.
  template <int kPostponed>
  __device__ int query_tile(int stop) const {
    if (stop < stops(0)) return document.query_tiles() - 1 - stop;
    const int left = document.query_tiles() + 1 - stop;
    return left < kPostponed ? 2 * key_tile(1) + left : stop - 2 + kPostponed;
  }
};

enum class Padding : uint8_t { before, after };

class DocumentTiles {
 public:
  /// Packed documents are padded before. Their lists last as long as the scratch space.
  static DocumentTiles plan(const CausalAttention& op, Padding padding, const Queue& queue);

  /// For packed documents these two are bounds, and the spare ones get an empty document.
  int query_tiles() const { return query_tiles_; }
  int blocks() const { return blocks_; }

  __device__ TiledDocument document_of(int tile) const {
    return tiles_ != nullptr ? tiles_[tile] : equal_document(tile / first_.query_tiles());
  }

  __device__ bool is_spare(int block) const { return routes_ != nullptr && routes_[block].document.end == 0; }

  __device__ Route route(int block) const {
    const int pairs = first_.pairs();
    const Route route = routes_ != nullptr ? routes_[block]
                                           : Route{equal_document(block / pairs / key_heads_),
                                                   block / pairs % key_heads_, block % pairs};
    const auto& [begin, end, top, first_tile] = route.document;
    return {{uniform(begin), uniform(end), uniform(top), uniform(first_tile)},
            uniform(route.key_head),
            uniform(route.pair)};
  }

  /// Of a row's log sum, in cuDNN's order.
  __device__ int64_t log_sum_place(const TiledDocument& document, int row, int head, int heads) const {
    if (tiles_ != nullptr) return int64_t{row} * heads + head;
    return int64_t{document.begin} * heads + int64_t{head} * first_.end + row - document.begin;
  }

 private:
  __device__ TiledDocument equal_document(int index) const {
    const int begin = index * first_.end;
    return {begin, begin + first_.end, begin + first_.top, index * first_.query_tiles()};
  }

  TiledDocument first_{};  ///< if all are equally long
  TiledDocument* tiles_ = nullptr;
  Route* routes_ = nullptr;
  int key_heads_ = 0;
  int query_tiles_ = 0;
  int blocks_ = 0;
};

}  // namespace octavo::cuda::attention
