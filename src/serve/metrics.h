#pragma once

#include <array>
#include <chrono>
#include <map>
#include <string>

#include "infer/schedule/engine_load.h"

namespace octavo::serve {

class Histogram {
 public:
  void add(std::chrono::duration<double> time);
  std::string text(std::string_view name, std::string_view help) const;

 private:
  /// In seconds.
  static constexpr std::array kBounds{0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1,
                                      0.25,  0.5,    1.0,   2.5,    5.0,  10.0,  30.0, 60.0, 300.0};

  std::array<int64_t, kBounds.size() + 1> counts_{};
  double sum_ = 0;
};

/// Of the event loop's thread.
struct Metrics {
  std::map<std::pair<std::string_view, int>, int64_t> requests;  ///< by a route's constant name, and status
  std::map<std::string, int64_t> translated_characters;          ///< by the key's name
  int64_t translation_retries = 0;
  int64_t translation_failures = 0;
  Histogram first_token;
  Histogram between_tokens;

  /// In Prometheus's text format.
  std::string text(const EngineLoad& load) const;
};

}  // namespace octavo::serve
