#pragma once

#include <cstdint>
#include <initializer_list>

namespace octavo {

struct EngineLoad {
  int64_t waiting = 0;  ///< requests
  int64_t running = 0;
  int64_t used_pages = 0;  ///< those that only wait for a later request with the same prefix count as free
  int64_t pages = 0;

  // Totals since the start.
  int64_t steps = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;  ///< of those
  int64_t output_tokens = 0;
  int64_t preemptions = 0;
  int64_t proposed_tokens = 0;  ///< as draft tokens
  int64_t accepted_tokens = 0;  ///< of those

  EngineLoad& operator+=(const EngineLoad& other) {
    using Load = EngineLoad;
    for (const auto figure : {&Load::waiting, &Load::running, &Load::used_pages, &Load::pages, &Load::steps,
                              &Load::prompt_tokens, &Load::cached_tokens, &Load::output_tokens, &Load::preemptions,
                              &Load::proposed_tokens, &Load::accepted_tokens})
      this->*figure += other.*figure;
    return *this;
  }
};

}  // namespace octavo
