#pragma once

// The steps that change a text's characters: all normalizers, and parts of some pre-tokenizers.

#include <optional>
#include <span>
#include <string>
#include <variant>

#include "text/normal_form.h"
#include "text/tokenizer/character_map.h"
#include "text/tokenizer/editor.h"
#include "text/tokenizer/regex/regex.h"

namespace octavo {

/// The characters on each side of a place where a text may be cut.
struct Neighbours {
  char32_t left = 0;
  char32_t right = 0;
};

// Each step's across() gives the neighbours that a cut has after it. It gives none if the cut could change the step's
// result, or if they depend on more of the text.

struct Replace {
  Regex pattern;
  std::string content;

  void edit(Editor& editor) const;
  std::optional<Neighbours> across(Neighbours sides) const;
};

/// Puts a text in front of each stretch.
struct Prefix {
  std::string text;
  bool unless_present = false;
  bool only_first = false;  ///< only in front of the whole text

  void edit(Editor& editor) const;
  static std::optional<Neighbours> across(Neighbours sides) { return sides; }
};

struct StripSpaces {
  bool left = false;
  bool right = false;

  void edit(Editor& editor) const;
  static std::optional<Neighbours> across(Neighbours sides);
};

struct Normalize {
  NormalForm form;

  void edit(Editor& editor) const;
  std::optional<Neighbours> across(Neighbours sides) const;
};

/// Writes each character by itself as one or more.
struct Respell {
  std::string (*spell)(std::string_view character) = nullptr;

  void edit(Editor& editor) const;
  std::optional<Neighbours> across(Neighbours sides) const;
};

/// Replaces each short grapheme that is in the map, and the characters of the others one by one.
class Remap {
 public:
  explicit Remap(CharacterMap map);

  void edit(Editor& editor) const;
  std::optional<Neighbours> across(Neighbours sides) const;

 private:
  CharacterMap map_;
  bool maps_leaders_ = false;  ///< some key starts with a character that joins the grapheme of any one after it
};

using Rewrite = std::variant<Replace, Prefix, StripSpaces, Normalize, Respell, Remap>;

/// The result is the stretch itself, or lies in `storage`. The `literal` ranges move with the text.
Stretch rewrite(std::span<const Rewrite> steps, Stretch stretch, std::span<Insertion> literal, TextAllowance& allowance,
                std::string& storage);

// For Respell.
std::string in_lower_case(std::string_view character);
std::string with_spaces_if_chinese(std::string_view character);

}  // namespace octavo
