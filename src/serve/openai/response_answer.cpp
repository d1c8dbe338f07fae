#include "serve/openai/response_answer.h"

#include <fmt/core.h>

#include <ctime>

#include "serve/http/exchange.h"
#include "serve/json_text.h"

namespace octavo::serve {
namespace {

using PartKind = AnswerPart::Kind;

struct ItemWords {
  std::string_view id_prefix;
  std::string_view event;
  std::string_view more_fields;  ///< of those events
};

ItemWords words_for(PartKind kind) {
  if (kind == PartKind::call) return {"fc", "function_call_arguments"};
  if (kind == PartKind::reasoning) return {"rs", "reasoning_text"};
  return {"msg", "output_text", R"(,"logprobs":[])"};
}

std::string text_part_json(const AnswerPart& part) {
  return fmt::format(R"({{"type":"{}","text":{}{}}})", words_for(part.kind).event, json_string(part.text),
                     part.kind == PartKind::content ? R"(,"annotations":[],"logprobs":[])" : "");
}

}  // namespace

ResponseAnswer::ResponseAnswer(const CompletionOptions& options, std::string_view model, const Request& request,
                               OutputText output)
    : output_(std::move(output)),
      streams_(options.stream),
      constants_(fmt::format(R"("id":"resp_{:016x}","object":"response","created_at":{},"model":{},"error":null,)"
                             R"("store":false,"temperature":{},"top_p":{},{})",
                             fresh_bits(), std::time(nullptr), json_string(model), request.sampling.temperature,
                             request.sampling.top_p, options.response_settings)),
      prompt_tokens_(std::ssize(request.prompt)) {}

void ResponseAnswer::send(Exchange& exchange, std::string_view type, std::string_view fields) const {
  if (streams_) exchange.send_named_event(fmt::format("response.{}", type), fields);
}

void ResponseAnswer::start(Exchange& exchange) {
  if (!streams_) return;
  exchange.start_stream();
  for (const char* type : {"created", "in_progress"}) {
    send(exchange, type, R"("response":)" + response_json("in_progress"));
  }
}

bool ResponseAnswer::add(Exchange& exchange, size_t /*index*/, Update update) {
  output_.add(update);
  cached_tokens_ = update.cached_tokens;
  output_tokens_ += std::ssize(update.tokens);
  for (const AnswerPart& part : output_.parts()) {
    const PartKind kind = part.kind == PartKind::arguments ? PartKind::call : part.kind;
    const bool has_streamed = part.kind == PartKind::call && item_ && item_->id == part.id;
    if (item_ && item_->kind != kind) close_item(exchange, "completed");
    if (!item_) open_item(exchange, {kind, "", part.name, part.id});
    if (!has_streamed) extend_item(exchange, part.text);
    if (part.kind == PartKind::call) close_item(exchange, "completed");
  }
  is_cut_short_ = update.finish == Finish::length && !output_.stopped();
  return output_.stopped() || update.finish != Finish::not_yet;
}

void ResponseAnswer::finish(Exchange& exchange) {
  const std::string_view status = is_cut_short_ ? "incomplete" : "completed";
  if (!item_ && closed_count_ == 0) open_item(exchange, {});
  if (item_) close_item(exchange, status);
  if (!streams_) return exchange.reply(response_json(status));
  send(exchange, status, R"("response":)" + response_json(status));
  exchange.end_stream();
}

void ResponseAnswer::open_item(Exchange& exchange, const AnswerPart& first) {
  item_ = {first.kind, "", first.name, first.id};
  item_id_ = fmt::format("{}_{:016x}", words_for(first.kind).id_prefix, fresh_bits());
  send(exchange, "output_item.added",
       fmt::format(R"("output_index":{},"item":{})", closed_count_, item_json("in_progress")));
  if (first.kind == PartKind::call) return;
  send(exchange, "content_part.added", fmt::format(R"({},"part":{})", item_place(), text_part_json(item_.value())));
}

void ResponseAnswer::extend_item(Exchange& exchange, std::string_view text) {
  item_->text += text;
  const ItemWords words = words_for(item_->kind);
  send(exchange, fmt::format("{}.delta", words.event),
       fmt::format(R"({},"delta":{}{})", item_place(), json_string(text), words.more_fields));
}

void ResponseAnswer::close_item(Exchange& exchange, std::string_view status) {
  const ItemWords words = words_for(item_->kind);
  const bool is_call = item_->kind == PartKind::call;
  const std::string key = is_call ? fmt::format(R"("name":{},"arguments")", json_string(item_->name)) : R"("text")";
  send(exchange, fmt::format("{}.done", words.event),
       fmt::format("{},{}:{}{}", item_place(), key, json_string(item_->text), words.more_fields));
  if (!is_call)
    send(exchange, "content_part.done", fmt::format(R"({},"part":{})", item_place(), text_part_json(*item_)));
  const std::string item = item_json(status);
  send(exchange, "output_item.done", fmt::format(R"("output_index":{},"item":{})", closed_count_++, item));
  add_item(closed_items_, item);
  item_.reset();
}

std::string ResponseAnswer::item_place() const {
  return fmt::format(R"("item_id":"{}","output_index":{}{})", item_id_, closed_count_,
                     item_->kind == PartKind::call ? "" : R"(,"content_index":0)");
}

std::string ResponseAnswer::item_json(std::string_view status) const {
  const std::string shared = fmt::format(R"("id":"{}","status":"{}")", item_id_, status);
  if (item_->kind == PartKind::call) {
    return fmt::format(R"({{"type":"function_call",{},"call_id":"{}","name":{},"arguments":{}}})", shared, item_->id,
                       json_string(item_->name), json_string(item_->text));
  }
  const std::string_view own = item_->kind == PartKind::reasoning ? R"("type":"reasoning","summary":[])"
                                                                  : R"("type":"message","role":"assistant")";
  return fmt::format(R"({{{},{},"content":[{}]}})", own, shared, status == "in_progress" ? "" : text_part_json(*item_));
}

std::string ResponseAnswer::response_json(std::string_view status) const {
  std::string json = fmt::format(R"({{{},"status":"{}","incomplete_details":{},"output":[{}])", constants_, status,
                                 status == "incomplete" ? R"({"reason":"max_output_tokens"})" : "null", closed_items_);
  if (status == "completed") json += fmt::format(R"(,"completed_at":{})", std::time(nullptr));
  if (status == "in_progress") return json + '}';
  return json + fmt::format(R"(,"usage":{{"input_tokens":{},"input_tokens_details":{{"cached_tokens":{},)"
                            R"("cache_write_tokens":0}},"output_tokens":{},"output_tokens_details":)"
                            R"({{"reasoning_tokens":{}}},"total_tokens":{}}}}})",
                            prompt_tokens_, cached_tokens_, output_tokens_, output_.reasoning_tokens(),
                            prompt_tokens_ + output_tokens_);
}

}  // namespace octavo::serve
