// docs/deepl.md gives the format.

#include "serve/deepl/glossary_store.h"

#include <fmt/chrono.h>
#include <nlohmann/json.hpp>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>

#include "core/log.h"
#include "io/file.h"
#include "io/json.h"
#include "serve/errors.h"
#include "serve/limits.h"

namespace octavo::serve {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int64_t kGlossaryVersion = 1;
constexpr size_t kMostCompiled = 32;

std::string new_uuid() {
  const std::string digits = random_digits(16);
  return fmt::format("{}-{}-4{}-a{}-{}", digits.substr(0, 8), digits.substr(8, 4), digits.substr(13, 3),
                     digits.substr(17, 3), digits.substr(20));
}

std::string time_now() {
  const auto now = std::chrono::system_clock::now();
  const auto micros = std::chrono::duration_cast<std::chrono::microseconds>(now.time_since_epoch()).count() % 1'000'000;
  return fmt::format("{:%Y-%m-%dT%H:%M:%S}.{:06}Z", fmt::gmtime(std::chrono::system_clock::to_time_t(now)), micros);
}

[[noreturn]] void refuse_unknown_glossary() { throw HttpError(404, "this key has no such glossary"); }

}  // namespace

Dictionary* StoredGlossary::find(const LanguagePair& pair) {
  const auto found = std::ranges::find(dictionaries, pair, &Dictionary::pair);
  return found == dictionaries.end() ? nullptr : &*found;
}

fs::path GlossaryStore::file_of(const std::string& owner, const std::string& id) const {
  if (!is_plain_id(id)) refuse_unknown_glossary();
  return folder_.path() / owner / (id + ".jsonl");
}

void GlossaryStore::write(const std::string& owner, StoredGlossary& glossary) const {
  json head{{"format_version", kGlossaryVersion},
            {"name", glossary.name},
            {"created", glossary.created},
            {"dictionaries", json::array()}};
  std::string lines;
  size_t all = 0;
  for (Dictionary& dictionary : glossary.dictionaries) {
    all += dictionary.terms.size();
    dictionary.count = std::ssize(dictionary.terms);
    head["dictionaries"].push_back(
        {{"from", dictionary.pair.from}, {"to", dictionary.pair.to}, {"count", dictionary.count}});
    json terms = json::array();
    for (const auto& [source, target] : dictionary.terms) terms.push_back(json::array({source, target}));
    lines += terms.dump() + '\n';
  }
  if (all > content::kMostTerms || lines.size() > 2 * kMostBodyBytes)
    reject("the glossary would have over {} terms or {}; divide it", format_count(content::kMostTerms),
           format_bytes(2 * kMostBodyBytes));
  folder_.prepare(owner);
  write_file_atomically(file_of(owner, glossary.id), head.dump() + '\n' + lines);
}

StoredGlossary GlossaryStore::read(const std::string& owner, const std::string& id, bool with_terms) const {
  std::ifstream file(file_of(owner, id));
  if (!file) refuse_unknown_glossary();
  const auto next = [&] {
    std::string line;
    std::getline(file, line);
    return json::parse(line);
  };
  try {
    const json head = next();
    refuse_newer_format(head, kGlossaryVersion, "the glossary " + id);
    StoredGlossary glossary{id, head.at("name"), head.at("created")};
    for (const json& one : head.at("dictionaries")) {
      Dictionary& dictionary =
          glossary.dictionaries.emplace_back(Dictionary{{one.at("from"), one.at("to")}, one.at("count")});
      for (const json& term : with_terms ? next() : json::array()) dictionary.terms.push_back({term.at(0), term.at(1)});
    }
    return glossary;
  } catch (const json::exception&) {
    fail("the file of the glossary {} is damaged; delete the glossary, and create it again", id);
  }
}

std::vector<StoredGlossary> GlossaryStore::list(const std::string& owner) const {
  std::vector<StoredGlossary> all;
  for (const fs::path& file : folder_.files_of(owner, ".jsonl")) {
    try {
      all.push_back(read(owner, file.stem(), false));
    } catch (const Error& error) {
      warn("a glossary is left out of a list: {}", error.what());
    }
  }
  std::ranges::sort(all, {}, &StoredGlossary::created);
  return all;
}

StoredGlossary GlossaryStore::create(const std::string& owner, StoredGlossary glossary) {
  const std::lock_guard lock(writing_);
  if (folder_.files_of(owner, ".jsonl").size() >= kMostGlossaries)
    throw HttpError(
        456, fmt::format("this key has {} glossaries, which is the most; delete one", format_count(kMostGlossaries)));
  glossary.id = new_uuid();
  glossary.created = time_now();
  write(owner, glossary);
  return glossary;
}

StoredGlossary GlossaryStore::update(const std::string& owner, const std::string& id,
                                     const std::function<void(StoredGlossary&)>& change) {
  const std::lock_guard lock(writing_);
  StoredGlossary glossary = read(owner, id, true);
  change(glossary);
  write(owner, glossary);
  return glossary;
}

void GlossaryStore::remove(const std::string& owner, const std::string& id) {
  const std::lock_guard lock(writing_);
  std::error_code ignored;
  if (!fs::remove(file_of(owner, id), ignored)) refuse_unknown_glossary();
  sync_path(folder_.path() / owner);
}

std::shared_ptr<const content::Glossary> GlossaryStore::compile(const std::string& owner,
                                                                std::span<const std::string> ids,
                                                                const LanguagePair& pair,
                                                                std::vector<content::Term> first_terms) {
  // Another server on the same folder may have changed a file.
  std::string key = fmt::format("{} {} {}", owner, pair.from, pair.to);
  for (const std::string& id : ids) {
    struct stat status {};
    if (stat(file_of(owner, id).c_str(), &status) != 0) refuse_unknown_glossary();
    key += fmt::format(" {} {} {} {}.{}", id, status.st_ino, status.st_size, status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec);
  }
  const bool is_kept = first_terms.empty();
  if (const std::lock_guard lock(caching_); is_kept) {
    const auto found =
        std::ranges::find(compiled_, key, [](const auto& entry) -> const std::string& { return entry.first; });
    if (found != compiled_.end()) {
      compiled_.splice(compiled_.begin(), compiled_, found);
      return found->second;
    }
  }
  for (const std::string& id : ids) {
    StoredGlossary stored = read(owner, id, true);
    Dictionary* dictionary = stored.find(pair);
    if (dictionary == nullptr)
      reject("the glossary {} has no terms from {} to {}; add some, or leave it out", id, pair.from, pair.to);
    std::ranges::move(dictionary->terms, std::back_inserter(first_terms));
  }
  auto glossary = std::make_shared<const content::Glossary>(first_terms);
  if (const std::lock_guard lock(caching_); is_kept) {
    compiled_.emplace_front(key, glossary);
    if (compiled_.size() > kMostCompiled) compiled_.pop_back();
  }
  return glossary;
}

}  // namespace octavo::serve
