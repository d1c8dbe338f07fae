#pragma once

#include <nlohmann/json_fwd.hpp>

#include "data/batches/dataset.h"
#include "model/memory.h"

namespace octavo::cli {

/// What --dry-run shows.
struct DryRun {
  const Tokenizer& tokenizer;
  const Dataset& data;
  const Dataset* valid;  ///< null for none
  BatchShape shape;
  const Memory& memory;

  std::string to_text() const;
  nlohmann::ordered_json to_json() const;
};

}  // namespace octavo::cli
