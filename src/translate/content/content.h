#pragma once

#include <functional>
#include <optional>
#include <span>

#include "translate/content/passage.h"

namespace octavo {

enum class Splitting : uint8_t {
  none,        ///< the text is one piece, line breaks and all
  lines,       ///< a piece for each line
  sentences,   ///< a piece for each sentence of each line
  paragraphs,  ///< a piece for each sentence, which may run over a line break
};

}  // namespace octavo

namespace octavo::content {

/// Writes a passage in its format, in such a way that its text stays text. The slots of its codes are filled.
using Writer = std::function<std::string(const Passage&)>;

/// Applies `escape` to each run of text, with the codes in it that are text.
Writer escaping(std::string (*escape)(std::string_view));

/// A text or a file, as the passages to translate and all that stands around them.
class Content {
 public:
  static constexpr size_t kMostCodes = size_t{1} << 20;

  struct Unit {
    Passage passage;
    Splitting splitting = Splitting::sentences;
    Writer write;                         ///< none for plain text
    std::optional<std::string> original;  ///< is written in its place if the translation changes nothing
  };

  /// Refuses more codes and units than one may have.
  static void require_room(size_t count);
  static Content of_text(std::string_view text, Splitting splitting);

  /// Makes codes of the placeholders in its text, and returns its number for a slot.
  size_t add(Unit unit) { return add_nested(std::move(unit), 0); }
  const std::vector<Unit>& units() const { return units_; }

  /// A part of a unit, with the sources in its codes' slots.
  Passage as_written(const Passage& passage) const;
  /// With a translation for each unit.
  std::string write(std::span<const Passage> translations) const;

  std::vector<Frame> parts;                                   ///< one, unless there is `pack`
  std::function<std::string(std::vector<std::string>)> pack;  ///< makes one file of them
  bool is_document = false;  ///< so it has headings and cells, to which a model would add a full stop

 private:
  size_t add_nested(Unit unit, int depth);
  // With no translations, these three take the sources. They set `changed` if any passage differs from its source.
  const Passage& version_of(size_t index, std::span<const Passage> translations, bool& changed) const;
  /// With no slots left. An ICU message gives way to its syntax and its branches.
  Passage filled(const Passage& passage, std::span<const Passage> translations, bool is_branch, bool& changed) const;
  std::string fill(const Frame& frame, std::span<const Passage> translations, bool& changed) const;

  std::vector<Unit> units_;
  size_t codes_ = 0;
};

}  // namespace octavo::content
