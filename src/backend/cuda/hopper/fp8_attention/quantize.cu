// The passes that write attention's 8-bit operands.
//
// Trained queries and keys have a few huge channels, which would leave INT8 no bits for the rest. Three changes that
// keep the softmax as it is remove them: the keys' mean is subtracted, each channel's size is shared evenly between the
// queries and the keys, and both are mixed by a Hadamard matrix.

#include "backend/cuda/codes.cuh"
#include "backend/cuda/hopper/fp8_attention/operands.cuh"

namespace octavo::cuda::attention {
namespace {

constexpr int kSampledRows = 256;
constexpr int kPacks = 4;  ///< of a row, in each thread
constexpr int kMixed = kPacks * kPack;
constexpr float kTiny = 1e-30F;

/// A block takes a key head.
template <int kSize>
__global__ void __launch_bounds__(kThreads, 1)
    sample_heads(const __grid_constant__ CausalAttention op, float score_factor, HeadScales* all_scales) {
  constexpr int kLanes = kSize / kPack;
  constexpr int kRowsAtOnce = kThreads / kLanes;
  enum Moment : uint8_t { query_squares, keys, key_squares, value_squares, moments };
  __shared__ Pack parts[moments][kRowsAtOnce][kLanes];
  const int group = static_cast<int>(op.heads.queries) / static_cast<int>(op.heads.keys);
  const int col = threadIdx.x % kLanes * kPack;
  Pack sums[moments] = {};
#pragma unroll
  for (int pass = 0; pass < kSampledRows / kRowsAtOnce; ++pass) {
    const uint32_t sample = pass * kRowsAtOnce + threadIdx.x / kLanes;
    // Steps of the golden ratio fall on no one position of the documents.
    const uint32_t row = __umulhi((sample + 1) * 0x9e3779b9U, static_cast<uint32_t>(op.q.rows));
    const Pack q = Fast::unpack(Fast::load(op.q, row, (blockIdx.x * group + sample % group) * kSize + col));
    const Pack k = Fast::unpack(Fast::load(op.k, row, blockIdx.x * kSize + col));
    const Pack v = Fast::unpack(Fast::load(op.v, row, blockIdx.x * kSize + col));
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      sums[query_squares][i] += q[i] * q[i];
      sums[keys][i] += k[i];
      sums[key_squares][i] += k[i] * k[i];
      sums[value_squares][i] += v[i] * v[i];
    }
  }
#pragma unroll
  for (int moment = 0; moment < moments; ++moment)
    parts[moment][threadIdx.x / kLanes][threadIdx.x % kLanes] = sums[moment];
  __syncthreads();

  const int channel = threadIdx.x % kSize;
  const auto mean = [&](Moment moment) {
    float sum = 0;
    for (const auto& part : parts[moment]) sum += part[channel / kPack][channel % kPack];
    return sum / kSampledRows;
  };
  const auto largest = [](float square) {
    return block_reduce(square, [](float a, float b) { return fmaxf(a, b); }) + kTiny;
  };
  const float key_mean = mean(keys);
  const float q = mean(query_squares);
  const float k = fmaxf(mean(key_squares) - key_mean * key_mean, 0);
  const float top_q = largest(q);
  const float top_k = largest(k);
  const float top_v = largest(mean(value_squares));
  // A channel that is quiet in the sample may not be so everywhere.
  const float balance = sqrtf(sqrtf(k + top_k * 0x1p-16F) * rsqrtf(q + top_q * 0x1p-16F));
  HeadScales& scales = all_scales[blockIdx.x];
  if (threadIdx.x >= kSize) return;
  scales.key_means[channel] = key_mean;
  scales.query_factors[channel] = score_factor * balance;
  scales.key_factors[channel] = score_factor / balance;
  if (channel > 0) return;
  scales.q = kUsualCode * rsqrtf(top_q);
  scales.k = kUsualCode * rsqrtf(top_k);
  scales.v = kUsualCode * rsqrtf(top_v);
  scales.largest_grad = kTiny;
}

/// A thread's 32 values of a token.
struct Values {
  Pack packs[kPacks];

  __device__ float& operator[](int i) { return packs[i / kPack][i % kPack]; }

  __device__ float amax() {
    float amax = 0;
#pragma unroll
    for (int i = 0; i < kMixed; ++i) amax = fmaxf(amax, fabsf((*this)[i]));
    return amax;
  }
};

struct RawValues {
  Fast::Raw packs[kPacks];

  __device__ Values unpack() const {
    return {{Fast::unpack(packs[0]), Fast::unpack(packs[1]), Fast::unpack(packs[2]), Fast::unpack(packs[3])}};
  }
};

struct ValueCodes {
  uint2 packs[kPacks];

