#include "data/batches/dataset.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"

namespace octavo {
namespace {

constexpr size_t kSamples = 3;
constexpr int64_t kTextSampleTokens = 64;

/// Decides which parts of the inputs are used, and counts them.
class Selection {
 public:
  Selection(const Tokenizer& tokenizer, const DatasetOptions& options) : tokenizer_(tokenizer), options_(options) {}

  /// Beside examples, rows vary in length anyway, so a short text makes one short row.
  void add_text(const TokenizedInput& input, bool beside_examples) {
    const bool is_split = options_.held_out != nullptr;
    const TextPart text = is_split ? options_.held_out->part_of(input.text, measuring()) : TextPart(input.text);
    if (is_split && measuring() && text.size() == 0) return;
    if (measuring() && text.size() < 2) {
      reject("the text to evaluate is a single token, so there is nothing to predict; add more");
    }
    const int64_t length = beside_examples ? std::clamp<int64_t>(text.size() - 1, 1, options_.length) : options_.length;
    if (!measuring() && text.size() <= length) {
      reject("the training text {} has {} tokens, and one row needs {}; add more text, or lower --seq", input.name,
             text.size(), length + 1);
    }
    MarkedIds sample{std::vector<int32_t>(std::min(text.size(), kTextSampleTokens))};
    text.read(0, sample.ids);
    sample.is_answer.assign(sample.ids.size(), true);
    sample.is_answer.front() = false;
    InputReport& report = reports_.emplace_back();
    report.name = input.name;
    report.held_out_files = input.held_out_files;
    report.tokens = text.size();
    report.trained_tokens = text.size() - 1;
    report.trained_bytes = text.text_bytes(tokenizer_);
    if (!measuring()) report.held_out = text.held_tokens();
    report.samples.push_back(std::move(sample));
    add_source(text_rows(text, length), input.weight);
    checksum_.add(last_text_ = text.fingerprint());
  }

  void add_examples(const TokenizedInput& input, size_t index) {
    InputReport report{.name = input.name,
                       .has_examples = true,
                       .left_out = input.examples->summary().left_out,
                       .noise = input.noise,
                       .noise_list = input.dropped,
                       .held_out_files = input.held_out_files,
                       .directions = summarize({&input, 1}).pairs};
    pool_.start_file(input.examples);
    input.examples->for_each([&](const StoredExample& example) {
      if (is_wanted(example, index, report)) add_example(example, report);
    });
    if (!options_.is_trial && !input.is_augmented) check(report);
    if (report.examples + report.too_long + report.overlapping > 0) reports_.push_back(std::move(report));
    if (input.weight) pack_pool(input.weight);  // without weights, a row may hold examples of any input
  }

  Dataset finish(std::span<const TokenizedInput> inputs) {
    pack_pool({});
    if (sources_.empty()) reject("every held-out example is longer than --seq {}; raise it", options_.length);
    const bool one_text = inputs.size() == 1 && inputs.front().text;
    return {RowLoader(std::move(sources_)), std::move(reports_), one_text ? last_text_ : checksum_.hex()};
  }

 private:
  bool measuring() const { return options_.use == DatasetOptions::Use::measuring; }

  bool is_wanted(const StoredExample& example, size_t input, InputReport& report) const {
    if (options_.held_out == nullptr) return true;
    const bool held = options_.held_out->holds(input, example);
    if (measuring()) return held;
    if (!options_.held_out->is_shown_by(example)) return true;
    ++(held ? report.held_out : report.overlapping);
    return false;
  }

  /// What is kept of it, which may be nothing.
  std::span<const int32_t> fitted(const StoredExample& example) const {
    if (example.is_text || std::ssize(example.words) - 1 <= options_.length) return example.words;
    const std::span<const int32_t> start = example.words.first(options_.length + 1);
    const bool is_kept = options_.long_examples == LongExamples::cut && std::ranges::any_of(start, is_answer_word);
    return is_kept ? start : start.first(0);
  }

