#include "data/files/file_search.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "io/byte_reader.h"
#include "io/descriptor.h"
#include "text/characters.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr std::array kTextSuffixes{"", ".txt", ".text", ".md", ".markdown", ".rst"};
constexpr std::array kArchiveSuffixes{".tgz", ".xz", ".bz2", ".lz4", ".zip", ".7z", ".tar"};
constexpr std::array kDocumentSuffixes{".pdf", ".doc", ".docx", ".odt", ".rtf", ".epub"};
/// Files that describe a data set, less their suffixes.
constexpr std::array kPaperwork{"readme",       "license",       "licence",      "notice",   "citation", "changelog",
                                "dataset_info", "dataset_infos", "dataset_dict", "metadata", "state",    "config"};

constexpr int64_t kSkippedNamesShown = 3;
/// A folder may have millions, and a run that finds its tokens in the cache should open few of them.
constexpr size_t kMostTextsOpened = 1000;

bool is_among(const std::string& word, std::span<const char* const> words) {
  return std::ranges::find(words, lower_case(word)) != words.end();
}

/// Looks through a suffix of compression.
bool has_suffix(const fs::path& path, std::span<const char* const> suffixes) {
  return is_among(without_compression(path).extension(), suffixes);
}

/// Read as text, these would train a model on their syntax.
void refuse_other_formats(const fs::path& path) {
  const std::string name = path.string();
  if (has_suffix(path, std::array{".arrow"}))
    reject("{} is an Arrow file; save its rows as Parquet or JSON Lines", name);
  if (has_suffix(path, kArchiveSuffixes)) reject("{} is an archive, or not in gzip or zstd; unpack it first", name);
  if (has_suffix(path, std::array{".pot"}))
    reject("{} is a gettext template, with no translations; name a .po file", name);
  if (has_suffix(path, std::array{".mo"}))
    reject("{} is a compiled catalogue; make a .po file of it with msgunfmt", name);
  if (has_suffix(path, std::array{".xls", ".ods"}))
    reject("{} is in a format that Octavo does not read; save it as XLSX or CSV", name);
  if (has_suffix(path, kDocumentSuffixes)) reject("{} is not plain text; save it as a .txt file in UTF-8", name);
}

struct stat status_of(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) reject_unreadable(path, errno);
  return status;
}

CorpusFile readable_file(const fs::path& path, const struct stat& status) {
  // Better now than hours into tokenizing.
  if (faccessat(AT_FDCWD, path.c_str(), R_OK, AT_EACCESS) != 0) reject_unreadable(path, errno);
  return {path, status.st_size};
}

int64_t data_bytes(std::span<const CorpusFile> files) {
  int64_t bytes = 0;
  for (const CorpusFile& file : files) bytes += is_paperwork(file) ? 0 : file.bytes;
  return bytes;
}

bool is_run_or_cache(const fs::path& folder) {
  std::error_code ignored;
  const auto has = [&](std::string_view name) { return fs::exists(folder / name, ignored); };
  return has(kCacheTagName) || (has("run.toml") && (has("metrics.jsonl") || has("checkpoints")));
}

class FolderSearch {
 public:
  explicit FolderSearch(const RowOptions& options) : options_(options) {}

