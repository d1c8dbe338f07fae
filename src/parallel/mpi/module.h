#pragma once

// What liboctavo_mpi.so offers. Only a launched rank loads it, so one process needs no MPI and starts at once.

#include <memory>
#include <optional>
#include <string>

#include "ops/channel.h"

namespace octavo {

/// A communicator. Any failure ends the whole job.
class MpiGroup {
 public:
  virtual ~MpiGroup() = default;

  virtual int64_t rank() const = 0;
  virtual int64_t size() const = 0;
  /// Those with the same colour, in their order. Without one, those on the same machine.
  virtual std::unique_ptr<MpiGroup> split(std::optional<int64_t> colour) const = 0;

  /// In host memory.
  virtual void run(const Collective& collective) const = 0;
  virtual void sum(std::span<double> values) const = 0;
  virtual void largest(std::span<int64_t> values) const = 0;
  virtual void broadcast(std::span<std::byte> bytes, int64_t from) const = 0;
  /// Leaves the processor to those that still work.
  virtual void sleep_until_all_are_here() const = 0;
  virtual void send(std::span<const std::byte> bytes, int64_t to) const = 0;
  virtual void receive(std::span<std::byte> bytes, int64_t from) const = 0;

  /// Never waits.
  virtual void post(std::string message, int64_t to) = 0;
  /// Likewise. Gives a message that was posted to this rank, if there is one.
  virtual std::optional<std::string> poll() const = 0;

  virtual void end_job(int status) const = 0;
  virtual void leave_job() const = 0;
};

}  // namespace octavo

/// Starts MPI, and gives all the ranks. Null if two threads cannot use this MPI at once.
extern "C" [[gnu::visibility("default")]] octavo::MpiGroup* octavo_mpi_1();
