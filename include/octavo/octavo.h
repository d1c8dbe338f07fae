#pragma once

// All of Octavo's C++ API. docs/cpp.md is its manual.

#include "octavo/base.h"
#include "octavo/model.h"
#include "octavo/train.h"
