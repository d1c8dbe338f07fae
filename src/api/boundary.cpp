#include "api/boundary.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/failure.h"

namespace octavo::api {
namespace {

constexpr std::array kPrecisions{
    std::pair{v1::Precision::automatic, Precision::automatic}, std::pair{v1::Precision::fp8, Precision::fp8},
    std::pair{v1::Precision::bf16, Precision::bf16}, std::pair{v1::Precision::fp32, Precision::fp32}};

}  // namespace

void rethrow_as_public() {
  try {
    throw;
  } catch (const ThrownByCaller& thrown) {
    std::rethrow_exception(thrown.exception);
  } catch (const InputError& error) {
    throw v1::InputError(error.what());
  } catch (const std::exception& error) {
    throw v1::Error(describe_failure(error));
  }
}

FlagValues to_private(const v1::Flags& flags) {
  FlagValues values;
  for (const auto& [given, texts] : flags) {
    const std::string name = flag_name(given);
    if (name.starts_with('-')) reject("the flag {} has dashes before its name; leave them out", given);
    if (texts.empty()) reject("the flag {} has no value; give it one, or \"true\" to turn it on", given);
    if (!values.try_emplace(name, texts).second) reject("--{} is given twice; take it out of the flags", name);
  }
  return values;
}

DeviceChoice to_private(v1::Device device) {
  if (device == v1::Device::automatic) return DeviceChoice::automatic;
  return device == v1::Device::cpu ? DeviceChoice::cpu : DeviceChoice::cuda;
}

Precision to_private(v1::Precision precision) {
  const auto* found = std::ranges::find(kPrecisions, precision, &std::pair<v1::Precision, Precision>::first);
  if (found == kPrecisions.end()) reject("a precision is none of its named values");
  return found->second;
}

v1::Precision to_public(Precision precision) {
  return std::ranges::find(kPrecisions, precision, &std::pair<v1::Precision, Precision>::second)->first;
}

}  // namespace octavo::api
