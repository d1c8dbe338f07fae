#pragma once

#include "infer/schedule/request.h"
#include "infer/text_stream.h"
#include "text/chat/answer_reader.h"
#include "text/tokenizer/tokenizer.h"

namespace octavo {

/// The text of one request's output, as its updates come.
class OutputText {
 public:
  /// `continued` is the prompt if the output goes on from its text, and so keeps a leading space. It is empty for an
  /// answer, which is a text of its own.
  OutputText(const Tokenizer& tokenizer, std::span<const int32_t> continued, const std::vector<std::string>& stops,
             AnswerSyntax syntax = {});

  /// Holds back the calls that open so near this many tokens that they may well be cut short.
  void expect_at_most(int64_t tokens) { tokens_left_ = tokens; }

  /// Returns the content that can no longer change. Tokens after a stop are removed from the update.
  std::string add(Update& update);
  /// Of the last update: that content, with the reasoning and the calls in their order.
  const std::vector<AnswerPart>& parts() const { return parts_; }
  int64_t reasoning_tokens() const { return reasoning_tokens_; }

  /// By a stop string, or by the one call that was allowed. The engine does not know of it, so cancel the request.
  bool stopped() const { return stream_.stopped() || reader_.is_done(); }

 private:
  void read(std::string_view text, bool is_last);

  Tokenizer tokenizer_;
  IncrementalDecoder decoder_;
  TextStream stream_;
  AnswerReader reader_;
  std::vector<AnswerPart> parts_;
  int64_t reasoning_tokens_ = 0;
  int64_t tokens_left_ = INT64_MAX;
};

}  // namespace octavo
