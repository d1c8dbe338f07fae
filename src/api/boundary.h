#pragma once

// Options, errors and callbacks on their way between a program and the private layers.

#include <exception>
#include <optional>

#include "cli/flags.h"
#include "model/numerics.h"
#include "octavo/base.h"

namespace octavo::api {

/// What a program's callback threw, on its way back to that program.
struct ThrownByCaller {
  std::exception_ptr exception;
};

/// In a catch block.
[[noreturn]] void rethrow_as_public();

/// Every entry to the library runs in this.
template <class Work>
auto guarded(const Work& work) {
  try {
    return work();
  } catch (...) {
    rethrow_as_public();
  }
}

/// Runs a program's own code, whose exceptions must reach it unchanged.
template <class Work>
auto as_the_caller(const Work& work) {
  try {
    return work();
  } catch (...) {
    throw ThrownByCaller{std::current_exception()};
  }
}

/// Whether to go on.
template <class Event>
bool call_back(const std::function<bool(const Event&)>& callback, const Event& event) {
  return !callback || as_the_caller([&] { return callback(event); });
}

/// Turns options into flags, so that they get the checks and the defaults of the command line. One that was left out
/// gives no flag.
class GivenFlags {
 public:
  explicit GivenFlags(const v1::Flags& others);

  void add(const std::string& name, const std::vector<std::string>& values);
  void add_text(const std::string& name, const std::string& text);
  void add(const std::string& name, std::optional<int64_t> number);
  void add(const std::string& name, std::optional<double> number);
  void add(const std::string& name, v1::Device device);
  void add(const std::string& name, v1::Precision precision);

  const cli::FlagValues& values() const { return values_; }

 private:
  cli::FlagValues values_;
};

v1::Precision to_public(Precision precision);

}  // namespace octavo::api