  __device__ static ValueCodes of(const Values& values, float multiplier) {
    ValueCodes codes;
#pragma unroll
    for (int n = 0; n < kPacks; ++n) codes.packs[n] = encode<__NV_E4M3>(values.packs[n], multiplier);
    return codes;
  }
};

/// One head's 64 tokens, as a block of `2 * kSize` threads holds them. The key heads follow the query heads.
template <int kSize>
class HeadTile {
 public:
  static constexpr int kParts = kSize / kMixed;  ///< threads for each token

  __device__ HeadTile(const CausalAttention& op, const DocumentTiles& tiles)
      : queries_(static_cast<int>(op.heads.queries)),
        keys_(static_cast<int>(op.heads.keys)),
        tile(blockIdx.x / (queries_ + keys_)),
        is_query(blockIdx.x % (queries_ + keys_) < queries_),
        head(blockIdx.x % (queries_ + keys_) - (is_query ? 0 : queries_)),
        document(tiles.document_of(tile)),
        row(document.top_of(tile) + token()) {}

  __device__ static int token() { return threadIdx.x / kParts; }
  __device__ static int part() { return threadIdx.x % kParts; }
  __device__ bool is_live() const { return row < document.end; }
  __device__ int key_head() const { return is_query ? head / (queries_ / keys_) : head; }
  /// Among operands that hold so many tiles each.
  __device__ int index(int tiles_each) const { return tile / tiles_each * (is_query ? queries_ : keys_) + head; }

  /// Tokens past the document repeat its last.
  __device__ RawValues load(const Tensor& tensor) const {
    RawValues raw;
#pragma unroll
    for (int n = 0; n < kPacks; ++n)
      raw.packs[n] = Fast::load(tensor, min(row, document.end - 1), head * kSize + col(n));
    return raw;
  }

  __device__ void zero(const Tensor& tensor) const {
#pragma unroll
    for (int n = 0; n < kPacks; ++n) {
      if (is_live()) *reinterpret_cast<Fast::Raw*>(address<uint16_t>(tensor, row, head * kSize + col(n))) = {};
    }
  }

  __device__ static Values centred(Values keys, const HeadScales& scales) {
#pragma unroll
    for (int n = 0; n < kPacks; ++n) {
      const Pack means = load_floats(scales.key_means + col(n));
#pragma unroll
      for (int i = 0; i < kPack; ++i) keys.packs[n][i] -= means[i];
    }
    return keys;
  }

  /// Over the threads of a token.
  template <class Combine>
  __device__ static float token_reduce(float value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < kParts; distance *= 2)
      value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    return value;
  }

  /// Once in a block. The result is not finite if any value is not.
  __device__ static float tile_max(float magnitude) {
    __shared__ uint32_t by_warp[2 * kSize / kWarp];
    uint32_t bits = __reduce_max_sync(kAllLanes, __float_as_uint(magnitude));
    if (lane() == 0) by_warp[threadIdx.x / kWarp] = bits;
    __syncthreads();
#pragma unroll
    for (const uint32_t other : by_warp) bits = max(bits, other);
    return __uint_as_float(bits);
  }

  /// Both operands of a product over channels have them in this order.
  __device__ static void write(const ValueCodes& codes, Tokens<kSize>& to) {
    const auto& [a, b, c, d] = codes.packs;
    to.unit(token(), part()) = uint4{a.x, a.y, b.x, b.y};
    to.unit(token(), kParts + part()) = uint4{c.x, c.y, d.x, d.y};
  }

  __device__ static void write_int8(Values values, const float* factors, Tokens<kSize>& to, float& scale_to) {
#pragma unroll
    for (int n = 0; n < kPacks; ++n) {
      const Pack own = load_floats(factors + col(n));
#pragma unroll
      for (int i = 0; i < kPack; ++i) values.packs[n][i] = __fmul_rn(values.packs[n][i], own[i]);
    }
#pragma unroll
    for (int distance = 1; distance < kMixed; distance *= 2) {
#pragma unroll
      for (int i = 0; i < kMixed; ++i) {
        if ((i & distance) != 0) continue;
        const float low = values[i];
        values[i] = low + values[i + distance];
        values[i + distance] = low - values[i + distance];
      }
    }
    // After the mixing, one NaN makes all of a thread's values NaN.
    const float step = tile_max(isnan(values[0]) ? INFINITY : values.amax()) / INT8_MAX;
    const float scale = fmaxf(step, kLeastScale);
    if (threadIdx.x == 0) scale_to = isinf(scale) ? NAN : scale;
    const float multiplier = 1 / scale;
    // Adding 1.5 × 2²³ leaves the rounded integer in the low bits.
    const auto code = [&](int i) { return __float_as_uint(fmaf(values[i], multiplier, 0x1.8p23F)); };
    const auto four = [&](int i) {
      return __byte_perm(__byte_perm(code(i), code(i + 1), 0x40), __byte_perm(code(i + 2), code(i + 3), 0x40), 0x5410);
    };
    write({{{four(0), four(4)}, {four(8), four(12)}, {four(16), four(20)}, {four(24), four(28)}}}, to);
  }

