#include "translate/formats/frame_builder.h"

#include <utility>

namespace octavo::content {

void FrameBuilder::add_text(std::string_view text, std::string_view original) {
  passage_.add_text(text);
  original_.bytes += original;
}

void FrameBuilder::add_code(Code code, const Frame& original) {
  original_.append(original);
  passage_.add_code(std::move(code));
  Content::require_room(passage_.codes.size());
}

void FrameBuilder::keep(const Frame& frame) {
  Passage passage = std::exchange(passage_, {});
  const Frame original = std::exchange(original_, {});
  if (has_words(passage.text)) {
    frame_.insert(content_.add({std::move(passage), splitting_, write_,
                                original.slots.empty() ? std::optional(original.bytes) : std::nullopt}));
  } else {
    frame_.append(original);
  }
  frame_.append(frame);
}

Frame FrameBuilder::finish() {
  keep("");
  return std::exchange(frame_, {});
}

}  // namespace octavo::content
