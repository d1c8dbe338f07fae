#include "infer/translate_lines.h"

#include "core/error.h"
#include "infer/translation_progress.h"

namespace octavo {
namespace {

class LineJob {
 public:
  LineJob(LineStream& input, TranslationQueue& queue, const TranslateOptions& options, const LineOutput& output)
      : input_(input), queue_(queue), options_(options), output_(output) {}

  void run() {
    for (fill(); !queue_.empty(); fill()) {
      queue_.step();
      write_finished();
      done_.tokens = queue_.output_tokens();
      if (output_.shows_progress) progress_.update(done_);
    }
    progress_.finish(done_);
    if (refusal_) std::rethrow_exception(refusal_);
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
    if (result.unended > 0)
      warn("{}: the translation reached its length limit without ending", input_.place(done_.lines));
    if (result.omitted > 0)
      warn("{}: the model wrote nothing for {}", input_.place(done_.lines), format_count(result.omitted, "sentence"));
  }

  LineStream& input_;
  TranslationQueue& queue_;
  const TranslateOptions& options_;
  const LineOutput& output_;
  std::deque<std::optional<double>> shares_;  ///< of the input, at the end of each line in the queue
  std::exception_ptr refusal_;
  TranslationProgress progress_;
  TranslationProgress::Done done_;
};

}  // namespace

void translate_lines(LineStream& input, TranslationQueue& queue, const TranslateOptions& options,
                     const LineOutput& output) {
  LineJob(input, queue, options, output).run();
}

}  // namespace octavo
