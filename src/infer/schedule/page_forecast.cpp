#include "infer/schedule/page_forecast.h"

#include <algorithm>

namespace octavo {
namespace {

/// `max_tokens` says little about a request that can end by itself, so it gets only this many more.
constexpr int64_t kUsualOutput = 256;
constexpr int64_t kFurthest = 4096;

int64_t frames_at(const CacheGroups& groups, const Job& job, int64_t length) {
  const int64_t shared = job.prompt_length() / kPageSize;
  const int64_t pages = shared + job.request().beams * (pages_for(length) - shared);
  return groups.full * pages + groups.windowed * std::min(pages, job.request().beams * groups.window_pages());
}

/// Calls `visit(period, frames)` for as long as the job is expected to run.
template <class Visit>
void for_each_period(const CacheGroups& groups, const Job& job, Visit visit) {
  const int64_t length = job.sequences().front().length();
  const int64_t left = std::min(job.prompt_length() + job.request().max_tokens - length,
                                job.request().end_tokens.empty() ? kFurthest : kUsualOutput);
  for (int64_t period = 0; period <= pages_for(left); ++period) {  // one more, for its prompt and the step under way
    visit(period, frames_at(groups, job, length + std::min(left, (period + 1) * kPageSize)));
  }
}

}  // namespace

PageForecast::PageForecast(const PagePool& pool, std::span<const std::shared_ptr<Job>> running)
    : groups_(pool.groups()), room_(pool.available()) {
  for (const std::shared_ptr<Job>& job : running) {
    room_ += job->frames_held();
    add(*job);
  }
}

void PageForecast::add(const Job& job) {
  for_each_period(groups_, job, [&](int64_t period, int64_t frames) {
    if (period == std::ssize(needs_)) needs_.push_back(0);
    needs_[period] += frames;
  });
}

void PageForecast::remove(const Job& job) {
  room_ -= job.frames_held();
  for_each_period(groups_, job, [&](int64_t period, int64_t frames) { needs_[period] -= frames; });
}

bool PageForecast::try_add(const Job& job, int64_t shared) {
  bool fits = true;
  for_each_period(groups_, job, [&](int64_t period, int64_t frames) {
    fits = fits && frames + (period < std::ssize(needs_) ? needs_[period] : 0) <= room_ + shared;
  });
  if (!fits) return false;
  room_ += shared;
  add(job);
  return true;
}

}  // namespace octavo
