#include "backend/cuda/backend.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "backend/cuda/execute.h"
#include "backend/cuda/handles.h"
#include "backend/cuda/hopper/persistent/decoding_step.h"
#include "backend/cuda/small_copy.h"
#include "backend/cuda/vendor/cublas_lt.h"
#include "backend/cuda/vendor/cudnn_attention.h"
#include "backend/cuda/vendor/nccl_channel.h"
#include "core/error.h"
#include "core/log.h"

namespace octavo::cuda {
namespace {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(cudaStream_t stream) : event_(record_event(stream)) {}

  void wait() const override { check(cudaEventSynchronize(event_.get()), "finish its work"); }
  double seconds_since(const Event& earlier) const override {
    return seconds_between(static_cast<const CudaEvent&>(earlier).event_, event_);
  }

 private:
  OwnedEvent event_;
};

using OwnedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;

OwnedStream create_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return OwnedStream(stream);
}

int64_t free_device_memory() {
  size_t available = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&available, &total), "report its memory");
  return static_cast<int64_t>(available);
}

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

#ifdef OCTAVO_HAS_HOPPER_KERNELS
constexpr bool kHasHopperKernels = true;
#else
constexpr bool kHasHopperKernels = false;
#endif

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "name its GPU");
  return device;
}

GpuTraits gpu_of(const DeviceInfo& info, bool deterministic) {
  GpuTraits gpu{.hopper = kHasHopperKernels && info.compute_capability == 90,
                .deterministic = deterministic,
                .row_scales = info.why_no_blocks.empty(),
                .plain_attention = is_set("OCTAVO_PLAIN_ATTENTION")};
  check(cudaDeviceGetAttribute(&gpu.multiprocessors, cudaDevAttrMultiProcessorCount, current_device()),
        "describe a GPU");
  return gpu;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(DeviceInfo info, bool deterministic)
      : info_(std::move(info)),
        gpu_(gpu_of(info_, deterministic)),
        cudnn_(stream_, {.enabled = !gpu_.plain_attention,
                         .deterministic = deterministic,
                         .compute_capability = info_.compute_capability}) {}

  const DeviceInfo& info() const override { return info_; }
  int64_t free_memory() const override { return free_device_memory(); }
  int64_t used_memory() const override { return free_at_start_ - free_device_memory(); }

  Buffer allocate(int64_t bytes) override {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes + 1), "allocate memory");
    Buffer buffer(memory, [](void* owned) { cudaFree(owned); });
    check(cudaMemsetAsync(memory, 0, bytes, stream_), "zero new memory");
    return buffer;
  }

  Buffer allocate_staging(int64_t bytes) override {
    // Most of the time goes to the first touch of each page, and cudaMallocHost would hold up every launch meanwhile.
    constexpr int64_t kHugePage = int64_t{2} << 20;
    const int64_t size = round_up(bytes + 1, kHugePage);
    Buffer memory(std::aligned_alloc(kHugePage, size), std::free);
    if (!memory) fail("cannot allocate {} of host memory; close other programs", format_bytes(size));
    madvise(memory.get(), size, MADV_HUGEPAGE);
    std::memset(memory.get(), 0, size);
    check(cudaSetDevice(device_), "open its GPU");  // a new thread would start on the first
    check(cudaHostRegister(memory.get(), size, cudaHostRegisterPortable), "pin host memory");
    return {memory.release(), [](void* owned) {
              cudaHostUnregister(owned);
              std::free(owned);
            }};
  }

  void copy(const Tensor& from, const Tensor& to) override {
    const bool contiguous = from.rows == 1 || (from.stride == from.cols && to.stride == to.cols);
    if (contiguous && try_small_copy(from.data, to.data, from.rows * from.row_bytes(), stream_)) return;
    check(contiguous ? cudaMemcpyAsync(to.data, from.data, from.rows * from.row_bytes(), cudaMemcpyDefault, stream_)
                     : cudaMemcpy2DAsync(to.data, to.stride_bytes(), from.data, from.stride_bytes(), from.row_bytes(),
                                         from.rows, cudaMemcpyDefault, stream_),
          "copy a tensor");
  }

  std::unique_ptr<Event> mark() override { return std::make_unique<CudaEvent>(stream_); }

  void synchronize() override { check(cudaStreamSynchronize(stream_), "finish its work"); }

  void rehearse(const Work& work) override {
    const auto stop_timing = [](CublasLt* cublas) { cublas->set_timing(false); };
    const std::unique_ptr<CublasLt, decltype(stop_timing)> timing(&cublas_, stop_timing);
    cublas_.set_timing(!gpu_.deterministic);
    work();
  }

  Work record(const Work& work) override {
    if (is_set("OCTAVO_NO_GRAPHS")) return work;
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, capture(work).get(), 0), "build a graph");
    return [this, graph = std::shared_ptr<CUgraphExec_st>(executable, cudaGraphExecDestroy)] {
      check(cudaGraphLaunch(graph.get(), stream_), "replay a graph");
    };
  }

  void run_decoding_step(int64_t rows, Arena& scratch, const Work& step) override {
    if (!gpu_.hopper || is_watched()) return step();
    const Arena::Scope scope(scratch);
    persistent::DecodingStep collected(rows, {stream_, scratch, cublas_, cudnn_, gpu_});
    if (scratch.dry()) return step();
    {
      const auto stop_collecting = [](CudaBackend* backend) { backend->collected_ = nullptr; };
      const std::unique_ptr<CudaBackend, decltype(stop_collecting)> collecting(this, stop_collecting);
      collected_ = &collected;
      step();
    }
    if (!collected.launch()) step();
  }

  void queue_on(void* stream) override {
    check(cudaSetDevice(device_), "open its GPU");
    stream_ = static_cast<cudaStream_t>(stream);
    cudnn_.set_stream(stream_);
  }

  std::unique_ptr<Channel> connect(const Peers& peers) override { return open_nccl_channel(peers, stream_); }

 private:
  void execute(const Op& op, Arena& scratch) override {
    if (collected_ != nullptr) return collected_->add(op);
    const Queue queue{stream_, scratch, cublas_, cudnn_, gpu_};
    std::visit([&](const auto& alternative) { cuda::execute(alternative, queue); }, op);
  }

  bool execute_as_one(const FusedOp& op, Arena& scratch) override {
    if (collected_ != nullptr) {
      collected_->add(op);
      return true;
    }
    const Queue queue{stream_, scratch, cublas_, cudnn_, gpu_};
    const auto try_to_run = [&](const auto& both) {
      const bool has_one_scale = is_fp8(both.gemm.a.values.dtype) && both.gemm.a.blocks == Blocks::none;
      return (!both.gemm.low_rank || has_one_scale) && cuda::execute_as_one(both, queue);  // serving's kernels add none
    };
    return std::visit(try_to_run, op);
  }

  /// On our own stream, since another library's may be the default one, which cannot be captured.
  OwnedGraph capture(const Work& work) {
    queue_on(own_stream_.get());
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), "start recording a graph");
    cudaGraph_t graph = nullptr;
    try {
      work();
    } catch (...) {
      if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    check(cudaStreamEndCapture(stream_, &graph), "record a graph");
    return OwnedGraph(graph);
  }

  DeviceInfo info_;
  int device_ = current_device();
  GpuTraits gpu_;
  int64_t free_at_start_ = free_device_memory();
  OwnedStream own_stream_ = create_stream();
  cudaStream_t stream_ = own_stream_.get();
  CublasLt cublas_;
  CudnnAttention cudnn_;
  persistent::DecodingStep* collected_ = nullptr;  ///< takes the ops in place of the stream
};

}  // namespace

std::unique_ptr<Backend> open_backend(bool deterministic, int64_t index) {
  const Survey found = survey(1, index);
  if (found.gpus.empty()) reject("cannot use a GPU: {}. Pass --device cpu to run without one", found.why_none);
  const Gpu& gpu = found.gpus.front();
  if (!gpu.why_unusable.empty()) reject("cannot use {}: {}", gpu.info.name, gpu.why_unusable);
  return std::make_unique<CudaBackend>(gpu.info, deterministic);
}

}  // namespace octavo::cuda
