#pragma once

#include "infer/schedule/request.h"
#include "infer/text_stream.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo {

/// The text of one request's output, as its updates come.
class OutputText {
 public:
  /// `continued` is the prompt if the output goes on from its text, and so keeps a leading space. It is empty for an
  /// answer, which is a text of its own.
  OutputText(const Tokenizer& tokenizer, std::span<const int32_t> continued, std::vector<std::string> stops);

  /// Returns the text that can no longer change. Tokens after a stop string are removed from the update.
  std::string add(Update& update);

  /// By a stop string. The engine does not know of it, so cancel the request.
  bool stopped() const { return stream_.stopped(); }

 private:
  IncrementalDecoder decoder_;
  TextStream stream_;
};

}  // namespace octavo
