#pragma once

// How a producer's threads share a tile: each takes one pack of four rows at a time.

#include "backend/cuda/codes.cuh"
#include "backend/cuda/grid.cuh"
#include "backend/cuda/producers/targets.h"

namespace octavo::cuda {

constexpr int kPacksAcross = kTile / kPack;
constexpr int kQuad = 4;  ///< rows that a thread takes at once: one word of the transposed layout
constexpr int kQuadsDown = kTile / kQuad;
constexpr int kQuadsInPass = kThreads / kPacksAcross;

}  // namespace octavo::cuda
