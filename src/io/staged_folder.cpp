#include "io/staged_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

#include "io/file.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

/// Followed by the name of a whole folder that is being replaced.
constexpr std::string_view kAsidePrefix = ".octavo-old-";

/// In a staged folder, the names of the files that are being moved into its parent, the last one first.
constexpr const char* kMoveList = ".octavo-moving";

fs::path without_final_slash(const fs::path& path) { return path.has_filename() ? path : path.parent_path(); }

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// For hidden things only: what cannot be removed now does no harm, and remove_leftovers() tries again.
void discard(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

/// Takes back the files of a move into the parent that did not get to its last one.
void undo_unfinished_move(const fs::path& staged) {
  // In a folder that users share, another's list must not decide what goes.
  if (struct stat status{}; lstat(staged.c_str(), &status) != 0 || status.st_uid != geteuid()) return;
  std::ifstream names(staged / kMoveList);
  std::string name;
  if (!std::getline(names, name) || !is_present(staged / name)) return;
  while (std::getline(names, name)) {
    const bool is_plain = !name.empty() && !name.starts_with('.') && name.find('/') == std::string::npos;
    if (is_plain && !is_present(staged / name)) discard(folder_of(staged) / name);
  }
}

/// For file systems that cannot swap two names, such as NFS. If the process dies between the two renames, the old
/// folder is still whole, and remove_leftovers() puts it back.
void replace_in_two_steps(const fs::path& staged, const fs::path& target) {
  const fs::path aside = folder_of(target) / (std::string(kAsidePrefix) + target.filename().string());
  remove_folder_atomically(aside);
  if (std::rename(target.c_str(), aside.c_str()) != 0) fail_to("replace", target, errno);
  if (std::rename(staged.c_str(), target.c_str()) != 0) {
    const int code = errno;
    std::rename(aside.c_str(), target.c_str());
    fail_to("replace", target, code);
  }
  remove_folder_atomically(aside);
}

}  // namespace

StagedFolder::StagedFolder(const fs::path& target)
    : target_(without_final_slash(target)), staged_(temporary_beside(target_)), heartbeat_(staged_) {
  create_folder(staged_);
}

StagedFolder::~StagedFolder() {
  undo_unfinished_move(staged_);
  discard(staged_);
}

void StagedFolder::commit() {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(staged_)) sync_path(entry.path());
  sync_path(staged_);
  if (!is_present(target_)) {
    if (std::rename(staged_.c_str(), target_.c_str()) != 0) fail_to("write", target_, errno);
  } else if (renameat2(AT_FDCWD, staged_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) != 0) {
    replace_in_two_steps(staged_, target_);
  }
  sync_path(folder_of(target_));
  discard(staged_);  // after a swap, this is the old folder
}

void StagedFolder::commit_into_parent(const fs::path& last) {
  std::vector<fs::path> files(fs::directory_iterator(staged_), {});
  for (const fs::path& file : files) sync_path(file);
  std::ranges::partition(files, [&](const fs::path& file) { return file.filename() != last; });
  std::string names;
  for (const fs::path& file : files) names.insert(0, file.filename().string() + "\n");
  write_file_atomically(staged_ / kMoveList, names);
  for (const fs::path& file : files) {
    const fs::path moved = folder_of(target_) / file.filename();
    if (std::rename(file.c_str(), moved.c_str()) != 0) fail_to("write", moved, errno);
    sync_path(folder_of(target_));
  }
}

void remove_folder_atomically(const fs::path& path) {
  const fs::path folder = without_final_slash(path);
  if (!is_present(folder)) return;
  const fs::path hidden = temporary_beside(folder);
  if (std::rename(folder.c_str(), hidden.c_str()) != 0) fail_to("remove", folder, errno);
  sync_path(folder_of(folder));
  discard(hidden);
}

void remove_leftovers(const fs::path& parent) {
  std::error_code missing;
  const std::vector<fs::path> entries(fs::directory_iterator(parent, missing), {});
  for (const fs::path& entry : entries) {
    const std::string name = entry.filename();
    if (name.starts_with(kTemporaryPrefix)) discard(entry);
    if (!name.starts_with(kAsidePrefix)) continue;
    const fs::path target = parent / name.substr(kAsidePrefix.size());
    if (is_present(target)) {
      remove_folder_atomically(entry);
    } else if (std::rename(entry.c_str(), target.c_str()) != 0) {
      fail_to("restore", target, errno);
    }
  }
}

void remove_abandoned(const fs::path& parent) {
  std::error_code ignored;
  const std::vector<fs::path> entries(fs::directory_iterator(parent, ignored), {});
  for (const fs::path& entry : entries) {
    if (!entry.filename().string().starts_with(kTemporaryPrefix)) continue;
    // A staged file has no heartbeat, so only its own machine can tell.
    if (fs::is_directory(entry, ignored) ? is_in_use(entry) : owner_of(entry) != Owner::ended) continue;
    // An owner that was only suspended must find its folder gone, and not half empty.
    const fs::path taken = temporary_beside(entry);
    if (std::rename(entry.c_str(), taken.c_str()) != 0) continue;
    undo_unfinished_move(taken);
    discard(taken);
  }
}

}  // namespace octavo