 private:
  __device__ static int col(int pack) { return (pack * kParts + part()) * kPack; }

  int queries_;
  int keys_;

 public:
  int tile;
  bool is_query;
  int head;
  TiledDocument document;
  int row;

  /// Codes on their way to a transposed tile. The padding spreads both writes and reads over the banks.
  class Turn {
   public:
    /// `place` is the token's in the transposed rows.
    __device__ void put(const ValueCodes& codes, int place) {
#pragma unroll
      for (int n = 0; n < kPacks; ++n) *reinterpret_cast<uint2*>(&word(place, col(n) / 4)) = codes.packs[n];
    }

    /// After a barrier, by `kSize` threads. Each turns four channels of 16 tokens.
    template <int kRows>
    __device__ void write(Transposed<kRows>& to) {
      const int unit = threadIdx.x % 4;
      const int four = threadIdx.x % kSize / 4;
      uint4 turned[4];
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const int first = 16 * unit + 4 * n;
        turned[n] =
            transpose_bytes(word(first, four), word(first + 1, four), word(first + 2, four), word(first + 3, four));
      }
      const auto& [a, b, c, d] = turned;
      to.unit(4 * four, unit) = uint4{a.x, b.x, c.x, d.x};
      to.unit(4 * four + 1, unit) = uint4{a.y, b.y, c.y, d.y};
      to.unit(4 * four + 2, unit) = uint4{a.z, b.z, c.z, d.z};
      to.unit(4 * four + 3, unit) = uint4{a.w, b.w, c.w, d.w};
    }

   private:
    static constexpr int kPitch = kSize / 4 + 8;

    __device__ uint32_t& word(int place, int index) { return words_[place * kPitch + place / 16 * 8 + index]; }

    alignas(uint2) uint32_t words_[kQueries * kPitch + 32];
  };
};

template <int kSize>
__global__ void __launch_bounds__(2 * kSize)
    quantize_forward(const __grid_constant__ CausalAttention op, const __grid_constant__ DocumentTiles tiles,
                     const ForwardOperands<kSize> to) {
  __shared__ typename HeadTile<kSize>::Turn turn;
  const HeadTile<kSize> own(op, tiles);
  const HeadScales& scales = to.scales[own.key_head()];
  const int half = own.tile % 2;
  if (own.is_query) {
    ForwardQueries<kSize>& queries = to.queries[own.index(2)];
    return own.write_int8(own.load(op.q).unpack(), scales.query_factors, queries.q[half], queries.scales[half]);
  }
  ForwardKeys<kSize>& keys = to.keys[own.index(2)];
  const RawValues k = own.load(op.k);
  turn.put(ValueCodes::of(own.load(op.v).unpack(), scales.v), place_for_lanes(own.token()));
  own.write_int8(own.centred(k.unpack(), scales), scales.key_factors, keys.k[half], keys.scales[half]);
  if (threadIdx.x < kSize) {
    turn.write(keys.v[half]);
  } else if (const int unit = threadIdx.x - kSize; unit < 4 * kRowsOfOnes) {
    constexpr uint32_t kOnes = 0x38383838;
    keys.v[half].unit(kSize + unit / 4, unit % 4) = uint4{kOnes, kOnes, kOnes, kOnes};
  }
}

/// The pull comes from the rounded gradient, as the products that it is subtracted from do. Where one key takes nearly
/// all the weight, the two then cancel as they should.
template <int kSize>
__device__ void quantize_queries(const CausalAttentionBackward& op, const DocumentTiles& tiles,
                                 const HeadTile<kSize>& own, HeadScales& scales, BackwardQueries<kSize>& to,
                                 typename HeadTile<kSize>::Turn (&turns)[2]) {
  const RawValues raw_grad = own.load(op.grad);
  const RawValues raw_out = own.load(op.forward.out);
  const RawValues raw_q = own.load(op.forward.q);
  const int heads = static_cast<int>(op.forward.heads.queries);
  const float log_sum = element<float>(
      op.forward.log_sums, tiles.log_sum_place(own.document, min(own.row, own.document.end - 1), own.head, heads));
  own.zero(op.q_grad);
  const int place = place_for_lanes(own.token());

  Values grad = raw_grad.unpack();
  const float amax = own.token_reduce(grad.amax(), [](float a, float b) { return fmaxf(a, b); });
  const bool counts = own.is_live() && amax > kTiny;
  const ValueCodes codes = ValueCodes::of(grad, counts ? kUsualCode / amax : 0);
  own.write(codes, to.grad);
  turns[0].put(codes, place);
  float pull = 0;
#pragma unroll
  for (int n = 0; n < kPacks; ++n) {
    const Pack rounded = decode(codes.packs[n], 1);
    const Pack out = Fast::unpack(raw_out.packs[n]);
#pragma unroll
    for (int i = 0; i < kPack; ++i) pull += rounded[i] * out[i];
  }
  pull = own.token_reduce(pull, [](float a, float b) { return a + b; });
  if (own.part() == 0) {
    to.log_sums[place] = counts ? log_sum * kLog2E - log2f(amax) : INFINITY;
    to.pulls[place] = __float2half_rn(pull * scales.v * kSlopeShrink);
  }
  // Few warps find a new largest, and the others need no atomic.
  auto* largest = reinterpret_cast<uint32_t*>(&scales.largest_grad);
  const uint32_t bits = __reduce_max_sync(kAllLanes, __float_as_uint(amax));
  if (lane() == 0 && bits > __ldcg(largest)) atomicMax(largest, bits);

  const Values q = raw_q.unpack();
  turns[1].put(ValueCodes::of(q, scales.q), place);
  own.write_int8(q, scales.query_factors, to.q, to.scale);
  const bool takes_grad = threadIdx.x < kSize;
  turns[takes_grad ? 0 : 1].write(takes_grad ? to.grad_transposed : to.q_transposed);
}

