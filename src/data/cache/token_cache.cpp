#include "data/cache/token_cache.h"

#include <cstdlib>

#include "core/error.h"
#include "core/log.h"
#include "data/cache/corpus_version.h"
#include "data/files/file_search.h"
#include "io/file.h"
#include "io/lock.h"
#include "io/staged_folder.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFileName = "tokens.bin";
constexpr const char* kLockName = "build.lock";

fs::path path_from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::optional<TokenFile> open_if_whole(const fs::path& path) {
  if (!is_present(path)) return std::nullopt;
  std::optional<TokenFile> file = TokenFile::open(path);
  if (file && !file->looks_whole()) file.reset();
  return file;
}

/// A killed build may have left terabytes, in an entry that nobody will ask for again.
void clean_unfinished_entries(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (!is_present(entry.path() / kLockName) || is_present(entry.path() / kFileName)) continue;
    try {
      if (const auto lock = FileLock::try_acquire(entry.path() / kLockName)) remove_leftovers(entry.path());
    } catch (const Error&) {
      continue;  // the entry is another user's
    }
  }
}

void tag_as_cache(const fs::path& folder) {
  if (is_present(folder / kCacheTagName)) return;
  write_file_atomically(folder / kCacheTagName,
                        "Signature: 8a477f597d28d172789f06886806bc55\n"
                        "# Octavo keeps tokenized text here, and makes it again if it is deleted.\n");
}

TokenFile build(const Corpus& corpus, const CorpusVersion& version, const CacheRecipe& recipe, const fs::path& path) {
  version.wait_until_edits_show();
  TokenFileWriter writer(path, recipe.vocabulary_size);
  const int64_t text_bytes = recipe.write(writer);
  version.check_unchanged(corpus);
  writer.finish(text_bytes);
  std::optional<TokenFile> file = TokenFile::open(path);
  if (!file) fail("{} is damaged, although it was just written; check its disk", path.string());
  return std::move(*file);
}

TokenFile open_or_build(const Corpus& corpus, const CorpusVersion& version, const CacheRecipe& recipe,
                        const fs::path& entry) {
  const fs::path path = entry / kFileName;
  // A finished file never changes, so reading needs no lock, and works in a read-only cache.
  if (std::optional<TokenFile> file = open_if_whole(path)) return std::move(*file);
  // Each entry has a lock of its own, so that a long build holds up only the runs that need its result.
  create_folder(entry);
  const FileLock lock = FileLock::acquire(
      entry / kLockName, "waiting for another run, which is tokenizing the same text into " + entry.string());
  if (std::optional<TokenFile> file = open_if_whole(path)) return std::move(*file);

  std::error_code ignored;
  if (fs::remove(path, ignored)) warn("the token cache {} was truncated or damaged; building it again", path.string());
  remove_leftovers(entry);
  clean_unfinished_entries(entry.parent_path());
  tag_as_cache(entry.parent_path());
  return build(corpus, version, recipe, path);
}

fs::path entry_name(const Corpus& corpus, const CorpusVersion& version, const CacheRecipe& recipe) {
  return fs::path(recipe.folder) / checksum_of_text(recipe.key + version.hex() + corpus.encoding());
}

}  // namespace

fs::path default_cache_folder() {
  if (fs::path own = path_from_environment("OCTAVO_CACHE"); !own.empty()) return own;
  if (const fs::path shared = path_from_environment("XDG_CACHE_HOME"); shared.is_absolute()) return shared / "octavo";
  if (const fs::path home = path_from_environment("HOME"); !home.empty()) return home / ".cache" / "octavo";
  reject("there is no folder for the token cache, as HOME is not set; name one with --cache or OCTAVO_CACHE");
}

std::filesystem::path choose_cache_folder(const std::filesystem::path& named) {
  std::filesystem::path folder = named.empty() ? default_cache_folder() : named;
  require_creatable_folder(folder, "--cache");
  return folder;
}

TokenStream TokenStream::open(const Corpus& corpus, const CacheRecipe& recipe, const fs::path& cache_folder) {
  const CorpusVersion version(corpus);
  const fs::path entry = cache_folder / entry_name(corpus, version, recipe);
  try {
    return {entry / kFileName, open_or_build(corpus, version, recipe, entry)};
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    fail("{} (--cache DIR moves the token cache)", error.what());
  }
}

std::optional<TokenStream> TokenStream::find(const Corpus& corpus, const CacheRecipe& recipe,
                                             const fs::path& cache_folder) {
  if (!is_present(cache_folder / recipe.folder)) return std::nullopt;
  const fs::path path = cache_folder / entry_name(corpus, CorpusVersion(corpus), recipe) / kFileName;
  std::optional<TokenFile> file = open_if_whole(path);
  if (!file) return std::nullopt;
  return TokenStream(path, std::move(*file));
}

void TokenStream::read(int64_t first, std::span<int32_t> out) const {
  if (first < 0 || first > size() - std::ssize(out)) {
    fail("cannot read {} tokens at {} from a stream of {}", out.size(), first, size());
  }
  if (file_.read(first, out)) return;
  // The spot checks of a later open() could miss the damage again.
  std::error_code ignored;
  const bool removed = std::filesystem::remove(path_, ignored);
  fail("the token cache {} is damaged near token {}{} run again with --resume to rebuild it", path_.string(),
       format_count(first), removed ? ", and was removed;" : "; remove it, and");
}

}  // namespace octavo
