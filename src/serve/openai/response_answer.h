#pragma once

#include "infer/output_text.h"
#include "serve/answer.h"
#include "serve/openai/openai_request.h"

namespace octavo::serve {

/// The answer of /v1/responses, whole or as a stream of named events.
class ResponseAnswer : public Answer {
 public:
  ResponseAnswer(const CompletionOptions& options, std::string_view model, const Request& request, OutputText output);

  void start(Exchange& exchange) override;
  bool add(Exchange& exchange, size_t index, Update update) override;
  void finish(Exchange& exchange) override;

 private:
  void open_item(Exchange& exchange, const AnswerPart& first);
  void extend_item(Exchange& exchange, std::string_view text);
  void close_item(Exchange& exchange, std::string_view status);
  std::string item_json(std::string_view status) const;
  /// The fields that say which item, and which of its parts, an event is about.
  std::string item_place() const;
  std::string response_json(std::string_view status) const;
  /// `type` lacks its `response.`, and `fields` is the inside of an object.
  void send(Exchange& exchange, std::string_view type, std::string_view fields) const;

  OutputText output_;
  bool streams_;
  std::string constants_;  ///< the fields that are the same in each state of the response
  std::optional<AnswerPart> item_;
  std::string item_id_;
  std::string closed_items_;  ///< the inside of a list
  int64_t closed_count_ = 0;
  int64_t prompt_tokens_;
  int64_t cached_tokens_ = 0;
  int64_t output_tokens_ = 0;
  bool is_cut_short_ = false;
};

}  // namespace octavo::serve
