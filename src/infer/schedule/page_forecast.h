#pragma once

#include <memory>

#include "infer/schedule/job.h"

namespace octavo {

/// The frames that jobs will hold as they grow and end. Starting only what fits in it makes pre-emption rare.
class PageForecast {
 public:
  PageForecast(const PagePool& pool, std::span<const std::shared_ptr<Job>> running);

  /// Adds a job if the pool could hold it at every time. `shared` of its frames are ones that others already hold.
  bool try_add(const Job& job, int64_t shared);
  /// Call it before the job gives up its pages, and then `add_room` with those that became free.
  void remove(const Job& job);
  void add_room(int64_t frames) { room_ += frames; }

 private:
  void add(const Job& job);

  CacheGroups groups_;
  std::vector<int64_t> needs_;  ///< of all jobs, for each coming kPageSize steps
  int64_t room_;                ///< the pool's frames, with each shared one once for every holder
};

}  // namespace octavo
