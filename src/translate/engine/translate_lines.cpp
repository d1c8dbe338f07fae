#include "core/error.h"
#include "translate/engine/translation_progress.h"
#include "translate/engine/translation_queue.h"

namespace octavo {
namespace {

class LineJob {
 public:
  LineJob(LineStream& input, TranslationQueue& queue, const TranslateOptions& options, const LineOutput& output)
      : input_(input), queue_(queue), options_(options), output_(output) {}

  std::vector<int64_t> run() {
    for (fill(); !queue_.empty(); fill()) {
      queue_.step();
      write_finished();
      done_.tokens = queue_.output_tokens();
      if (output_.shows_progress) progress_.update(done_);
    }
    progress_.finish(done_);
    if (refusal_) std::rethrow_exception(refusal_);
    return std::move(failed_);
  }

 private:
  void fill() {
    try {
      while (!refusal_ && queue_.wants_more()) {
        const std::optional<std::string> line = input_.next(queue_.empty());
        if (!line) return;
        add(*line);
      }
    } catch (const InputError&) {
      refusal_ = std::current_exception();
    }
  }

  void add(std::string_view line) {
    try {
      queue_.add(line, options_);
    } catch (const InputError& error) {
      reject("{}: {}", input_.place(done_.lines + std::ssize(shares_) + 1), error.what());
    }
    shares_.push_back(input_.share());
  }

  void write_finished() {
    std::vector<Translated> finished;
    try {
      while (std::optional<Translated> result = queue_.take()) count(finished.emplace_back(std::move(*result)));
    } catch (const Error& error) {
      output_.write(finished);
      fail("{}: {}", input_.place(done_.lines + 1), error.what());
    }
    if (!finished.empty()) output_.write(finished);
  }

  void count(const Translated& result) {
    ++done_.lines;
    done_.share = shares_.front();
    shares_.pop_front();
    if (result.divided > 0)
      warn("{}: too long for the model, so it was translated in parts", input_.place(done_.lines));
    if (!result.failed()) return;
    warn("{}: {}", input_.place(done_.lines), result.why_failed());
    failed_.push_back(done_.lines);
  }

  LineStream& input_;
  TranslationQueue& queue_;
  const TranslateOptions& options_;
  const LineOutput& output_;
  std::deque<std::optional<double>> shares_;  ///< of the input, at the end of each line in the queue
  std::vector<int64_t> failed_;
  std::exception_ptr refusal_;
  TranslationProgress progress_;
  TranslationProgress::Done done_;
};

}  // namespace

std::vector<int64_t> translate_lines(LineStream& input, TranslationQueue& queue, const TranslateOptions& options,
                                     const LineOutput& output) {
  return LineJob(input, queue, options, output).run();
}

}  // namespace octavo
