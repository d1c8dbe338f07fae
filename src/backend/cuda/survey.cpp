#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "backend/cuda/backend.h"
#include "backend/cuda/execute.h"
#include "backend/cuda/vendor/cublas_lt.h"
#include "backend/cuda/vendor/cudnn_attention.h"
#include "backend/cuda/vendor/libraries.h"
#include "core/error.h"

namespace octavo::cuda {
namespace {

std::string dotted(int major, int minor) { return fmt::format("{}.{}", major, minor); }
std::string cuda_version(int version) { return dotted(version / 1000, version % 1000 / 10); }

/// Dense BF16, from NVIDIA's data sheets. The first name that matches counts.
double peak_flops_of(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, double>, 8> kTeraflops{{{"H100 PCIe", 756},
                                                                           {"H100 NVL", 835},
                                                                           {"H200 NVL", 835},
                                                                           {"H100", 989},
                                                                           {"H200", 989},
                                                                           {" A100", 312},
                                                                           {"L40S", 362},
                                                                           {" B200", 2250}}};
  for (const auto& [part, teraflops] : kTeraflops) {
    if (name.find(part) != std::string_view::npos) return teraflops * 1e12;
  }
  return 0;
}

/// OCTAVO_COMPUTE_CAPABILITY makes a GPU act as an older one, to try that GPU's path.
int acting_capability(int real) {
  const char* text = std::getenv("OCTAVO_COMPUTE_CAPABILITY");
  if (text == nullptr || *text == '\0') return real;
  char* end = nullptr;
  const double value = std::strtod(text, &end);
  if (*end != '\0' || !(value >= 1 && value < 20)) reject("OCTAVO_COMPUTE_CAPABILITY is '{}'; write it as 8.0", text);
  return std::min(real, static_cast<int>(std::lround(value * 10)));
}

std::string missing_library() {
  const std::string& cublas = why_missing(Library::cublas);
  return cublas.empty() ? why_missing(Library::cudnn) : cublas;
}

Gpu examine(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe a GPU");
  const int capability = acting_capability(properties.major * 10 + properties.minor);
  const std::string shown = dotted(capability / 10, capability % 10);
  Gpu gpu{.info = {.gpu = true,
                   .name = properties.name,
                   .compute_capability = capability,
                   .memory = static_cast<int64_t>(properties.totalGlobalMem),
                   .peak_flops = peak_flops_of(properties.name)}};
  if (capability < 89) gpu.info.why_no_fp8 = "FP8 needs compute capability 8.9, and this GPU has " + shown;
  if (capability != 90) {
    gpu.info.why_no_blocks = "block scales need compute capability 9.0, and this GPU has " + shown;
  } else if (why_missing(Library::cublas).empty() && !CublasLt::has_block_scales()) {
    gpu.info.why_no_blocks = "block scales need cuBLAS 12.9, and this is " + CublasLt::version();
  }
  if (capability < 80) {
    gpu.why_unusable = "Octavo needs compute capability 8.0, and this GPU has " + shown;
  } else if (const std::string missing = missing_library(); !missing.empty()) {
    gpu.why_unusable = missing;
  } else if (const cudaError_t status = cudaSetDevice(index); status != cudaSuccess) {
    cudaGetLastError();
    gpu.why_unusable =
        fmt::format("it cannot be opened ({}); see whether another program holds it", cudaGetErrorString(status));
  } else if (!has_kernels_for_device()) {
    gpu.why_unusable = "this build has no code for compute capability " + shown + "; build Octavo on this machine";
  }
  return gpu;
}

std::string why_no_gpus(cudaError_t status) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver is installed";
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the driver supports CUDA {}, and this build needs {}; update the driver", cuda_version(driver),
                       cuda_version(CUDART_VERSION));
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice) return "no GPU is visible; check CUDA_VISIBLE_DEVICES";
  return fmt::format("CUDA did not start ({})", cudaGetErrorString(status));
}

}  // namespace

Survey survey(int limit, int64_t first) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) return {.why_none = why_no_gpus(status)};
  Survey found;
  for (int index = 0; index < std::min(count, limit); ++index)
    found.gpus.push_back(examine(static_cast<int>((first + index) % count)));
  return found;
}

std::map<std::string, std::string> versions() {
  std::map<std::string, std::string> found{{"cuda", cuda_version(CUDART_VERSION)}};
  if (why_missing(Library::cublas).empty()) found["cublas"] = CublasLt::version();
  if (why_missing(Library::cudnn).empty()) found["cudnn"] = CudnnAttention::version();
  int driver = 0;
  if (cudaDriverGetVersion(&driver) == cudaSuccess && driver != 0) found["driver"] = cuda_version(driver);
  return found;
}

}  // namespace octavo::cuda
