#pragma once

#include <deque>
#include <functional>
#include <future>
#include <unordered_map>

#include "data/files/line_stream.h"
#include "infer/request_runner.h"
#include "translate/engine/translator.h"

namespace octavo {

/// Takes texts through an engine that nothing else is using, and gives their translations in the same order.
class TranslationQueue {
 public:
  /// Keeps references to the first two.
  TranslationQueue(RequestRunner& engine, const Translator& translator, AdapterChoice adapter = {})
      : engine_(engine), translator_(translator), adapter_(adapter) {}
  TranslationQueue(const TranslationQueue&) = delete;
  TranslationQueue& operator=(const TranslationQueue&) = delete;
  /// Cancels what is left.
  ~TranslationQueue();

  /// Whether another text would keep the engine fuller. A caller that heeds this needs bounded memory.
  bool wants_more() const;
  bool empty() const { return texts_.empty(); }

  void add(std::string_view text, const TranslateOptions& options) {
    add(translator_.plan(text, options), text.size());
  }
  void add(TranslationPlan plan, size_t bytes);
  /// Runs one step of the engine. A full engine's next step goes on in another thread, while this one handles text.
  void step();
  /// The oldest text's translation, if it is finished.
  std::optional<Translated> take();

  int64_t output_tokens() const { return output_tokens_; }
  /// How many of the oldest text's pieces are finished.
  size_t finished_pieces() const { return texts_.front().finished; }

 private:
  struct Text {
    TranslationPlan plan;
    size_t bytes = 0;
    size_t finished = 0;  ///< pieces
  };
  struct Place {
    Text* text;
    size_t piece;
  };

  size_t most_running() const;
  Orders next_orders();
  void absorb(std::span<const Update> updates);

  RequestRunner& engine_;
  const Translator& translator_;
  AdapterChoice adapter_;
  std::deque<Text> texts_;
  std::deque<Place> waiting_;
  std::unordered_map<RequestId, Place> running_;
  std::future<StepReport> under_way_;
  size_t bytes_ = 0;
  int64_t output_tokens_ = 0;
};

/// Translates `count` texts, with a progress bar. `add` queues the one with that index, and `take` gets them in order.
void translate_each(TranslationQueue& queue, size_t count, const std::function<void(size_t)>& add,
                    const std::function<void(Translated)>& take);

/// Translates one document, with a progress bar. `on_step` may be empty.
Translated translate_document(TranslationQueue& queue, TranslationPlan plan, const std::function<void()>& on_step);

struct LineOutput {
  /// Gets the next translations, in order, as soon as they are finished.
  std::function<void(std::span<const Translated>)> write;
  bool shows_progress = true;
};

/// Translates every line, and warns of those that were divided or failed. Returns the numbers of the second kind, from
/// 1. At a bad line, those before it are finished and written before it is refused.
std::vector<int64_t> translate_lines(LineStream& input, TranslationQueue& queue, const TranslateOptions& options,
                                     const LineOutput& output);

}  // namespace octavo
