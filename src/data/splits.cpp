#include "data/splits.h"

#include <algorithm>
#include <set>

#include "core/log.h"
#include "text/characters.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

Split split_of_word(std::string_view word) {
  if (is_one_of(word, " train training ")) return Split::train;
  if (is_one_of(word, " valid validation val dev eval evaluation heldout holdout ")) return Split::valid;
  return is_one_of(word, " test testing devtest ") ? Split::test : Split::unnamed;
}

/// What one part of a path says.
struct Name {
  Split split = Split::unnamed;
  bool is_plain = true;  ///< before its first dot, it has only the split's word and numbers
  std::string others;    ///< its other words, which the names of a data set's splits share
};

Name read_name(const std::string& part) {
  std::string text = lower_case(part);
  for (const char* parted : {"held-out", "held_out", "hold-out", "hold_out"}) {
    if (const size_t at = text.find(parted); at != std::string::npos) text.erase(at + 4, 1);
  }
  constexpr std::string_view kGaps = " ._-0123456789";
  const size_t dot = text.find('.');
  Name name;
  for (size_t at = text.find_first_not_of(kGaps); at != std::string::npos;) {
    const size_t end = text.find_first_of(kGaps, at);
    const std::string word = text.substr(at, end - at);
    if (const Split split = split_of_word(word); split != Split::unnamed && name.split == Split::unnamed) {
      name.split = split;
      name.is_plain = name.is_plain && at < dot;
    } else {
      name.is_plain = name.is_plain && (at > dot || is_one_of(word, " of set split data "));
      name.others += word + ' ';
    }
    at = text.find_first_not_of(kGaps, end);
  }
  return name;
}

/// Of the parts of a file's path below `folder`, the one that says most. A plain name of a held-out split wins.
Name name_in(const fs::path& folder, const CorpusFile& file) {
  const auto weight = [](const Name& name) {
    return name.split == Split::unnamed ? 0 : !name.is_plain ? 1 : name.split == Split::train ? 2 : 3;
  };
  Name best;
  for (const fs::path& part : fs::path(file.path.substr(folder.native().size()))) {
    if (Name name = read_name(part); weight(name) >= std::max(weight(best), 1)) best = std::move(name);
  }
  return best;
}

/// One for each file.
std::vector<Split> find_splits(const fs::path& folder, const std::vector<CorpusFile>& files) {
  std::vector<Split> splits(files.size());
  std::vector<std::pair<size_t, Name>> doubtful;
  std::set<std::string> trained;
  bool has_plain_train = false;
  for (size_t index = 0; index < files.size(); ++index) {
    Name name = name_in(folder, files[index]);
    if (name.split == Split::unnamed) continue;
    has_plain_train = has_plain_train || (name.is_plain && name.split == Split::train);
    if (name.split == Split::train) trained.insert(name.others);
    if (name.is_plain || name.split == Split::train) {
      splits[index] = name.split;
    } else {
      doubtful.emplace_back(index, std::move(name));
    }
  }
  // wiki.test.txt is a split beside wiki.train.txt, but acid-test.txt may be a book.
  for (const auto& [index, name] : doubtful) {
    if (has_plain_train || trained.contains(name.others)) splits[index] = name.split;
  }
  return splits;
}

bool is_held_out(Split split) { return split == Split::valid || split == Split::test; }

template <class Keeps>
void keep_splits(std::vector<CorpusFile>& files, const std::vector<Split>& splits, const Keeps& keeps) {
  std::vector<CorpusFile> kept;
  for (size_t index = 0; index < files.size(); ++index) {
    if (keeps(splits[index])) kept.push_back(std::move(files[index]));
  }
  files = std::move(kept);
}

}  // namespace

Split split_named_by(const fs::path& path) {
  const Name name = read_name((path.has_filename() ? path : path.parent_path()).filename());
  return name.is_plain ? name.split : Split::unnamed;
}

int64_t leave_out_held_out_splits(const fs::path& folder, std::vector<CorpusFile>& files) {
  const std::vector<Split> splits = find_splits(folder, files);
  const int64_t count = std::ranges::count_if(splits, is_held_out);
  if (count == 0 || count == std::ssize(files)) return 0;
  note("Leaving out {} in the validation or test split of {}: {}{}. To train on a split, name it with --data.",
       format_count(count, "file"), folder.string(),
       files[std::ranges::find_if(splits, is_held_out) - splits.begin()].path, count > 1 ? " and more" : "");
  keep_splits(files, splits, [](Split split) { return !is_held_out(split); });
  return count;
}

void keep_held_out_split(const fs::path& folder, std::vector<CorpusFile>& files) {
  const std::vector<Split> splits = find_splits(folder, files);
  const auto has = [&](Split split) { return std::ranges::find(splits, split) != splits.end(); };
  const Split wanted = has(Split::valid) ? Split::valid : Split::test;
  if (!has(Split::train) || !has(wanted)) return;
  keep_splits(files, splits, [&](Split split) { return split == wanted; });
  note("Measuring only the {} split of {}: {}. To measure another, name it.",
       wanted == Split::valid ? "validation" : "test", folder.string(), format_count(std::ssize(files), "file"));
}

}  // namespace octavo