  void add_example(const StoredExample& example, InputReport& report) {
    const std::span<const int32_t> words = fitted(example);
    const int64_t length = std::ssize(words) - 1;
    if (!words.empty()) {
      checksum_.add(std::as_bytes(std::span(&length, 1)));
      checksum_.add(std::as_bytes(words));
    }
    if (options_.validated != nullptr && options_.validated->is_shown_by(example)) {
      ++report.overlapping;
      if (!options_.validated->covers_training()) return;
    }
    if (words.size() < example.words.size()) {
      ++report.too_long;
      report.longest = std::max<int64_t>(report.longest, std::ssize(example.words) - 1);
    }
    if (words.empty()) {
      ++report.dropped;
      return;
    }
    for (int64_t first = 0; first < length; first += options_.length) {
      pool_.add(example.start + first, std::min(options_.length, length - first));
    }
    ++report.examples;
    if (!example.is_text) ++report.answered;
    if (example.is_rendered_chat) ++report.rendered_chats;
    report.tokens += length;
    report.trained_tokens += std::ranges::count_if(words, is_answer_word);
    if (measuring()) report.trained_bytes += answer_bytes(marked_ids(words));
    if (report.samples.size() < kSamples) report.samples.push_back(marked_ids(words));
  }

  int64_t answer_bytes(const MarkedIds& marked) const {
    IncrementalDecoder decoder(tokenizer_);
    int64_t bytes = 0;
    for (size_t i = 0; i < marked.ids.size(); ++i) {
      const std::string text = decoder.add({&marked.ids[i], 1});
      if (marked.is_answer[i]) bytes += std::ssize(text);
    }
    return bytes;
  }

  void check(const InputReport& report) const {
    const std::string long_ones =
        fmt::format("{} longer than --seq {}", format_count(report.too_long, "example"), options_.length);
    const bool is_held_out = measuring() && options_.held_out != nullptr;
    const std::string remedy = report.longest > options_.positions
                                   ? fmt::format("the longest has {} tokens, and the model has positions for {}",
                                                 report.longest, options_.positions)
                                   : fmt::format("--seq {} keeps all", report.longest);
    const bool is_all_validated = options_.validated != nullptr && report.overlapping > 0 && report.too_long == 0;
    if (report.examples == 0 && !is_held_out && !is_all_validated) {
      if (report.too_long > 0) {
        reject("{} has {}, and no other; {}", report.name, long_ones, remedy);
      }
      if (report.held_out + report.overlapping > 0) reject("--valid-split leaves nothing of {}; lower it", report.name);
      reject("{} has no examples; check its rows, and any --from, --to and --columns", report.name);
    }
    if (report.rendered_chats > 0 && !is_held_out) {
      note("{}: {} read as a chat, so the chat template's markers there are special tokens.", report.name,
           format_count(report.rendered_chats, "row") + (report.rendered_chats == 1 ? " is" : " are each"));
    }
    if (report.too_long == 0) return;
    const std::string fate = options_.long_examples == LongExamples::drop
                                 ? "dropped " + long_ones
                                 : fmt::format("cut {}, and dropped the {} of them that kept no answer", long_ones,
                                               format_count(report.dropped));
    warn("{}{}: {}; {}", is_held_out ? "the held-out part of " : "", report.name, fate, remedy);
  }

  void pack_pool(std::optional<double> weight) {
    if (!pool_.empty()) add_source(pool_.pack(options_.length, options_.seed), weight);
    pool_ = {};
  }

  void add_source(std::unique_ptr<RowSource> rows, std::optional<double> weight) {
    sources_.push_back({std::move(rows), weight});
    if (weight && !measuring()) checksum_.add(fmt::format("weight {}", *weight));
  }

  const Tokenizer& tokenizer_;
  const DatasetOptions& options_;
  ExamplePool pool_;
  std::vector<RowLoader::Source> sources_;
  std::vector<InputReport> reports_;
  Checksum checksum_;
  std::string last_text_;  ///< its fingerprint
};

}  // namespace

Dataset Dataset::select(std::span<const TokenizedInput> inputs, const Tokenizer& tokenizer,
                        const DatasetOptions& options) {
  Selection selection(tokenizer, options);
  const bool has_examples =
      std::ranges::any_of(inputs, [](const TokenizedInput& one) { return one.examples != nullptr; });
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].examples) selection.add_examples(inputs[index], index);
    if (inputs[index].text)
      selection.add_text(inputs[index], has_examples && options.use == DatasetOptions::Use::training);
  }
  return selection.finish(inputs);
}

int64_t Dataset::total(int64_t InputReport::*count) const {
  int64_t sum = 0;
  for (const InputReport& input : inputs) sum += input.*count;
  return sum;
}

}  // namespace octavo
