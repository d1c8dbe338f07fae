#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace octavo {

/// A failure that is not the user's doing: a full disk, a GPU fault, a broken contract. Exit status 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Bad usage or input. The message names the file, the line or tensor, the cause and the remedy. Exit status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace octavo
