#pragma once

#include <span>
#include <vector>

#include "ops/backend.h"

namespace octavo {

/// The values of a floating-point tensor on the device, row after row. Waits for the device.
std::vector<float> read_floats(Backend& backend, const Tensor& from);

/// Rounds `values`, row after row, to the tensor's type and writes them there. Waits for the device.
void write_floats(Backend& backend, std::span<const float> values, const Tensor& to);

}  // namespace octavo