template <int kSize>
__global__ void __launch_bounds__(2 * kSize, 384 / kSize)
    quantize_backward(const __grid_constant__ CausalAttentionBackward op, const __grid_constant__ DocumentTiles tiles,
                      const BackwardOperands<kSize> to) {
  __shared__ typename HeadTile<kSize>::Turn turns[2];
  const HeadTile<kSize> own(op.forward, tiles);
  HeadScales& scales = to.scales[own.key_head()];
  if (own.is_query) return quantize_queries(op, tiles, own, scales, to.queries[own.index(1)], turns);
  BackwardKeys<kSize>& keys = to.keys[own.index(2)];
  const int half = own.tile % 2;
  const RawValues raw_k = own.load(op.forward.k);
  own.write(ValueCodes::of(own.load(op.forward.v).unpack(), scales.v), keys.v[half]);
  const Values k = own.centred(raw_k.unpack(), scales);
  // The backward kernel writes the slopes of a lane's two keys side by side.
  const int token = own.token();
  turns[0].put(ValueCodes::of(k, scales.k), token / 16 * 16 + token % 8 * 2 + token / 8 % 2);
  own.write_int8(k, scales.key_factors, keys.k[half], keys.scales[half]);
  if (threadIdx.x < kSize) turns[0].write(keys.k_transposed[half]);
}

/// `Queries` holds so many tiles.
template <int kSize, int kQueryTiles, class Op, class Queries, class Keys>
Operands<Queries, Keys> run(void (*kernel)(Op, DocumentTiles, Operands<Queries, Keys>), const Op& op,
                            const CausalAttention& forward, const DocumentTiles& tiles, const Queue& queue) {
  const Heads& heads = forward.heads;
  const int64_t count = tiles.query_tiles();
  const Operands<Queries, Keys> operands{
      static_cast<HeadScales*>(queue.scratch.bytes(heads.keys * sizeof(HeadScales))),
      static_cast<Queries*>(queue.scratch.bytes(count / kQueryTiles * heads.queries * sizeof(Queries))),
      static_cast<Keys*>(queue.scratch.bytes(count / 2 * heads.keys * sizeof(Keys)))};
  launch(queue, sample_heads<kSize>, static_cast<unsigned>(heads.keys), forward,
         std::sqrt(heads.softmax_scale() * kLog2E / kMixed), operands.scales);
  launch_as(queue, {.blocks = static_cast<unsigned>(count * (heads.queries + heads.keys)), .threads = 2 * kSize},
            kernel, op, tiles, operands);
  return operands;
}

}  // namespace

template <int kSize>
ForwardOperands<kSize> quantize(const CausalAttention& op, const DocumentTiles& tiles, const Queue& queue) {
  return run<kSize, 2>(quantize_forward<kSize>, op, op, tiles, queue);
}

template <int kSize>
BackwardOperands<kSize> quantize(const CausalAttentionBackward& op, const DocumentTiles& tiles, const Queue& queue) {
  return run<kSize, 1>(quantize_backward<kSize>, op, op.forward, tiles, queue);
}

template ForwardOperands<64> quantize<64>(const CausalAttention&, const DocumentTiles&, const Queue&);
template ForwardOperands<128> quantize<128>(const CausalAttention&, const DocumentTiles&, const Queue&);
template BackwardOperands<64> quantize<64>(const CausalAttentionBackward&, const DocumentTiles&, const Queue&);
template BackwardOperands<128> quantize<128>(const CausalAttentionBackward&, const DocumentTiles&, const Queue&);

}  // namespace octavo::cuda::attention
