#include "data/file_search.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <set>
#include <string>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "io/descriptor.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

constexpr std::array kTextSuffixes{"", ".txt", ".text", ".md", ".markdown", ".rst"};
constexpr std::array kRowSuffixes{".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".tmx"};
constexpr std::array kArchiveSuffixes{".gz", ".tgz", ".zst", ".zstd", ".xz", ".bz2", ".lz4", ".zip", ".7z", ".tar"};
constexpr std::array kDocumentSuffixes{".pdf", ".doc", ".docx", ".odt", ".rtf", ".epub", ".xls", ".xlsx", ".ods"};

constexpr int64_t kSkippedNamesShown = 3;

bool has_suffix(const fs::path& path, std::span<const char* const> suffixes) {
  std::string suffix = path.extension();
  for (char& letter : suffix) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return std::ranges::find(suffixes, suffix) != suffixes.end();
}

/// Read as text, these would train a model on their syntax.
void refuse_other_formats(const fs::path& path) {
  const std::string name = path.string();
  if (has_suffix(path, kRowSuffixes)) {
    reject("{} holds rows, and only plain text is read; extract the text, or name it .txt to read it as it is", name);
  }
  if (has_suffix(path, kArchiveSuffixes)) reject("{} is compressed or an archive; unpack it first", name);
  if (has_suffix(path, kDocumentSuffixes)) reject("{} is not plain text; save it as a .txt file in UTF-8", name);
}

bool is_run_or_cache(const fs::path& folder) {
  std::error_code ignored;
  const auto has = [&](std::string_view name) { return fs::exists(folder / name, ignored); };
  return has(kCacheTagName) || (has("run.toml") && (has("metrics.jsonl") || has("checkpoints")));
}

class Search {
 public:
  explicit Search(std::vector<CorpusFile>& files) : files_(files) {}

  void add_named(const fs::path& path) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) reject_unreadable(path, errno);
    if (S_ISDIR(status.st_mode)) return add_named_folder(path, status);
    if (!S_ISREG(status.st_mode)) {
      reject("{} is a pipe or a device, and a corpus is read more than once; save the text to a file", path.string());
    }
    refuse_other_formats(path);
    add_file(path, status);
  }

 private:
  void add_named_folder(const fs::path& path, const struct stat& status) {
    if (is_run_or_cache(path)) reject("{} is a run folder or a cache; name a folder of text files", path.string());
    const size_t found_before = files_.size();
    add_folder(path, status);
    if (skipped_ > kSkippedNamesShown) {
      skipped_names_ += fmt::format(" and {} more", format_count(skipped_ - kSkippedNamesShown));
    }
    if (files_.size() == found_before) {
      reject("{} has no text files{}; add files named .txt or .md, or name other plain-text files one by one",
             path.string(), skipped_ == 0 ? "" : ", only " + skipped_names_);
    }
    if (skipped_ > 0) {
      warn("skipped {}: from a folder, only .txt, .text, .md, .markdown, .rst and files with no suffix are read",
           skipped_names_);
    }
  }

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
      if (!name.starts_with('.') && name != "lost+found") add_entry(path / name);
    }
  }

  void add_entry(const fs::path& path) {
    const bool named_as_text = has_suffix(path, kTextSuffixes);
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) {
      if (named_as_text && errno != ELOOP) reject_unreadable(path, errno);
      skip(path);
    } else if (S_ISDIR(status.st_mode)) {
      if (is_run_or_cache(path)) return note("skipped {}, which is a run folder or a cache", path.string());
      add_folder(path, status);
    } else if (S_ISREG(status.st_mode) && named_as_text) {
      add_file(path, status);
    } else {
      skip(path);
    }
  }

  void add_file(const fs::path& path, const struct stat& status) {
    // Better now than hours into tokenizing.
    if (faccessat(AT_FDCWD, path.c_str(), R_OK, AT_EACCESS) != 0) reject_unreadable(path, errno);
    files_.push_back({path, status.st_size});
  }

  void skip(const fs::path& path) {
    if (++skipped_ <= kSkippedNamesShown) skipped_names_ += (skipped_ > 1 ? ", " : "") + path.string();
  }

  std::vector<CorpusFile>& files_;
  std::set<std::pair<dev_t, ino_t>> visited_;
  int64_t skipped_ = 0;
  std::string skipped_names_;
};

}  // namespace

std::vector<CorpusFile> find_text_files(std::span<const fs::path> paths) {
  std::vector<CorpusFile> files;
  for (const fs::path& path : paths) Search(files).add_named(path);
  return files;
}

}  // namespace octavo
