#include "data/leaks.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/log.h"
#include "data/splits.h"
#include "io/checksum.h"

namespace octavo {
namespace {

/// Knows files by their contents, and reads only those whose sizes match.
class FileSet {
 public:
  explicit FileSet(std::span<const Input> inputs) {
    for (const Input& input : inputs) {
      for (const CorpusFile& file : input.files) {
        ids_.insert(id_of(file));
        unread_.emplace(file.bytes, file.path);
        sizes_.insert(file.bytes);
      }
    }
  }

  bool contains(const CorpusFile& file) {
    if (!sizes_.contains(file.bytes)) return false;
    if (ids_.contains(id_of(file))) return true;
    while (auto same_size = unread_.extract(file.bytes)) checksums_.insert(checksum_of_file(same_size.mapped()));
    return checksums_.contains(checksum_of_file(file.path));
  }

 private:
  using FileId = std::pair<dev_t, ino_t>;

  static FileId id_of(const CorpusFile& file) {
    struct stat status {};
    stat(file.path.c_str(), &status);
    return {status.st_dev, status.st_ino};
  }

  std::set<FileId> ids_;
  std::set<int64_t> sizes_;
  std::multimap<int64_t, std::string> unread_;  ///< by size
  std::set<std::string> checksums_;
};

}  // namespace

KeptApart keep_apart(std::vector<Input>& train, std::span<const Input> valid) {
  if (valid.empty()) return {};
  FileSet measured(valid);
  const auto is_measured = [&](const CorpusFile& file) { return measured.contains(file); };
  const auto is_all_measured = [&](const Input& input) { return std::ranges::all_of(input.files, is_measured); };
  if (std::ranges::all_of(train, is_all_measured)) return {.is_all_validated = true};
  KeptApart kept;
  for (Input& input : train) {
    if (input.kind == Input::Kind::parallel || (input.has_examples() && is_all_measured(input))) continue;
    const auto count = static_cast<int64_t>(std::erase_if(input.files, is_measured));
    if (count > 0) note("Training leaves out the {} of {} that --valid has.", format_count(count, "file"), input.name);
    input.held_out_files += count;
    kept.files += count;
  }
  std::erase_if(train, [](const Input& input) { return input.files.empty(); });
  return kept;
}

void warn_of_named_splits(std::span<const std::filesystem::path> paths, std::span<const std::filesystem::path> valid) {
  if (std::ranges::find(paths, Split::train, split_named_by) == paths.end()) return;
  for (const std::filesystem::path& path : paths) {
    if (split_named_by(path) <= Split::train || std::ranges::find(valid, path) != valid.end()) continue;
    warn("--data names {}, so it is trained on; if it is to be held out, leave it out or name its folder",
         path.string());
  }
}

}  // namespace octavo
