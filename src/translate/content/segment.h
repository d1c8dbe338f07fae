#pragma once

// A sentence on its way through a model. The model sees a short stand-in for each atom, and for tags either markers or
// nothing. Whatever it writes, `restore` puts every code back once, properly nested.

#include "translate/content/glossary.h"
#include "translate/content/passage.h"

namespace octavo::content {

class Segment {
 public:
  /// Some of the source's words, as `split_words` gives them with each atom as one.
  struct Span {
    size_t first = 0;
    size_t end = 0;
    std::string text;
    int probe = -1;  ///< which of `probes` is that text
  };
  struct Atom {
    size_t code = 0;
    size_t word = 0;
    std::string stand_in;
  };
  /// A pair of codes. One that is in another sentence is -1.
  struct Pair {
    Span span;
    int64_t open = -1;
    int64_t close = -1;
    bool trails = false;  ///< as a Mark does, if it has no words
    int marker = -1;      ///< the index of its markers, if the model sees it
    std::vector<Pair> inner;
  };
  struct Mark {
    size_t code = 0;
    size_t word = 0;      ///< that follows it
    bool trails = false;  ///< it clings to the word before
  };
  struct Wanted {
    Span span;
    std::string target;
    int contrast = -1;  ///< which of `probes` is the sentence without it
  };

  /// The source has words, and no white space at its ends.
  Segment(Passage source, const Glossary* glossary, bool uses_markers = false);

  /// Adds a probe for each term: the sentence without it. It shows the term's place for a model that cannot translate
  /// the term alone.
  void add_contrasts();

  const Passage& source() const { return source_; }
  /// What the model is to translate.
  const std::string& text() const { return is_plain() ? source_.text : text_; }
  /// For a model that garbles the stand-ins or markers. Empty if there are none.
  const std::string& text_without_atoms() const { return bare_; }
  /// Each term, and the words within each pair of tags that has no markers. Their translations show where those are in
  /// the output.
  const std::vector<std::string>& probes() const { return probes_; }
  /// Those of the glossary that it has, each with its source as it is written here.
  std::vector<Term> terms() const;

  /// Whether it has every stand-in.
  bool is_complete(std::string_view written) const;
  Passage restore(std::string_view output, std::span<const std::string> probe_outputs) const;

 private:
  class Builder;
  class Restorer;

  bool is_plain() const { return text_.empty(); }

  Passage source_;
  Passage before_;  ///< codes that stand outside all the words
  Passage after_;
  std::string text_;
  std::string bare_;
  std::string own_;                   ///< the text without its stand-ins, as it is spaced
  std::vector<size_t> words_before_;  ///< each word and the end, not counting punctuation
  std::vector<Atom> atoms_;
  std::vector<Mark> marks_;
  std::vector<Mark> spaces_;
  std::vector<Wanted> terms_;
  Pair all_;
  std::vector<std::string> probes_;
  bool has_markers_ = false;
};

}  // namespace octavo::content
