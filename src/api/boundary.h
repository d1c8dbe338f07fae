#pragma once

// Options, errors and callbacks on their way between a program and the private layers.

#include <exception>

#include "backend/devices.h"
#include "model/numerics.h"
#include "octavo/base.h"
#include "options/flags.h"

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

FlagValues to_private(const v1::Flags& flags);
DeviceChoice to_private(v1::Device device);
Precision to_private(v1::Precision precision);
v1::Precision to_public(Precision precision);

}  // namespace octavo::api
