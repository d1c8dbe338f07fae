#pragma once

#include "translate/content/content.h"

namespace octavo::content {

/// Builds a frame from a format's pieces, in order. Text and codes gather into a passage, until something is kept.
class FrameBuilder {
 public:
  /// Keeps a reference to `content`.
  FrameBuilder(Content& content, Splitting splitting, Writer write)
      : content_(content), splitting_(splitting), write_(std::move(write)) {}

  /// `original` is how the file spells it.
  void add_text(std::string_view text, std::string_view original);
  void add_code(const Code& code) { add_code(code, code.frame); }
  void add_code(Code code, const Frame& original);
  void add_code(Code::Kind kind, std::string_view bytes) { add_code({kind, Frame::of(bytes)}); }
  /// Ends the passage.
  void keep(const Frame& frame);
  void keep(std::string_view bytes) { keep(Frame::of(bytes)); }

  Frame finish();

 private:
  Content& content_;
  Splitting splitting_;
  Writer write_;
  Frame frame_;
  Passage passage_;
  Frame original_;  ///< of the passage
};

}  // namespace octavo::content
