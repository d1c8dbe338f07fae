#pragma once

#include "data/formats/fields.h"

namespace octavo {

/// Of the shape `ids`, as transformers takes it: `labels` repeats each id that is trained, and has -100 for the others.
IdsRow read_ids(const RowFields& fields);

}  // namespace octavo
