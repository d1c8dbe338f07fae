#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "backend/devices.h"

namespace octavo::testing {

/// Null for CUDA where no GPU can be used. One back end serves all tests, since opening a GPU is slow.
inline Backend* shared_backend(DeviceChoice choice) {
  static const std::unique_ptr<Backend> cpu = open_backend(DeviceChoice::cpu);
  if (choice == DeviceChoice::cpu) return cpu.get();
  // Never destroyed: CUDA may have shut down by then.
  static Backend* const gpu = open_backend(DeviceChoice::automatic).release();
  return gpu->info().gpu ? gpu : nullptr;
}

class OnEachDevice : public ::testing::TestWithParam<DeviceChoice> {
 protected:
  void SetUp() override {
    if (shared_backend(GetParam()) != nullptr) return;
    ASSERT_STRNE(std::getenv("OCTAVO_REQUIRE_GPU"), "1") << "there is no usable GPU";
    GTEST_SKIP() << "there is no usable GPU";
  }

  static Backend& backend() { return *shared_backend(GetParam()); }
  static bool is_reference() { return !backend().info().gpu; }
  static bool has_fp8() { return backend().info().why_no_fp8.empty(); }
};

}  // namespace octavo::testing

/// For a test whose expected values come from the CPU back end. The Python tests hold that to PyTorch.
#define OCTAVO_SKIP_ON_THE_REFERENCE() \
  if (is_reference()) GTEST_SKIP() << "it would compare the CPU with itself"

#define OCTAVO_ON_EACH_DEVICE(Suite)                                                            \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::Values(DeviceChoice::cpu, DeviceChoice::cuda), \
                           [](const auto& test) { return test.param == DeviceChoice::cpu ? "cpu" : "cuda"; })
