#include "api/boundary.h"

#include <algorithm>
#include <array>

#include "cli/failure.h"
#include "core/error.h"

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
    throw v1::Error(cli::describe_failure(error));
  }
}

GivenFlags::GivenFlags(const v1::Flags& others) {
  for (const auto& [given, values] : others) {
    std::string name = given;
    std::ranges::replace(name, '_', '-');
    if (name.starts_with('-')) reject("the flag {} has dashes before its name; leave them out", given);
    if (values.empty()) reject("the flag {} has no value; give it one, or \"true\" to turn it on", given);
    add(name, values);
  }
}

void GivenFlags::add(const std::string& name, const std::vector<std::string>& values) {
  if (values.empty() || values_.try_emplace(name, values).second) return;
  reject("--{} is given twice; take it out of the flags", name);
}

void GivenFlags::add_text(const std::string& name, const std::string& text) {
  if (!text.empty()) add(name, std::vector{text});
}

void GivenFlags::add(const std::string& name, std::optional<int64_t> number) {
  if (number) add_text(name, std::to_string(*number));
}

void GivenFlags::add(const std::string& name, std::optional<double> number) {
  if (number) add_text(name, fmt::format("{}", *number));
}

void GivenFlags::add(const std::string& name, v1::Device device) {
  if (device != v1::Device::automatic) add_text(name, device == v1::Device::cpu ? "cpu" : "cuda");
}

void GivenFlags::add(const std::string& name, v1::Precision precision) {
  for (const auto& [outer, inner] : kPrecisions) {
    if (outer == precision && inner != Precision::automatic) add_text(name, std::string(name_of(inner)));
  }
}

v1::Precision to_public(Precision precision) {
  return std::ranges::find(kPrecisions, precision, &std::pair<v1::Precision, Precision>::second)->first;
}

}  // namespace octavo::api
