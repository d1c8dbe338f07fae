#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "io/descriptor.h"

namespace octavo {

/// Another program, whose standard input and output are ours to write and read. It has a process group of its own, so
/// Ctrl-C does not reach it, and it is killed when this object or its thread ends.
class Process {
 public:
  using Clock = std::chrono::steady_clock;

  /// The first word is looked up in PATH.
  explicit Process(const std::vector<std::string>& command);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  enum class Outcome : uint8_t { progress, silence, closed };

  /// Waits up to `patience`, then writes and removes some of `input`, or adds to `output`.
  Outcome exchange(std::string_view& input, std::string& output, std::chrono::milliseconds patience);

  void signal(int number) const;
  /// Closes its input, and waits up to `patience`. Gives its exit status, or 128 plus a signal's number.
  std::optional<int> finish(std::chrono::milliseconds patience);

 private:
  pid_t id_ = -1;
  Descriptor input_;
  Descriptor output_;
  std::optional<int> status_;
};

}  // namespace octavo
