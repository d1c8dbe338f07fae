#include "translate/engine/translation_memory.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "data/rows.h"
#include "text/characters.h"
#include "text/nfc.h"
#include "translate/detection.h"
#include "translate/languages.h"

namespace octavo {
namespace {

std::string memory_key(const LanguagePair& pair, std::string_view source) {
  return fmt::format("{} {} {} {}", without_region(pair.from), without_region(pair.to), script_of(pair.to),
                     to_nfc(trim(source)));
}

/// With each of the source's codes that is no text, where the target spells it.
std::optional<content::Passage> with_tags(std::string_view target, const content::Passage& source) {
  using content::Code;
  struct Tag {
    const Code* code;
    const Code* opener;  ///< of one that closes
  };
  std::vector<Tag> left;
  std::vector<const Code*> open;
  for (const Code& code : source.codes) {
    if (code.is_text) continue;
    if (code.frame.bytes.empty() || (code.kind == Code::Kind::close && open.empty())) return {};
    left.push_back({&code, code.kind == Code::Kind::close ? open.back() : nullptr});
    if (code.kind == Code::Kind::open) open.push_back(&code);
    if (code.kind == Code::Kind::close) open.pop_back();
  }
  content::Passage result;
  for (size_t at = 0; at < target.size() && !left.empty();) {
    const auto tag = std::ranges::find_if(left, [&](const Tag& one) {
      return target.substr(at).starts_with(one.code->frame.bytes) &&
             (one.opener == nullptr || (!open.empty() && open.back() == one.opener));
    });
    if (tag == left.end()) {
      ++at;
      continue;
    }
    result.add_text(target.substr(0, at));
    result.add_code(*tag->code);
    target.remove_prefix(std::exchange(at, 0) + tag->code->frame.bytes.size());
    if (tag->code->kind == Code::Kind::open) open.push_back(tag->code);
    if (tag->opener != nullptr) open.pop_back();
    left.erase(tag);
  }
  result.add_text(target);
  return left.empty() && open.empty() ? std::optional(result) : std::nullopt;
}

}  // namespace

TranslationMemory::TranslationMemory(std::span<const std::filesystem::path> files, const std::string& encoding,
                                     const LanguagePair& pair) {
  for (const std::filesystem::path& file : files) {
    try {
      read(file, {.encoding = encoding});  // its own languages come first, since they tell scripts apart
    } catch (const InputError&) {
      if (pair.from.empty() || pair.to.empty()) throw;
      read(file, {.from = pair.from, .to = pair.to, .encoding = encoding});
    }
  }
}

void TranslationMemory::read(const std::filesystem::path& file, const RowOptions& options) {
  const std::unique_ptr<RowReader> reader = RowReader::open(file, options);
  while (const std::optional<DataRow> row = reader->next()) {
    const auto* unit = std::get_if<TranslationRow>(&*row);
    if (unit == nullptr)
      reject("{}: the row is no translation; give --memory only pairs of sentences", reader->place());
    const LanguagePair pair = LanguagePair{unit->from, unit->to}.canonical();
    targets_[memory_key(pair, unit->source)] = trim(unit->target);
    targets_.try_emplace(memory_key(pair.reversed(), unit->target), trim(unit->source));
  }
}

std::optional<content::Passage> TranslationMemory::find_whole(const LanguagePair& pair,
                                                              const content::Passage& source) const {
  std::string spelled;
  source.visit([&](std::string_view text) { spelled += text; },
               [&](const content::Code& code) { spelled += code.frame.bytes; });
  const std::string* target = content::has_words(spelled) ? find(pair, spelled) : nullptr;
  return target == nullptr ? std::nullopt : with_tags(*target, source);
}

const std::string* TranslationMemory::find(const LanguagePair& pair, std::string_view source) const {
  const auto found = empty() ? targets_.end() : targets_.find(memory_key(pair, source));
  return found == targets_.end() ? nullptr : &found->second;
}

}  // namespace octavo
