#include <omp.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "data/augmentation.h"
#include "data/cache/first_rules.h"
#include "data/progress_clock.h"
#include "data/tokenized.h"

namespace octavo {
namespace {

/// Any change to the layout, or to the examples that a file gives, needs a new name here.
constexpr const char* kFolderName = "examples-v2";

constexpr size_t kBatchBytesPerThread = size_t{1} << 19;

/// Gathers rows, and writes their examples a batch at a time, in order.
class Builder {
 public:
  Builder(const Input& input, const ExampleEncoder& encoder, TokenFileWriter& out)
      : input_(input), encoder_(encoder), out_(out) {}

  /// Returns the bytes of text.
  int64_t run() {
    RowCounts unread;
    if (input_.augmented != 0) {
      augment(input_, [&](TranslationRow row) { add(std::move(row), input_.name); });
    } else {
      unread = read_rows(input_, [&](DataRow row, const RowReader& reader) { add(std::move(row), reader.place()); });
    }
    flush();
    RowCounts& counts = summary_.left_out;
    counts = {counts.bad + unread.bad, unread.one_sided, unread.bad > 0 ? unread.first_bad : counts.first_bad};
    write_summary(summary_, out_);
    return text_bytes_;
  }

 private:
  struct Pending {
    DataRow row;
    std::string place;
    std::vector<Example> examples;
    std::exception_ptr error;  ///< none may leave a parallel region
  };

  void add(DataRow row, std::string place) {
    encoder_.require_support(row);
    const size_t bytes = text_bytes_of(row);
    text_bytes_ += static_cast<int64_t>(bytes);
    batch_bytes_ += sizeof(Pending) + bytes;
    batch_.push_back({std::move(row), std::move(place)});
    if (batch_bytes_ >= kBatchBytesPerThread * omp_get_max_threads()) flush();
  }

  void flush() {
#pragma omp parallel for schedule(dynamic, 8)
    for (Pending& pending : batch_) {
      try {
        pending.examples = encoder_.encode_all(pending.row);
      } catch (...) {
        pending.error = std::current_exception();
      }
    }
    for (const Pending& pending : batch_) pending.error ? refuse(pending) : write(pending);
    batch_.clear();
    batch_bytes_ = 0;
    if (clock_.is_due()) log_progress(fmt::format("tokenizing {}: {}", input_.name, format_count(written_, "example")));
  }

  void write(const Pending& pending) {
    for (const Example& example : pending.examples) write_example(example, out_);
    written_ += std::ssize(pending.examples);
    summary_.has_chats = summary_.has_chats || std::holds_alternative<ChatRow>(pending.row) ||
                         (pending.examples.front().is_rendered_chat && encoder_.has_own_template());
    if (const auto* row = std::get_if<TranslationRow>(&pending.row)) {
      const LanguagePair pair{row->from, row->to};
      if (std::ranges::find(summary_.pairs, pair) == summary_.pairs.end()) summary_.pairs.push_back(pair);
      summary_.add_cues(*row);
    }
  }

  void refuse(const Pending& pending) {
    try {
      std::rethrow_exception(pending.error);
    } catch (const InputError& error) {
      const std::string cause = fmt::format("{}: {}", pending.place, error.what());
      if (!input_.options.skip_bad_rows) reject("{}. --skip-bad-rows passes over such rows", cause);
      if (summary_.left_out.bad++ == 0) summary_.left_out.first_bad = cause;
    }
  }

  const Input& input_;
  const ExampleEncoder& encoder_;
  TokenFileWriter& out_;
  std::vector<Pending> batch_;
  size_t batch_bytes_ = 0;
  int64_t text_bytes_ = 0;
  int64_t written_ = 0;
  RowSummary summary_;
  ProgressClock clock_;
};

std::string key_of(const Input& input, const ExampleEncoder& encoder) {
  std::string key = fmt::format("{} {:d}{:d}{:d}{}{}", encoder.fingerprint(), input.kind == Input::Kind::parallel,
                                static_cast<int>(input.directions), input.options.skip_bad_rows, input.reading_key(),
                                Cleaning(input).fingerprint());
  if (input.augmented != 0) key += fmt::format("\naugmented {}", input.augmented);
  if (!input.measured) return key;
  key += "\nmeasured";
  for (const auto& [pair, cues] : input.measured->cues) key += fmt::format(" {} {} {}", pair.from, pair.to, cues);
  return key;
}

}  // namespace

ExampleFile open_examples(const Input& input, const ExampleEncoder& encoder, const Tokenizer& tokenizer,
                          const std::filesystem::path& cache_folder) {
  const CacheRecipe recipe{kFolderName, key_of(input, encoder), INT32_MAX,
                           [&](TokenFileWriter& out) { return Builder(input, encoder, out).run(); }};
  std::optional<ExampleFile> older = find_in_version_one(input, tokenizer, recipe, cache_folder);
  return older ? std::move(*older) : ExampleFile(TokenStream::open(input.corpus(), recipe, cache_folder));
}

}  // namespace octavo
