#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "serve/deepl/state_folder.h"
#include "translate/content/glossary.h"
#include "translate/translation.h"

namespace octavo::serve {

struct Dictionary {
  LanguagePair pair;  ///< without regions
  int64_t count = 0;
  std::vector<content::Term> terms;
};

struct StoredGlossary {
  std::string id;
  std::string name;
  std::string created;  ///< in ISO 8601
  std::vector<Dictionary> dictionaries;

  /// Null if it has none.
  Dictionary* find(const LanguagePair& pair);
};

/// A file for each glossary, which is on the disk before a change is answered. Safe to share between threads. Another
/// owner's glossary is a 404, as one that does not exist.
class GlossaryStore {
 public:
  explicit GlossaryStore(const std::filesystem::path& state) : folder_(state, "glossaries") {}

  /// Gives it its id and its time.
  StoredGlossary create(const std::string& owner, StoredGlossary glossary);
  StoredGlossary read(const std::string& owner, const std::string& id, bool with_terms) const;
  /// The oldest first, without their terms.
  std::vector<StoredGlossary> list(const std::string& owner) const;
  StoredGlossary update(const std::string& owner, const std::string& id,
                        const std::function<void(StoredGlossary&)>& change);
  void remove(const std::string& owner, const std::string& id);

  /// Of these, the first that has a term decides. Refuses one that lacks the pair.
  std::shared_ptr<const content::Glossary> compile(const std::string& owner, std::span<const std::string> ids,
                                                   const LanguagePair& pair, std::vector<content::Term> first_terms);

 private:
  std::filesystem::path file_of(const std::string& owner, const std::string& id) const;
  void write(const std::string& owner, StoredGlossary& glossary) const;

  StateFolder folder_;
  std::mutex writing_;
  std::mutex caching_;
  std::list<std::pair<std::string, std::shared_ptr<const content::Glossary>>> compiled_;  ///< the last used first
};

}  // namespace octavo::serve
