#include <unistd.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "io/checksum.h"
#include "io/file.h"
#include "text/characters.h"
#include "workflow/work_folder.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

bool is_source(const fs::path& file) {
  std::error_code absent;
  return file.has_extension() &&
         is_one_of(file.extension().string(),
                   " .py .pyx .sh .bash .awk .js .mjs .cjs .ts .rb .pl .pm .lua .R .jl .php .go ") &&
         fs::is_regular_file(file, absent) && access(file.c_str(), R_OK) == 0;
}

/// The programs that a shell command runs: scripts, `./score`, and the package of `python -m`.
std::vector<fs::path> programs_in(std::string command) {
  std::error_code absent;
  if (fs::is_regular_file(command, absent)) return {command};
  std::ranges::replace(command, '\'', '"');  // which a path reads as quotes
  std::vector<fs::path> programs;
  std::istringstream words(command);
  fs::path folder;
  for (fs::path word, before; words >> word; before = word) {
    const std::string text = word.string().substr(0, word.string().find(';'));
    const fs::path path = folder / (before == "-m" ? text.substr(0, text.find('.')) : text);
    if (before == "cd") folder = path;
    if (before == "-m" && fs::is_directory(path, absent)) programs.push_back(path);
    if (before == "-m" && is_source(path.string() + ".py")) programs.emplace_back(path.string() + ".py");
    // An interpreter in a virtual environment is a link.
    const bool is_own = text.starts_with("./") && fs::is_regular_file(fs::symlink_status(path, absent)) &&
                        access(path.c_str(), X_OK) == 0;
    if (is_own || is_source(path)) programs.push_back(path);
  }
  return programs;
}

/// A program often lies at the top of a project, above its data and its runs, so not every subfolder is entered.
class SourceWalk {
 public:
  explicit SourceWalk(std::string command) : text_(std::move(command)) {}

  void add_program(const fs::path& program) {
    const fs::path path = fs::canonical(program);
    if (fs::is_regular_file(path)) add_file(path, path.filename());
    add_folder(path.parent_path(), "");
  }

  std::string finish() {
    const auto is_mentioned = [&](const auto& folder) {
      return text_.find(folder.first.filename()) != std::string::npos;
    };
    for (auto next = waiting_.begin(); (next = std::ranges::find_if(waiting_, is_mentioned)) != waiting_.end();) {
      const auto [folder, name] = waiting_.extract(next).value();
      add_folder(folder, name);
    }
    return checksum_.hex();
  }

 private:
  void add_file(const fs::path& file, const fs::path& name) {
    const std::string contents = read_file(file);
    checksum_.add(name.string() + ' ' + std::to_string(contents.size()) + ' ');
    checksum_.add(contents);
    text_ += contents;
  }

  /// `name` is its path from the program's folder, which may move.
  void add_folder(const fs::path& folder, const fs::path& name) {
    std::error_code unreadable;
    if (!entered_.insert(fs::canonical(folder, unreadable)).second) return;
    for (const fs::path& entry : std::set<fs::path>(fs::directory_iterator(folder, unreadable), {})) {
      if (entry.filename().string().starts_with('.')) continue;
      if (is_source(entry)) add_file(entry, name / entry.filename());
      if (fs::is_directory(entry, unreadable) && !fs::exists(entry / "pyvenv.cfg", unreadable))
        waiting_.emplace(entry, name / entry.filename());
    }
  }

  Checksum checksum_;
  std::string text_;  ///< of all the sources so far
  std::set<fs::path> entered_;
  std::set<std::pair<fs::path, fs::path>> waiting_;  ///< subfolders, with their names
};

}  // namespace

std::vector<fs::path> scripts_in(const std::string& command) {
  std::vector<fs::path> scripts;
  std::istringstream words(command);
  std::error_code absent;
  for (fs::path word; words >> word;) {
    if ((word.extension() == ".py" || word.extension() == ".sh") && fs::is_regular_file(word, absent))
      scripts.push_back(word);
  }
  return scripts;
}

std::string checksum_of_sources(const std::string& reward) {
  const std::vector<fs::path> programs = programs_in(reward);
  if (programs.empty()) return {};
  SourceWalk walk(reward);
  for (const fs::path& program : programs) walk.add_program(program);
  return walk.finish();
}

}  // namespace octavo
