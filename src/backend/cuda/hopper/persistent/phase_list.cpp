#include "backend/cuda/hopper/persistent/phase_list.h"

#include <algorithm>

namespace octavo::cuda::persistent {

bool overlap(const Tensor& a, const Tensor& b) { return a && b && a.data < b.at(b.rows) && b.data < a.at(a.rows); }

PhaseList::PhaseList(int rows, const Queue& queue)
    : queue_(queue),
      rows_(rows),
      workspace_{queue.scratch.vector(DType::i32, kMostPhases).as<uint32_t>(),
                 static_cast<uint8_t*>(queue.scratch.bytes(int64_t{kMailboxes} * kMailboxBytes)),
                 static_cast<uint8_t*>(queue.scratch.bytes(int64_t{queue.gpu.multiprocessors} * kMostPartBytes))} {}

uint8_t* PhaseList::post_last(int64_t bytes) {
  Launch& launch = launches_.back();
  launch.posted_bytes = std::max(launch.posted_bytes, static_cast<int>(bytes));
  return last()->post = workspace_.mailboxes + (launch.phases.size() - 1) % kMailboxes * kMailboxBytes;
}

void PhaseList::link_to_last_attention(AttentionPhase& phase) {
  std::vector<Phase>& phases = launches_.back().phases;
  const auto found = std::find_if(phases.rbegin(), phases.rend(), [](const Phase& other) { return other.attends; });
  const auto places_of = [](const AttentionPhase& of) {
    return std::tuple(of.positions, of.slots, of.tables, of.page_lists, of.window, of.key_heads, of.group, of.splits);
  };
  phase.same_places = found != phases.rend() && places_of(found->attention) == places_of(phase) &&
                      phase.items(rows_) <= queue_.gpu.multiprocessors;
  if (phase.same_places) found->attention.next_pages = phase.pages;
}

void PhaseList::push(Phase phase, const Touched& touched) {
  // An image lies in a mailbox alone, which does not outlast its launch.
  const bool copies = !phase.attends && phase.linear.copies;
  if (launches_.empty() || (std::ssize(launches_.back().phases) >= kMostPhases - 1 && !copies)) {
    launches_.emplace_back();
    last_ = {};
  }
  const Tensor& input = touched.input;
  const int64_t bytes = copies ? phase.linear.image.bytes(rows_) : rows_ * input.row_bytes();
  phase.polls = copies || (input && input.data == last_.out.data && input.cols == last_.out.cols &&
                           input.stride == last_.out.stride && bytes <= kMailboxBytes);
  if (phase.polls) {
    (phase.attends ? phase.attention.qkv : phase.linear.source.x) = reinterpret_cast<uint16_t*>(post_last(bytes));
    (phase.attends ? phase.attention.qkv_stride : phase.linear.source.stride) = static_cast<int>(input.cols);
  }
  phase.lags = phase.polls && !overlap(touched.other, last_.out) && !overlap(touched.out, last_.out) &&
               !overlap(touched.out, last_.input) && !overlap(touched.out, last_.other);
  if (phase.attends) link_to_last_attention(phase.attention);
  launches_.back().phases.push_back(phase);
  last_ = touched;
  if (phase.polls) last_.input = {};
}

void PhaseList::launch(CacheFormat format) const {
  for (const Launch& launch : launches_) launch_phases(launch, rows_, format, workspace_, queue_);
}

}  // namespace octavo::cuda::persistent
