#pragma once

#include <memory>

namespace octavo {

/// Owns memory that a back end allocated, and knows how to free it.
using Buffer = std::unique_ptr<void, void (*)(void*)>;

}  // namespace octavo
