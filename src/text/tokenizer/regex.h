#pragma once

#include <memory>
#include <optional>
#include <string_view>

struct pcre2_real_code_8;

namespace octavo {

/// A PCRE2 pattern over UTF-8, compiled to machine code where that is possible. Threads may share it.
class Regex {
 public:
  explicit Regex(std::string_view pattern);

  /// The first match that is not empty, as a part of `text`, which must be valid UTF-8.
  std::optional<std::string_view> find(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace octavo
