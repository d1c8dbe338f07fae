#pragma once

// What the rest of the API has in common.

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace octavo::v1 {

/// Such as "0.1.0".
std::string_view version();

/// A failure that is not the caller's doing, such as a full disk or a GPU fault.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bad option, text or file. The message names the cause and the remedy, and calls an option by its flag.
class InputError : public Error {
 public:
  using Error::Error;
};

enum class Device { automatic, cpu, cuda };
enum class Precision { automatic, fp8, bf16, fp32 };

/// Flags of the `octavo` program, without their dashes, as in `{{"warmup", {"100"}}, {"recompute", {"true"}}}`.
using Flags = std::map<std::string, std::vector<std::string>>;

enum class LogLevel { progress, note, warning };
using LogHandler = std::function<void(LogLevel, std::string_view line)>;

/// Takes the lines that would go to standard error; an empty handler sends them there again. Any thread may call the
/// handler, but only one at a time. It must not throw, or call Octavo.
void set_log_handler(LogHandler handler);

}  // namespace octavo::v1

// Programs write `octavo::Model`. The library's own sources have private types of such names.
#ifndef OCTAVO_PRIVATE_NAMES
namespace octavo {
using namespace v1;
}
#endif
