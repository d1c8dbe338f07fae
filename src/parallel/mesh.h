#pragma once

#include "ops/backend.h"
#include "parallel/ranks.h"

namespace octavo {

/// What the data-parallel ranks divide among them. Each stage includes those before it.
enum class Zero : uint8_t { none, optimizer, gradients, weights };

/// A rank's place in a mesh.
struct Seat {
  int64_t data = 0;
  int64_t tensor = 0;
};

/// Ranks that split the same layers, or share out the same experts, are neighbours, and so share a machine where they
/// can.
struct MeshShape {
  int64_t data = 1;
  int64_t tensor = 1;
  Zero zero = Zero::none;
  int64_t experts = 1;  ///< each run of so many data-parallel ranks shares out a mixture's experts

  int64_t size() const { return data * tensor; }
  bool shards(Zero stage) const { return data > 1 && zero >= stage; }
  Seat seat_of(int64_t rank) const { return {rank / tensor, rank % tensor}; }
  int64_t rank_at(Seat seat) const { return seat.data * tensor + seat.tensor; }
  /// The ranks that have the same experts, as a mesh of their own.
  MeshShape of_experts() const { return {data / experts, tensor, zero}; }
  /// "4 data × 2 tensor, ZeRO 1", or "4 data × 1 tensor, experts over 2"
  std::string describe() const;
};

/// One call on a Group, as a plan counts it.
struct Transfer {
  enum class Timing : uint8_t { in_turn, started, joined };

  Timing timing = Timing::in_turn;
  double bytes = 0;  ///< that each rank sends round a ring
  int64_t hops = 0;
};

/// Ranks whose devices exchange tensors. Nothing moves while `scratch` is dry, or among one.
class Group {
 public:
  using Listener = std::function<void(const Transfer&)>;

  Group() = default;
  Group(Ranks ranks, Backend& backend);
  /// For dry runs alone.
  Group(int64_t size, Listener listener) : ranks_(Ranks::simulated(size)), listener_(std::move(listener)) {}

  const Ranks& ranks() const { return ranks_; }
  int64_t rank() const { return ranks_.rank(); }
  int64_t size() const { return ranks_.size(); }

  /// As in Channel.
  void run(const Arena& scratch, const Collective& collective) const { run(scratch, {&collective, 1}); }
  void run(const Arena& scratch, std::span<const Collective> collectives) const;
  void start(const Arena& scratch, std::span<const Collective> collectives) const;
  void join(const Arena& scratch) const;

 private:
  void queue(const Arena& scratch, std::span<const Collective> collectives, Transfer::Timing timing) const;

  Ranks ranks_;
  std::shared_ptr<Channel> channel_;  ///< null on the CPU, where a collective runs as it is queued
  Listener listener_;
};

/// All the ranks of a job, by what they have in common with this one.
struct Mesh {
  MeshShape shape;
  Group all;
  Group data;          ///< hold the same part of the layers, and read other rows
  Group tensor;        ///< read the same rows
  Group experts;       ///< have every expert once between them, and run each other's tokens through them
  Group same_experts;  ///< what `data` is to the experts' matrices, where `experts` are several

  /// Of the whole world. It must end before `backend`.
  static Mesh connect(const MeshShape& shape, Backend& backend);
  static const Mesh& alone();

  /// This rank's copy of the model, as a mesh of its own.
  Mesh replica() const { return {{.tensor = shape.tensor}, tensor, {}, tensor}; }

  /// The ranks that have this one's experts, likewise.
  Mesh of_experts() const { return {shape.of_experts(), same_experts, same_experts}; }

  Seat seat() const { return {data.rank(), tensor.rank()}; }
};

}  // namespace octavo
