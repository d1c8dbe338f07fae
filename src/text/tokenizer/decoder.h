#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/tokenizer/editor.h"
#include "text/tokenizer/regex/regex.h"

namespace octavo {

/// The steps of the library's decoders. Each turns a list of tokens into another, and the last list is joined.
namespace decoding {

/// Joins all tokens into one.
struct Fuse {};
/// Reads each token as GPT-2 spells bytes.
struct Bytes {};
/// Joins each run of tokens such as `<0x41>` into one token of those bytes.
struct ByteRuns {};

struct Substitute {
  Regex pattern;
  std::string content;
  std::string in_first_token;
};

/// Takes up to so many of a character off each end of each token.
struct Strip {
  std::string character;
  size_t start = 0;
  size_t stop = 0;
};

/// Puts a space before each token but the first, or else takes this prefix off it.
struct Spaces {
  std::optional<std::string> prefix;
};

/// Makes this a space, or in the last token drops it.
struct WordEnd {
  explicit WordEnd(std::string text) : suffix(std::move(text)), pattern(Regex::of_text(suffix)) {}

  std::string suffix;
  Regex pattern;
};

using Step = std::variant<Fuse, Bytes, ByteRuns, Substitute, Strip, Spaces, WordEnd>;

/// The byte that a token such as `<0x0A>` stands for.
std::optional<char> fallback_byte(std::string_view spelling);

}  // namespace decoding

/// Runs those steps over one text, a token at a time. Each holds back only what later tokens could still change.
class TokenDecoder {
 public:
  /// The steps must outlive it. With `inside`, it decodes as in the middle of a text, and may go on after finish().
  explicit TokenDecoder(std::span<const decoding::Step> steps, bool inside = false);

  /// Appends raw bytes, which may stop inside a character.
  void add(std::string_view token, std::string& text);
  /// Appends what was held back.
  void finish(std::string& text);
  /// Forgets the text that was held back, though not a space that the next token brings.
  void drop_held_text();

 private:
  /// A step's place in its list of tokens.
  struct Stage {
    std::string held;
    std::optional<std::string> last_end;  ///< of a WordEnd: the last token, from its first suffix on
    size_t count = 0;        ///< what a Strip took off this token, or the bytes that a Substitute has looked at
    bool is_first = true;    ///< no token has ended yet
    bool is_in_run = false;  ///< it has begun a token that only a later one, or the end, can close
    bool is_fused = false;   ///< its one token is the whole text
  };

  /// Hands the next bytes of a token to the step with this index.
  void pass(size_t index, std::string_view bytes, bool ends_token);

  void run(const decoding::Fuse& step, size_t index, bool ends_token);
  void run(const decoding::Bytes& step, size_t index, bool ends_token);
  void run(const decoding::ByteRuns& step, size_t index, bool ends_token);
  void run(const decoding::Substitute& step, size_t index, bool ends_token);
  void run(const decoding::Strip& step, size_t index, bool ends_token);
  void run(const decoding::Spaces& step, size_t index, bool ends_token);
  void run(const decoding::WordEnd& step, size_t index, bool ends_token);

  /// Hands on the first bytes that a step holds.
  void release(size_t index, size_t count, bool ends_token);
  std::string replaced(std::string_view bytes, const Regex& pattern, std::string_view content);

  std::span<const decoding::Step> steps_;
  std::vector<Stage> stages_;
  TextAllowance allowance_;
  std::string* text_ = nullptr;
  bool inside_;
};

}  // namespace octavo
