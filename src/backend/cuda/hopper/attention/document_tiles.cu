#include "backend/cuda/hopper/attention/document_tiles.cuh"

namespace octavo::cuda::attention {
namespace {

struct Lists {
  TiledDocument* tiles;
  Route* routes;
  int tile_count;
  int route_count;
};

/// A warp lists one document, after all longer ones, so that the longest blocks start first. One more warp fills the
/// rest of the lists.
__global__ void list_documents(const Documents documents, int key_heads, const Lists lists) {
  const int own = static_cast<int>(global_warp());
  if (own > documents.count) return;
  const auto document_at = [&](int index) {
    return index < documents.count ? TiledDocument{documents.starts[index], documents.starts[index + 1]}
                                   : TiledDocument{};
  };
  TiledDocument document = document_at(own);
  const int length = document.end - document.begin;
  if (length == 0 && own < documents.count) return;
  int tiles = 0;
  int pairs = 0;
  for (int index = lane(); index < documents.count; index += kWarp) {
    const TiledDocument other = document_at(index);
    if (other.end - other.begin < length + (index >= own)) continue;
    tiles += other.query_tiles();
    pairs += other.pairs();
  }
  document.top = document.end - document.key_tiles() * kKeys;
  document.first_tile = __reduce_add_sync(kAllLanes, tiles);
  const int first_route = __reduce_add_sync(kAllLanes, pairs) * key_heads;
  const int own_tiles = length > 0 ? document.query_tiles() : lists.tile_count - document.first_tile;
  const int own_routes = length > 0 ? document.pairs() * key_heads : lists.route_count - first_route;
  const int own_pairs = max(document.pairs(), 1);
  for (int n = lane(); n < own_tiles; n += kWarp) lists.tiles[document.first_tile + n] = document;
  for (int n = lane(); n < own_routes; n += kWarp)
    lists.routes[first_route + n] = {document, n / own_pairs, n % own_pairs};
}

}  // namespace

DocumentTiles DocumentTiles::plan(const CausalAttention& op, Padding padding, const Queue& queue) {
  const auto count = static_cast<int>(op.documents.count);
  const auto longest = static_cast<int>(op.documents.longest);
  DocumentTiles plan;
  plan.first_ = {0, longest, padding == Padding::before ? -(-longest & (kKeys - 1)) : 0, 0};
  plan.key_heads_ = static_cast<int>(op.heads.keys);
  const auto most = [&](int each, int rows_each) {
    const int64_t by_longest = int64_t{count} * each;
    return static_cast<int>(op.documents.starts ? std::min(by_longest, op.q.rows / rows_each + count) : by_longest);
  };
  plan.query_tiles_ = 2 * most(plan.first_.key_tiles(), kKeys);
  plan.blocks_ = most(plan.first_.pairs(), 2 * kKeys) * plan.key_heads_;
  if (op.documents.starts == nullptr) return plan;
  plan.tiles_ = static_cast<TiledDocument*>(queue.scratch.bytes(plan.query_tiles_ * sizeof(TiledDocument)));
  plan.routes_ = static_cast<Route*>(queue.scratch.bytes(plan.blocks_ * sizeof(Route)));
  launch(queue, list_documents, blocks_for(count + 1, kWarps), op.documents, plan.key_heads_,
         Lists{plan.tiles_, plan.routes_, plan.query_tiles_, plan.blocks_});
  return plan;
}

}  // namespace octavo::cuda::attention
