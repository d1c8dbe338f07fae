#include "parallel/mesh.h"

#include "parallel/world.h"

namespace octavo {
namespace {

void check_shapes(const Collective& collective, int64_t ranks) {
  const auto& [kind, whole, part] = collective;
  const bool has_parts = kind != Collective::Kind::all_reduce && kind != Collective::Kind::all_reduce_max;
  const int64_t parts = kind == Collective::Kind::all_to_all ? 1 : ranks;
  const bool fits = !part || (part.dtype == whole.dtype && part.stride == whole.stride &&
                              part.rows * parts == whole.rows && whole.rows % ranks == 0);
  if (!whole || has_parts != static_cast<bool>(part) || !fits)
    fail("{} ranks cannot exchange {} in parts of {}", ranks, whole.describe(), part.describe());
}

Transfer transfer_of(std::span<const Collective> collectives, int64_t ranks, Transfer::Timing timing) {
  Transfer transfer{.timing = timing};
  for (const Collective& collective : collectives) {
    const int64_t hops = (collective.part ? 1 : 2) * (ranks - 1);
    const auto bytes = static_cast<double>(collective.elements() * size_of(collective.whole.dtype));
    const bool is_a_share = collective.part && collective.kind != Collective::Kind::all_to_all;
    transfer.bytes += bytes * static_cast<double>(hops) / static_cast<double>(is_a_share ? 1 : ranks);
    transfer.hops = std::max(transfer.hops, hops);
  }
  return transfer;
}

}  // namespace

std::string MeshShape::describe() const {
  return fmt::format("{} data × {} tensor{}{}", data, tensor,
                     experts > 1 ? fmt::format(", experts over {}", experts) : "",
                     shards(Zero::optimizer) ? fmt::format(", ZeRO {}", static_cast<int>(zero)) : "");
}

Group::Group(Ranks ranks, Backend& backend) : ranks_(std::move(ranks)) {
  if (size() > 1)
    channel_ = backend.connect({rank(), size(), [&](std::span<std::byte> bytes) { ranks_.broadcast(bytes); }});
}

void Group::queue(const Arena& scratch, std::span<const Collective> collectives, Transfer::Timing timing) const {
  if (size() == 1 || collectives.empty()) return;
  for (const Collective& collective : collectives) check_shapes(collective, size());
  if (listener_) listener_(transfer_of(collectives, size(), timing));
  if (scratch.dry()) return;
  if (channel_) return timing == Transfer::Timing::started ? channel_->start(collectives) : channel_->run(collectives);
  for (const Collective& collective : collectives) ranks_.run(collective);
}

void Group::run(const Arena& scratch, std::span<const Collective> collectives) const {
  queue(scratch, collectives, Transfer::Timing::in_turn);
}

void Group::start(const Arena& scratch, std::span<const Collective> collectives) const {
  queue(scratch, collectives, Transfer::Timing::started);
}

void Group::join(const Arena& scratch) const {
  if (listener_) listener_({Transfer::Timing::joined});
  if (channel_ && !scratch.dry()) channel_->join();
}

Mesh Mesh::connect(const MeshShape& shape, Backend& backend) {
  const Ranks& ranks = world();
  if (shape.size() != ranks.size()) fail("a mesh of {} does not suit {} ranks", shape.describe(), ranks.size());
  if (ranks.any(backend.info().gpu) && !backend.info().gpu)
    reject("this rank has no GPU that it can use, and others have; give each rank one, or pass --device cpu");
  const Seat seat = shape.seat_of(ranks.rank());
  const Group all(ranks, backend);
  // Each NCCL communicator takes memory, so a group of all the ranks is not made twice.
  const auto those = [&](int64_t size, int64_t colour) {
    return size == ranks.size() ? all : size == 1 ? Group() : Group(ranks.split(colour), backend);
  };
  Mesh mesh{shape, all, those(shape.data, seat.tensor), those(shape.tensor, seat.data)};
  if (shape.experts == 1) return mesh;
  // Always a communicator of its own, or the tokens would queue behind the gradients that travel beside the pass.
  mesh.experts = Group(ranks.split(seat.data / shape.experts), backend);
  mesh.same_experts = those(shape.data / shape.experts, seat.data % shape.experts);
  return mesh;
}

const Mesh& Mesh::alone() {
  static const Mesh mesh;
  return mesh;
}

}  // namespace octavo
