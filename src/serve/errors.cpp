#include "serve/errors.h"

#include "core/log.h"
#include "serve/http/exchange.h"
#include "serve/json_text.h"
#include "text/utf8.h"

namespace octavo::serve {
namespace {

/// A message may quote the request.
std::string shortened(std::string_view text) {
  constexpr size_t kLongest = 1000;
  if (text.size() <= kLongest) return std::string(text);
  return std::string(text.substr(0, character_start(text, kLongest))) + "…";
}

HttpError classified(const std::exception& error) {
  if (const auto* own = dynamic_cast<const HttpError*>(&error)) return *own;
  if (dynamic_cast<const InputError*>(&error) != nullptr) return {400, error.what()};
  warn("a request failed: {}", error.what());
  return {500, error.what()};
}

std::string_view openai_type(int status) {
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

std::string_view openai_code(const HttpError& error) {
  if (error.status == 404 && error.parameter == "model") return R"("model_not_found")";
  return error.status == 401 ? R"("invalid_api_key")" : "null";
}

std::string openai_error(const HttpError& error) {
  return fmt::format(R"({{"message":{},"type":"{}","param":{},"code":{}}})", json_string(shortened(error.what())),
                     openai_type(error.status),
                     error.parameter.empty() ? "null" : json_string(shortened(error.parameter)), openai_code(error));
}

std::string openai_body(const HttpError& error) { return R"({"error":)" + openai_error(error) + '}'; }

}  // namespace

bool is_deepl_path(std::string_view path) { return path.starts_with("/v2/") || path.starts_with("/v3/"); }

void send_error(Exchange& exchange, const std::exception& error) {
  const HttpError http = classified(error);
  if (exchange.is_streaming()) {
    if (exchange.has_named_events()) {
      // The specification has the fields at the top, and the official client looks for `error`.
      exchange.send_named_event(
          "error", fmt::format(R"("code":"{}","message":{},"param":null,"error":{})", openai_type(http.status),
                               json_string(shortened(http.what())), openai_error(http)));
    } else {
      exchange.send_event(openai_body(http));
    }
    exchange.end_stream(http.status);
    return;
  }
  if (http.status == 401) exchange.add_header("WWW-Authenticate", "Bearer");
  if (http.status == 429 || http.status == 503) exchange.add_header("Retry-After", "1");
  exchange.reply(is_deepl_path(exchange.path())
                     ? fmt::format(R"({{"message":{}}})", json_string(shortened(http.what())))
                     : openai_body(http),
                 http.status);
}

}  // namespace octavo::serve
