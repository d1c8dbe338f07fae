#include "translate/engine/translation_memory.h"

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

}  // namespace

TranslationMemory::TranslationMemory(std::span<const std::filesystem::path> files, const std::string& encoding) {
  for (const std::filesystem::path& file : files) {
    const std::unique_ptr<RowReader> reader = RowReader::open(file, {.encoding = encoding});
    while (const std::optional<DataRow> row = reader->next()) {
      const auto* unit = std::get_if<TranslationRow>(&*row);
      if (unit == nullptr)
        reject("{}: the row is no translation; give --memory only pairs of sentences", reader->place());
      const LanguagePair pair = LanguagePair{unit->from, unit->to}.canonical();
      targets_[memory_key(pair, unit->source)] = trim(unit->target);
      targets_.try_emplace(memory_key(pair.reversed(), unit->target), trim(unit->source));
    }
  }
}

const std::string* TranslationMemory::find(const LanguagePair& pair, std::string_view source) const {
  const auto found = empty() ? targets_.end() : targets_.find(memory_key(pair, source));
  return found == targets_.end() ? nullptr : &found->second;
}

}  // namespace octavo
