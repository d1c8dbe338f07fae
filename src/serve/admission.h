#pragma once

#include <cstdint>
#include <unordered_map>

namespace octavo::serve {

/// Who may join the queue. While that has room, anyone. Once it is full, whoever stays within an equal share of it, so
/// that neither a large request nor a busy client shuts out the others.
class Admission {
 public:
  /// What is in the server: unfinished calls, their unfinished choices and sentences, and their unread bodies.
  struct Held {
    int64_t calls = 0;
    int64_t sequences = 0;
    int64_t bytes = 0;
  };

  explicit Admission(int64_t most_waiting) : most_waiting_(most_waiting) {}

  /// Throws a 429 unless the client may add this call. `waiting` counts the sequences of all clients in the queue.
  void check(uint64_t client, const Held& call, int64_t waiting) const;
  void add(uint64_t client, const Held& more);
  void remove(uint64_t client, const Held& less) { add(client, {-less.calls, -less.sequences, -less.bytes}); }

 private:
  int64_t most_waiting_;
  int64_t bytes_ = 0;
  std::unordered_map<uint64_t, Held> clients_;  ///< those that have a call
};

}  // namespace octavo::serve
