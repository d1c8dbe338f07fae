#include <omp.h>

#include <exception>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "data/cache/token_cache.h"
#include "data/files/text_reader.h"
#include "data/progress_clock.h"

namespace octavo {
namespace {

/// Any change to the file's layout, or to the ids that a corpus gives, needs a new name here.
constexpr const char* kFolderName = "tokens-v1";
constexpr size_t kChunkBytes = size_t{1} << 15;
/// A longer stretch with no safe place is refused, as encoding it takes some thirty times its size in memory.
constexpr size_t kMaxChunkBytes = size_t{256} << 20;
constexpr size_t kBatchBytesPerThread = size_t{1} << 20;

struct Chunk {
  std::string text;
  bool after_cut = false;
  bool ends_document = false;
  std::vector<int32_t> ids;
};

/// Cuts files into chunks that encode as the whole files do.
class Chunker {
 public:
  Chunker(const Corpus& corpus, const Tokenizer& tokenizer)
      : files_(corpus.files()), encoding_(corpus.encoding()), tokenizer_(tokenizer) {}

  /// Empty at the end of the corpus.
  std::vector<Chunk> next_batch(size_t bytes) {
    std::vector<Chunk> batch;
    for (size_t used = 0; used < bytes && !files_.empty();) {
      Chunk chunk = next_chunk();
      if (chunk.text.empty()) continue;  // an empty file is no document
      used += sizeof(Chunk) + chunk.text.size();
      batch.push_back(std::move(chunk));
    }
    return batch;
  }

 private:
  Chunk next_chunk() {
    if (!reader_) reader_.emplace(files_.front().path, 0, encoding_);
    for (size_t wanted = kChunkBytes;; wanted *= 2) {
      while (text_.size() <= wanted) {
        if (!reader_->read(text_)) return finish_file();
      }
      if (const size_t cut = tokenizer_.last_cut(text_)) return take(cut);
      if (wanted >= kMaxChunkBytes) {
        reject("{} has {} with no place where this tokenizer can cut it; divide it into smaller files",
               files_.front().path, format_bytes(std::ssize(text_)));
      }
    }
  }

  Chunk take(size_t bytes) {
    Chunk chunk{.text = text_.substr(0, bytes), .after_cut = std::exchange(after_cut_, true)};
    text_.erase(0, bytes);
    return chunk;
  }

  Chunk finish_file() {
    reader_.reset();
    files_ = files_.subspan(1);
    Chunk chunk = take(text_.size());
    chunk.ends_document = true;
    after_cut_ = false;
    return chunk;
  }

  std::span<const CorpusFile> files_;  ///< those not yet finished
  std::string encoding_;
  const Tokenizer& tokenizer_;
  std::optional<TextReader> reader_;
  std::string text_;
  bool after_cut_ = false;
};

void encode_batch(const Tokenizer& tokenizer, std::vector<Chunk>& batch) {
  std::exception_ptr error;  // none may leave a parallel region
#pragma omp parallel for schedule(dynamic) if (batch.size() > 1)
  for (Chunk& chunk : batch) {
    try {
      chunk.ids = tokenizer.encode(chunk.text, {.match_special = false, .after_cut = chunk.after_cut});
      if (chunk.ends_document && tokenizer.end_token()) chunk.ids.push_back(*tokenizer.end_token());
    } catch (...) {
#pragma omp critical
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

void show_progress(int64_t bytes, int64_t total_bytes, double seconds) {
  // Compressed files hold more text than their size.
  if (bytes >= total_bytes) return log_progress("tokenizing: " + format_bytes(bytes));
  const double share = static_cast<double>(bytes) / static_cast<double>(total_bytes);
  log_progress(fmt::format("tokenizing: {} of {}, {} left", format_bytes(bytes), format_bytes(total_bytes),
                           format_duration(seconds / share - seconds)));
}

/// Uses all threads, and a few megabytes for each. Returns the bytes of normalized text.
int64_t tokenize_corpus(const Corpus& corpus, const Tokenizer& tokenizer, TokenFileWriter& out) {
  Chunker chunker(corpus, tokenizer);
  ProgressClock clock;
  int64_t text_bytes = 0;
  while (true) {
    std::vector<Chunk> batch = chunker.next_batch(kBatchBytesPerThread * omp_get_max_threads());
    if (batch.empty()) return text_bytes;
    encode_batch(tokenizer, batch);
    for (const Chunk& chunk : batch) {
      out.add(chunk.ids);
      text_bytes += std::ssize(chunk.text);
    }
    if (clock.is_due()) show_progress(text_bytes, corpus.bytes(), clock.seconds());
  }
}

}  // namespace

TokenStream TokenStream::open(const Corpus& corpus, const Tokenizer& tokenizer,
                              const std::filesystem::path& cache_folder) {
  const CacheRecipe recipe{kFolderName, tokenizer.fingerprint(), tokenizer.size(),
                           [&](TokenFileWriter& out) { return tokenize_corpus(corpus, tokenizer, out); }};
  return open(corpus, recipe, cache_folder);
}

}  // namespace octavo
