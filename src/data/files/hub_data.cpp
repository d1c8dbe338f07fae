#include "data/files/hub_data.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <nlohmann/json.hpp>

#include <map>
#include <mutex>

#include "data/splits.h"
#include "io/hub/hub.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::string_view kPrefix = "hf:";

/// By each file's path in the repository: the split that the data set's card gives it, or nothing.
using Files = std::map<std::string, std::string>;

bool matches(const std::string& file, const std::string& pattern) {
  return file.starts_with(pattern + "/") || file == pattern || fnmatch(pattern.c_str(), file.c_str(), 0) == 0;
}

json as_list(const json& value) { return value.is_array() ? value : json::array({value}); }

/// One commit of a data set.
class DataSet {
 public:
  explicit DataSet(const std::string& name) : name_(name) {
    const size_t at = std::min(name.find('@'), name.size());
    const size_t end = std::min(name.find('/', std::min(name.find('/'), at) + 1), at);
    if (end < at) part_ = name.substr(end + 1, at - end - 1);
    while (part_.ends_with('/')) part_.pop_back();
    std::optional<HubName> parsed = parse_hub_name(name.substr(kPrefix.size(), end - kPrefix.size()) + name.substr(at));
    if (!parsed) reject("{} is no data set's name; write hf:OWNER/NAME, and after it any /SUBSET and @REVISION", name);
    parsed->is_data_set = true;
    listing_ = json::parse(repo_.emplace(*parsed).fetch_listing());
  }

  HubRepo& repo() { return repo_.value(); }

  Files files() const {
    Files all;
    for (const json& entry : listing_.value("siblings", json::array())) {
      const fs::path file = entry.at("rfilename").get<std::string>();
      const auto is_hidden = [](const fs::path& part) { return part.string().starts_with('.'); };  // and so is ..
      if (file.is_relative() && std::ranges::none_of(file, is_hidden) && holds_rows(file) && !is_paperwork({file}))
        all[file];
    }
    const json subset = declared_subset();
    Files chosen = subset.is_null() ? undeclared(all) : declared(all, subset);
    if (chosen.empty()) {
      reject("{} has no files of rows, such as Parquet or JSON{}", name_,
             part_.empty() ? "" : fmt::format(", in {}; name a subset, a folder or a pattern that it has", part_));
    }
    return chosen;
  }

 private:
  /// The card's entry for what is asked for, or null.
  json declared_subset() const {
    const json card = listing_.value("cardData", json());
    json subsets = card.is_object() ? card.value("configs", json::array()) : json::array();
    subsets = as_list(subsets);
    std::vector<std::string> names;
    for (const json& subset : subsets) {
      if (!subset.is_object()) continue;
      const std::string& own = names.emplace_back(subset.value("config_name", "default"));
      const bool is_default = subsets.size() == 1 || own == "default" || subset.value("default", false);
      if (part_.empty() ? is_default : own == part_) return subset;
    }
    if (part_.empty() && !names.empty()) refuse_subsets(names);
    return {};
  }

  static Files declared(const Files& all, const json& subset) {
    const std::string folder = subset.contains("data_dir") ? subset["data_dir"].get<std::string>() + "/" : "";
    Files chosen;
    for (const json& entry : as_list(subset.value("data_files", json("*")))) {
      for (const json& pattern : as_list(entry.is_object() ? entry.at("path") : entry)) {
        for (const auto& [file, none] : all) {
          if (matches(file, folder + pattern.get<std::string>()))
            chosen[file] = entry.is_object() ? entry.value("split", "") : "";
        }
      }
    }
    return chosen;
  }

  Files undeclared(Files files) const {
    if (!part_.empty()) std::erase_if(files, [&](const auto& file) { return !matches(file.first, part_); });
    // The same rows are often there in two formats.
    const auto is_parquet = [](const auto& file) { return file.first.ends_with(".parquet"); };
    if (std::ranges::any_of(files, is_parquet)) std::erase_if(files, std::not_fn(is_parquet));
    std::set<std::string> subsets;  // folders that each have their own training split
    for (const auto& [file, none] : files) {
      if (split_named_by(file) == Split::train && split_named_by(fs::path(file).parent_path()) == Split::unnamed)
        subsets.insert(fs::path(file).parent_path());
    }
    if (part_.empty() && subsets.size() > 1) refuse_subsets({subsets.begin(), subsets.end()});
    return files;
  }

  [[noreturn]] void refuse_subsets(std::vector<std::string> names) const {
    constexpr size_t kShown = 20;
    const size_t count = names.size();
    names.resize(std::min(count, kShown));
    reject("{} has {} subsets ({}{}); name one, as in {}/{}", name_, count, fmt::join(names, ", "),
           count > kShown ? ", ..." : "", name_.substr(0, name_.find('@')), names.back());
  }

  std::string name_;
  std::string part_;
  std::optional<HubRepo> repo_;
  json listing_;
};

/// A name is resolved once in a process, so it keeps to one commit.
template <class Use>
auto with_data_set(const std::string& name, const Use& use) {
  static std::mutex mutex;
  static std::map<std::string, DataSet> known;
  const std::lock_guard lock(mutex);
  try {
    return use(known.try_emplace(name, name).first->second);
  } catch (const UnknownHubRepo& unknown) {
    reject("there is no data set {}: {}", name, unknown.what());
  } catch (const json::exception&) {
    reject("the hub's description of {} is malformed; download its files, and name them", name);
  }
}

}  // namespace

bool names_hub_data(const fs::path& name) {
  std::error_code absent;
  return name.string().starts_with(kPrefix) && !fs::exists(name, absent);
}

fs::path pinned_hub_data(const fs::path& name) {
  const std::string text = name;
  return with_data_set(text, [&](DataSet& set) { return text.substr(0, text.find('@')) + "@" + set.repo().commit(); });
}

FoundFiles fetch_hub_data(const fs::path& name, const SplitChoice& choose) {
  return with_data_set(name, [&](DataSet& set) {
    // The card's word for a split counts as a folder of that name.
    std::map<std::string, std::string> by_shown_path;
    std::vector<CorpusFile> shown;
    for (const auto& [file, split] : set.files())
      by_shown_path[shown.emplace_back(CorpusFile{name / split / file}).path] = file;
    choose(name, shown);
    FoundFiles found{.hold_rows = true};
    for (const CorpusFile& one : shown) {
      const std::string& file = by_shown_path.at(one.path);
      if (!set.repo().fetch(file)) set.repo().refuse_missing(file);
      found.files.push_back(find_file(set.repo().folder() / file));
    }
    set.repo().record_revision();
    return found;
  });
}

}  // namespace octavo
