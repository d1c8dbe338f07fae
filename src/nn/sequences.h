#pragma once

#include "nn/query_key_transform.h"

namespace octavo {

/// Where the rows of an engine's step find and leave their recurrent states. The pointers are on the device.
struct RecurrentRows {
  int64_t singles = 0;                      ///< the leading rows, which decode
  const StateMove* single_moves = nullptr;  ///< one for each
  Documents runs;                           ///< of the other rows, which read prompts; counted from the first of those
  const StateMove* run_moves = nullptr;
};

/// Which tokens see which: those of a document, or with a cache those of the sequence that a row continues.
struct Sequences {
  Positions positions;
  Documents documents;
  PagedCache cache;
  PagedRows paged;
  Mask dropout;        ///< of the layer
  Tensor state_slots;  ///< a recurrent layer's cache; see RecurrentCache
  RecurrentRows recurrent;
};

}  // namespace octavo
