#include "translate/engine/translation_queue.h"

#include "translate/engine/translation_progress.h"

namespace octavo {
namespace {

// Finished texts wait behind an unfinished one, which may take many times as long as the others.
constexpr size_t kTextsPerRequest = 32;
constexpr size_t kMostBytes = size_t{16} << 20;
/// With fewer requests, a step's text takes less time than starting a thread.
constexpr int64_t kLeastToOverlap = 256;

}  // namespace

TranslationQueue::~TranslationQueue() {
  if (under_way_.valid()) under_way_.wait();
  for (const auto& [id, place] : running_) engine_.cancel(id);
}

/// Those that end in a step are replaced in the next, and the caller hears of them only after that.
size_t TranslationQueue::most_running() const { return 2 * engine_.engines() * engine_.limits().sequences; }

bool TranslationQueue::wants_more() const {
  return waiting_.size() + running_.size() < most_running() && texts_.size() < kTextsPerRequest * most_running() &&
         bytes_ < kMostBytes;
}

void TranslationQueue::add(TranslationPlan plan, size_t bytes) {
  Text& added = texts_.emplace_back(Text{.plan = std::move(plan), .bytes = bytes});
  for (size_t piece = 0; piece < added.plan.pieces.size(); ++piece) waiting_.push_back({&added, piece});
  bytes_ += added.bytes;
}

Orders TranslationQueue::next_orders() {
  Orders orders;
  for (; !waiting_.empty() && running_.size() < most_running(); waiting_.pop_front()) {
    const Place place = waiting_.front();
    orders.added.emplace_back(new_request_id(), place.text->plan.pieces[place.piece].request);
    orders.added.back().second.adapter = adapter_;
    running_.emplace(orders.added.back().first, place);
  }
  return orders;
}

void TranslationQueue::step() {
  const StepReport report = under_way_.valid() ? under_way_.get() : engine_.serve(next_orders());
  // Some request must outlast this report, or nothing would collect the next.
  const auto ended =
      std::ranges::count_if(report.updates, [](const Update& one) { return one.finish != Finish::not_yet; });
  if (std::ssize(running_) - ended >= kLeastToOverlap)
    under_way_ = std::async(std::launch::async, &RequestRunner::serve, &engine_, next_orders());
  absorb(report.updates);
}

void TranslationQueue::absorb(std::span<const Update> updates) {
  for (const Update& update : updates) {
    const Place place = running_.at(update.id);
    output_tokens_ += std::ssize(update.tokens);
    if (update.finish != Finish::not_yet) running_.erase(update.id);
    if (translator_.absorb(place.text->plan, place.piece, update)) {
      waiting_.push_front(place);
    } else if (update.finish != Finish::not_yet) {
      ++place.text->finished;
    }
  }
}

std::optional<Translated> TranslationQueue::take() {
  if (texts_.empty() || texts_.front().finished < texts_.front().plan.pieces.size()) return std::nullopt;
  const Text text = std::move(texts_.front());
  texts_.pop_front();
  bytes_ -= text.bytes;
  return text.plan.assemble();
}

void translate_each(TranslationQueue& queue, size_t count, const std::function<void(size_t)>& add,
                    const std::function<void(Translated)>& take) {
  TranslationProgress progress;
  TranslationProgress::Done done;
  for (size_t next = 0; next < count || !queue.empty();) {
    while (next < count && queue.wants_more()) add(next++);
    queue.step();
    while (std::optional<Translated> result = queue.take()) {
      take(std::move(*result));
      done = {done.lines + 1, queue.output_tokens(), static_cast<double>(done.lines + 1) / static_cast<double>(count)};
      progress.update(done);
    }
  }
  progress.finish(done);
}

Translated translate_document(TranslationQueue& queue, TranslationPlan plan, const std::function<void()>& on_step) {
  const auto pieces = static_cast<double>(std::max<size_t>(plan.pieces.size(), 1));
  queue.add(std::move(plan), 0);
  TranslationProgress progress;
  for (;;) {
    if (on_step) on_step();
    queue.step();
    const auto finished = static_cast<int64_t>(queue.finished_pieces());
    const TranslationProgress::Done done{finished, queue.output_tokens(), static_cast<double>(finished) / pieces};
    progress.update(done);
    if (std::optional<Translated> result = queue.take()) {
      progress.finish(done);
      return std::move(*result);
    }
  }
}

}  // namespace octavo
