#pragma once

// The delta-net's kernels divide each document into chunks, of which only the last may be short.

#include "backend/cuda/access.cuh"
#include "backend/cuda/launch.cuh"

namespace octavo::cuda {

constexpr int kChunkRows = 64;

struct DocumentChunk {
  int64_t document;
  int64_t begin;  ///< of the document
  int64_t end;
  int64_t first;  ///< of the chunk

  /// Not positive where no chunk has the number that was asked for.
  __device__ int rows() const { return static_cast<int>(min(end - first, int64_t{kChunkRows})); }
  __device__ bool is_first() const { return first == begin; }
  __device__ bool is_last() const { return first + kChunkRows >= end; }
};

/// A document's chunks are numbered from its start / kChunkRows + its index. That leaves gaps, but needs no table.
inline int64_t chunk_numbers(const Documents& documents, int64_t rows) { return rows / kChunkRows + documents.count; }

__device__ inline DocumentChunk first_chunk(const Documents& documents, int64_t rows, int64_t document) {
  const int64_t begin = start_of(documents, document, rows);
  return {document, begin, start_of(documents, document + 1, rows), begin};
}

__device__ inline DocumentChunk find_chunk(const Documents& documents, int64_t rows, int64_t number) {
  const auto first_number = [&](int64_t document) {
    return start_of(documents, document, rows) / kChunkRows + document;
  };
  int64_t low = 0;
  for (int64_t high = documents.count; high - low > 1;) {
    const int64_t middle = (low + high) / 2;
    (first_number(middle) <= number ? low : high) = middle;
  }
  DocumentChunk chunk = first_chunk(documents, rows, low);
  chunk.first += (number - first_number(low)) * kChunkRows;
  return chunk;
}

/// Whether the document after this one takes its state.
__device__ inline bool goes_on_after(const RecurrentCache& cache, int64_t document, int64_t count) {
  return document + 1 < count && cache.move(document + 1).from == StateMove::kGoesOn;
}

/// Zeroes the rows past the last document.
void zero_after(const Documents& documents, const Tensor& out, const Queue& queue);

}  // namespace octavo::cuda
