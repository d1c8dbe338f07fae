// Lets a program that XLA has compiled call this folder's functions, on XLA's buffers and stream.
//
// python/octavo/jax/_ffi.py fills the function's struct as it traces, and stores its bytes in the program. All that is
// left for run time is to write the buffers' addresses into a copy.

#include <xla/ffi/api/ffi.h>

#include <bit>
#include <cstring>

#include "core/error.h"
#include "python/layers.h"
#include "python/status.h"

namespace octavo::python {
namespace {

namespace ffi = xla::ffi;

/// A pointer in the struct, and where it points.
struct Link {
  int64_t field = 0;   ///< its offset in bytes
  int64_t buffer = 0;  ///< among the operands and then the results
  int64_t offset = 0;  ///< in bytes
};

struct Invocation {
  std::string_view function;
  ffi::Span<const uint8_t> bytes;
  ffi::Span<const int64_t> links;  ///< the members of each Link in turn
  ffi::RemainingArgs operands;
  ffi::RemainingRets results;  ///< the last is scratch space

  ffi::AnyBuffer buffer(size_t index) const {
    if (index < operands.size()) return operands.get<ffi::AnyBuffer>(index).value();
    return *results.get<ffi::AnyBuffer>(index - operands.size()).value();
  }

  template <class Struct>
  Struct linked() const {
    std::array<std::byte, sizeof(Struct)> copy{};
    if (bytes.size() != copy.size()) fail("this program was traced with another version of Octavo; trace it again");
    std::memcpy(copy.data(), bytes.begin(), copy.size());
    for (size_t first = 0; first < links.size(); first += 3) {
      const Link link{links[first], links[first + 1], links[first + 2]};
      const void* address = static_cast<std::byte*>(buffer(link.buffer).untyped_data()) + link.offset;
      std::memcpy(&copy.at(link.field), static_cast<const void*>(&address), sizeof(address));
    }
    return std::bit_cast<Struct>(copy);
  }

  int32_t run(Place place) const {
    const ffi::AnyBuffer scratch = buffer(operands.size() + results.size() - 1);
    place.scratch = scratch.untyped_data();
    place.scratch_bytes = static_cast<int64_t>(scratch.size_bytes());
    if (function == "update_scales") {
      const auto table = linked<UpdateScales>();
      return octavo_update_scales(&place, &table, 1);
    }
    auto call = linked<LayerCall>();
    return octavo_run_layer(&place, &call);
  }
};

ffi::Error on_device(int32_t gpu, void* stream, std::string_view function, ffi::Span<const uint8_t> bytes,
                     ffi::Span<const int64_t> links, ffi::RemainingArgs operands, ffi::RemainingRets results) {
  const Invocation invocation{function, bytes, links, operands, results};
  int32_t status = 0;
  const bool has_run = status_of([&] { status = invocation.run({gpu, stream}); }) == 0;
  return has_run && status == 0 ? ffi::Error::Success() : ffi::Error::Internal(octavo_last_error());
}

template <class Binding>
auto with_invocation(Binding binding) {
  return std::move(binding)
      .template Attr<std::string_view>("function")
      .template Attr<ffi::Span<const uint8_t>>("bytes")
      .template Attr<ffi::Span<const int64_t>>("links")
      .RemainingArgs()
      .RemainingRets();
}

constexpr auto kOnCpu = [](auto... invocation) { return on_device(-1, nullptr, invocation...); };

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(octavo_xla_cpu, kOnCpu, with_invocation(ffi::Ffi::Bind()));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    octavo_xla_cuda, on_device,
    with_invocation(ffi::Ffi::Bind().Ctx<ffi::DeviceOrdinal>().Ctx<ffi::PlatformStream<void*>>()));

}  // namespace octavo::python
