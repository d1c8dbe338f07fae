#include "text/tokenizer/editor.h"

#include <algorithm>

#include "core/error.h"

namespace octavo {

void Editor::keep_until(size_t end) {
  for (; has_landmark_before(end + 1); ++moved_) landmark() += result_.size() - done_;
  if (done_ < stretch_.head) head_ = result_.size() + std::min(stretch_.head, end) - done_;
  result_.append(stretch_.text.data() + done_, end - done_);
  done_ = end;
}

void Editor::replace(size_t begin, size_t end, std::string_view content) {
  allowance_.growth -= std::ssize(content) - static_cast<int64_t>(end - begin);
  if (allowance_.growth < 0) {
    reject("the tokenizer makes this text over {} times as long; mend the replacements in tokenizer.json",
           TextAllowance::kMostGrowth);
  }
  if (!changed_) result_.reserve(stretch_.text.size() + stretch_.text.size() / 2);
  changed_ = true;
  keep_until(begin);
  for (; has_landmark_before(end); ++moved_) landmark() = result_.size() + (moved_ % 2 == 0 ? 0 : content.size());
  result_ += content;
  if (stretch_.head > 0 && end <= stretch_.head) head_ = result_.size();
  done_ = end;
}

void Editor::respell(size_t begin, size_t end, std::string_view content) {
  replace(begin, end, content);
  if (begin < stretch_.head) head_ = result_.size();
}

Stretch Editor::finish(std::string& storage) {
  if (!changed_) return stretch_;
  keep_until(stretch_.text.size());
  storage = std::move(result_);
  return {storage, head_, stretch_.after_cut};
}

}  // namespace octavo
