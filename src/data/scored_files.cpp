#include "data/scored_files.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "data/files/line_stream.h"
#include "text/characters.h"

namespace octavo {

std::vector<ScoredSentence> read_scored_files(const std::filesystem::path& hypotheses,
                                              std::span<const std::filesystem::path> references,
                                              std::string_view encoding) {
  std::vector<std::filesystem::path> paths{hypotheses};
  paths.insert(paths.end(), references.begin(), references.end());
  std::vector<std::vector<std::string>> files(paths.size());
  std::ranges::transform(paths, files.begin(), [&](const auto& path) { return read_lines(path, encoding); });

  const size_t shortest = std::ranges::min_element(files, {}, &std::vector<std::string>::size) - files.begin();
  const size_t count = files[shortest].size();
  if (count == 0) reject("{} is empty; give it a line for each sentence", paths[shortest].string());
  for (size_t file = 0; file < files.size(); ++file) {
    const auto is_blank = [](const std::string& line) { return trim(line).empty(); };
    if (std::ranges::all_of(std::span(files[file]).subspan(count), is_blank)) continue;
    reject("{} has {} and {} has {}, but each translation needs its reference on the same line; align them",
           paths[shortest].string(), format_count(std::ssize(files[shortest]), "line"), paths[file].string(),
           format_count(std::ssize(files[file]), "line"));
  }

  std::vector<ScoredSentence> sentences(count);
  for (size_t line = 0; line < count; ++line) {
    sentences[line].hypothesis = std::move(files[0][line]);
    for (size_t file = 1; file < files.size(); ++file)
      sentences[line].references.push_back(std::move(files[file][line]));
  }
  return sentences;
}

}  // namespace octavo
