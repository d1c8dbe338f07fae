#pragma once

// How a phase hands its output to the next. A barrier and then a load would take three trips to L2. So the values are
// their own signal: a mailbox starts with all bits set, which is a NaN that no arithmetic gives, and its readers load
// until none of that is left.
//
// Phase p posts to mailbox p % 5, and phase p + 1 polls it. The gate of p + 3 shows that all have read it, so it is
// emptied then, and the gate of p + 5 shows that it is empty.

#include "backend/cuda/hopper/persistent/phase_gate.cuh"

namespace octavo::cuda::persistent {

constexpr uint32_t kEmpty = 0xffffffffU;

/// These take shared memory too.
__device__ inline void post(void* to, uint16_t value) {
  asm volatile("st.relaxed.gpu.u16 [%0], %1;" ::"l"(to), "h"(value) : "memory");
}
__device__ inline void post(void* to, uint32_t value) {
  asm volatile("st.relaxed.gpu.u32 [%0], %1;" ::"l"(to), "r"(value) : "memory");
}
__device__ inline void post(void* to, const uint2& value) {
  asm volatile("st.relaxed.gpu.v2.u32 [%0], {%1, %2};" ::"l"(to), "r"(value.x), "r"(value.y) : "memory");
}
__device__ inline void post(void* to, const uint4& value) {
  asm volatile("st.relaxed.gpu.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(value.x), "r"(value.y), "r"(value.z),
               "r"(value.w)
               : "memory");
}

/// By one of so many threads.
__device__ inline void make_empty(uint8_t* place, int bytes, int thread, int threads) {
  for (int byte = thread * 16; byte < bytes; byte += threads * 16)
    post(place + byte, uint4{kEmpty, kEmpty, kEmpty, kEmpty});
}

__device__ inline void load_if(bool wanted, uint32_t& value, const void* from) {
  asm volatile("{ .reg .pred in; setp.ne.b32 in, %2, 0; @in ld.relaxed.gpu.global.u32 %0, [%1]; }"
               : "+r"(value)
               : "l"(from), "r"(int{wanted})
               : "memory");
}

/// A BF16, into the low half of a word.
__device__ inline void load_half_if(bool wanted, uint32_t& value, const uint16_t* from) {
  asm volatile("{ .reg .pred in; setp.ne.b32 in, %2, 0; @in ld.relaxed.gpu.global.u16 %0, [%1]; }"
               : "+r"(value)
               : "l"(from), "r"(int{wanted})
               : "memory");
}

__device__ inline void load_if(bool wanted, uint4& value, const void* from) {
  asm volatile("{ .reg .pred in; setp.ne.b32 in, %5, 0; @in ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)
               : "l"(from), "r"(int{wanted})
               : "memory");
}

/// For values that are posted as single BF16s.
struct Halves {
  __device__ static bool lacks_some(uint32_t pair) { return pair >= 0xffff0000U || pair << 16 == 0xffff0000U; }
  __device__ static bool lacks_some(const uint4& pack) {
    return lacks_some(__vmaxu2(__vmaxu2(pack.x, pack.y), __vmaxu2(pack.z, pack.w)));
  }
};

/// For values that are posted as whole words.
struct Words {
  __device__ static bool lacks_some(const uint4& pack) {
    return max(max(pack.x, pack.y), max(pack.z, pack.w)) == kEmpty;
  }
};

/// Starts loading `values[n]` from `at(n)` where `wanted(n)`. The others become zero.
template <class Value, int kCount, class Wanted, class At>
__device__ void request(Value (&values)[kCount], Wanted wanted, At at) {
#pragma unroll
  for (int n = 0; n < kCount; ++n) load_if(wanted(n), values[n] = {}, at(n));
}

/// After `request`: loads again until all have come.
template <class Unit, class Value, int kCount, class At>
__device__ void poll(Value (&values)[kCount], At at) {
  bool lacks[kCount];
  const auto lacks_any = [&] {
    bool any = false;
#pragma unroll
    for (int n = 0; n < kCount; ++n) any |= lacks[n] = Unit::lacks_some(values[n]);
    return any;
  };
  if (__builtin_expect(!lacks_any(), 1)) return;
  do {
#pragma unroll
    for (int n = 0; n < kCount; ++n) load_if(lacks[n], values[n], at(n));
  } while (lacks_any());
}

/// All workers poll for words, a multiple of four, and put them in shared memory.
template <int kAtOnce>
__device__ void receive_words(void* to, const uint8_t* from, int bytes) {
  constexpr int kApart = kWorkers * sizeof(uint4);
#pragma unroll 1
  for (int first = threadIdx.x * sizeof(uint4); first < bytes; first += kAtOnce * kApart) {
    uint4 packs[kAtOnce];
    const auto wanted = [&](int n) { return first + n * kApart < bytes; };
    const auto at = [&](int n) { return from + first + n * kApart; };
    request(packs, wanted, at);
    poll<Words>(packs, at);
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) {
      if (wanted(n)) *reinterpret_cast<uint4*>(static_cast<uint8_t*>(to) + first + n * kApart) = packs[n];
    }
  }
}

}  // namespace octavo::cuda::persistent
