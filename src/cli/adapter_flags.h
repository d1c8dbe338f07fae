#pragma once

#include "options/flags.h"
#include "serve/access.h"
#include "serve/model_catalog.h"

namespace octavo::cli {

/// The flags of `serve` for many adapters on one base.
class AdapterFlags {
 public:
  explicit AdapterFlags(Flags& flags);

  /// Those to load at the start, by name. It may download them.
  std::vector<std::pair<std::string, std::filesystem::path>> locate() const;
  AdapterLimits limits() const;
  /// Refuses the name of a client that has no key.
  serve::AdapterSettings settings(std::span<const serve::ApiKey> keys) const;

 private:
  std::vector<std::string> adapters_;
  std::vector<std::string> defaults_;
  std::filesystem::path folder_;
  std::vector<std::string> admins_;
  std::optional<int64_t> slots_;
  std::optional<int64_t> rank_;
};

}  // namespace octavo::cli