  FoundFiles run(const fs::path& path, const struct stat& status) {
    if (is_run_or_cache(path)) reject("{} is a run folder or a cache; name a folder of data", path.string());
    add_folder(path, status);
    // Beside other data, a workbook is more likely its notes or its origin.
    if (data_bytes(rows_) + data_bytes(texts_) == 0)
      std::ranges::move(std::exchange(workbooks_, {}), std::back_inserter(rows_));
    if (!workbooks_.empty())
      warn("skipped {}: beside other data, a workbook is read only if --data names it", workbooks_.front().path);
    const bool hold_rows = data_bytes(rows_) > data_bytes(texts_);
    for (const CorpusFile& file : hold_rows ? texts_ : rows_) skip(file.path);
    for (const CorpusFile& file : hold_rows ? rows_ : texts_) {
      if (is_paperwork(file) && hold_rows) skip(file.path);
      if (is_paperwork(file) && !hold_rows && !std::exchange(noted_, true)) note("Reading {} as text too.", file.path);
    }
    std::erase_if(rows_, is_paperwork);
    FoundFiles found{std::move(hold_rows ? rows_ : texts_), hold_rows};

    if (skipped_ > kSkippedNamesShown) {
      skipped_names_ += fmt::format(" and {} more", format_count(skipped_ - kSkippedNamesShown));
    }
    if (found.files.empty()) {
      reject("{} has no text files and no files of rows{}; add some, or name other files one by one", path.string(),
             skipped_ == 0 ? "" : ", only " + skipped_names_);
    }
    if (skipped_ > 0) {
      warn("skipped {}: from this folder, only {} are read", skipped_names_,
           hold_rows ? "the files of rows" : ".txt, .text, .md, .markdown, .rst and files with no suffix");
    }
    return found;
  }

 private:
  void add_folder(const fs::path& path, const struct stat& status) {
    if (!visited_.emplace(status.st_dev, status.st_ino).second) return;  // reached again through a link
    std::vector<std::string> names;
    std::error_code error;
    for (fs::directory_iterator entry(path, error), end; !error && entry != end; entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error) reject_unreadable(path, error.value());
    std::ranges::sort(names);
    for (const std::string& name : names) {
      if (!name.starts_with('.') && !name.starts_with("~$") && name != "lost+found") add_entry(path / name);
    }
  }

  void add_entry(const fs::path& path) {
    const bool named_as_data = has_suffix(path, kTextSuffixes) || holds_rows(path);
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) {
      if (named_as_data && errno != ELOOP) reject_unreadable(path, errno);
      skip(path);
    } else if (S_ISDIR(status.st_mode)) {
      if (is_run_or_cache(path)) return note("skipped {}, which is a run folder or a cache", path.string());
      add_folder(path, status);
    } else if (S_ISREG(status.st_mode) && named_as_data) {
      const bool may_open = texts_.size() < kMostTextsOpened && has_suffix(path, std::array{".txt"});
      const bool has_rows = holds_rows(path) || (may_open && is_text_table(path, options_));
      (has_suffix(path, std::array{".xlsx"}) ? workbooks_
       : has_rows                            ? rows_
                                             : texts_)
          .push_back(readable_file(path, status));
    } else {
      skip(path);
    }
  }

  void skip(const fs::path& path) {
    if (++skipped_ <= kSkippedNamesShown) skipped_names_ += (skipped_ > 1 ? ", " : "") + path.string();
  }

  const RowOptions& options_;
  std::vector<CorpusFile> texts_;
  std::vector<CorpusFile> rows_;
  std::vector<CorpusFile> workbooks_;
  std::set<std::pair<dev_t, ino_t>> visited_;
  int64_t skipped_ = 0;
  std::string skipped_names_;
  bool noted_ = false;
};

}  // namespace

bool is_paperwork(const CorpusFile& file) { return is_among(fs::path(file.path).stem(), kPaperwork); }

FoundFiles find_files(const fs::path& path, const RowOptions& options) {
  const struct stat status = status_of(path);
  if (S_ISDIR(status.st_mode)) return FolderSearch(options).run(path, status);
  return {{find_file(path)}, holds_rows(path) || is_text_table(path, options)};
}

CorpusFile find_file(const fs::path& path) {
  const struct stat status = status_of(path);
  if (S_ISDIR(status.st_mode)) reject("{} is a folder, and parallel text is two files; name one", path.string());
  if (!S_ISREG(status.st_mode)) {
    reject("{} is a pipe or a device, and a corpus is read more than once; save the text to a file", path.string());
  }
  refuse_other_formats(path);
  return readable_file(path, status);
}

}  // namespace octavo
