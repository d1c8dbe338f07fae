#pragma once

// This folder is the C side of the Python package. Its functions are private to the package of the same build.

#include <cstdint>
#include <functional>

namespace octavo::python {

/// Runs `work`, and gives what the program's exit status would be. The thread keeps a failure's message.
int32_t status_of(const std::function<void()>& work) noexcept;

}  // namespace octavo::python

extern "C" const char* octavo_last_error();
