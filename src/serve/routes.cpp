#include "serve/routes.h"

#include <algorithm>

#include "core/log.h"
#include "serve/access.h"
#include "serve/deepl/deepl.h"
#include "serve/dispatcher.h"
#include "serve/errors.h"
#include "serve/http/form.h"
#include "serve/limits.h"
#include "serve/openai/openai.h"

namespace octavo::serve {
namespace {

using Shared = const std::shared_ptr<Exchange>&;

constexpr std::string_view kModelPrefix = "/v1/models/";

void list_models(const Services& services, Shared exchange, const Client& /*client*/) {
  exchange->reply(fmt::format(R"({{"object":"list","data":[{}]}})", model_entry(services.model)));
}

void show_model(const Services& services, Shared exchange, const Client& /*client*/) {
  const std::string name = percent_decoded(exchange->path().substr(kModelPrefix.size()));
  if (name != services.model.name) {
    throw HttpError(404, fmt::format("the only model here is {}", services.model.name), "model");
  }
  exchange->reply(model_entry(services.model));
}

template <CompletionRequest (*read)(std::string_view)>
void complete(const Services& services, Shared exchange, const Client& client) {
  services.dispatcher.accept(exchange, client, [&model = services.model, client](std::string_view body) {
    return prepare_completion(model, read(body), client);
  });
}

void translate(const Services& services, Shared exchange, const Client& client) {
  services.dispatcher.accept(
      exchange, client,
      [services, client, type = exchange->header("Content-Type"), query = exchange->query()](std::string_view body) {
        return prepare_translation(services.model, read_translation({type, query, body}), client, services.metrics);
      });
}

void list_languages(const Services& services, Shared exchange, const Client& /*client*/) {
  const bool targets = asks_for_targets({exchange->header("Content-Type"), exchange->query(), exchange->take_body()});
  exchange->reply(language_list(services.model, targets));
}

void show_usage(const Services& services, Shared exchange, const Client& client) {
  exchange->reply(translation_usage(services.model, client, services.metrics));
}

void show_metrics(const Services& services, Shared exchange, const Client& /*client*/) {
  exchange->reply(services.metrics.text(services.dispatcher.load()), 200, "text/plain; version=0.0.4; charset=utf-8");
}

void show_health(const Services& /*services*/, Shared exchange, const Client& /*client*/) {
  exchange->reply(R"({"status":"ok"})");
}
void show_page_facts(const Services& services, Shared exchange, const Client& /*client*/) {
  exchange->reply(page_facts(services.model));
}
void show_page_file(const Services& /*services*/, Shared exchange, const Client& /*client*/) {
  send_page_file(*exchange);
}

struct Route {
  std::string_view name;  ///< a last `*` stands for any rest
  std::string_view methods;
  void (*answer)(const Services&, Shared, const Client&);
  bool needs_key = true;

  bool matches(std::string_view path) const {
    return name.ends_with('*') ? path.starts_with(name.substr(0, name.size() - 1)) : path == name;
  }
  bool allows(Method method) const {
    return method != Method::other && methods.find(method == Method::get ? "GET" : "POST") != std::string_view::npos;
  }
};

constexpr std::array kRoutes{
    Route{"/v1/completions", "POST", complete<read_completion>},
    Route{"/v1/chat/completions", "POST", complete<read_chat_completion>},
    Route{"/v1/models", "GET, HEAD", list_models},
    Route{"/v1/models/*", "GET, HEAD", show_model},
    Route{"/v2/translate", "POST", translate},
    Route{"/v2/languages", "GET, HEAD, POST", list_languages},
    Route{"/v2/usage", "GET, HEAD, POST", show_usage},
    Route{"/health", "GET, HEAD", show_health, false},
    Route{"/metrics", "GET, HEAD", show_metrics, false},
    Route{"/", "GET, HEAD", show_page_file, false},
    Route{"/page/model", "GET, HEAD", show_page_facts},
    Route{"/page/*", "GET, HEAD", show_page_file, false},
};

const Route* find_route(std::string_view path) {
  const auto* found = std::ranges::find_if(kRoutes, [&](const Route& one) { return one.matches(path); });
  return found == kRoutes.end() ? nullptr : found;
}

void check_body(const Exchange& exchange) {
  const size_t most = is_deepl_path(exchange.path()) ? kMostTranslationBytes : kMostBodyBytes;
  if (exchange.body_size() > most) {
    throw HttpError(413, fmt::format("the body is over {}; send less at once", format_bytes(most)));
  }
  if (const std::string encoding = exchange.header("Content-Encoding"); !encoding.empty() && encoding != "identity") {
    throw HttpError(415, "the body is compressed; send it as it is");
  }
}

}  // namespace

void route(const Services& services, Shared exchange) {
  services.access.check_site(*exchange);
  const Route* found = find_route(exchange->path());
  if (found == nullptr) throw HttpError(404, fmt::format("there is no route {}", exchange->path()));
  if (!found->allows(exchange->method())) {
    exchange->add_header("Allow", std::string(found->methods).c_str());
    throw HttpError(405, fmt::format("{} takes only {}", found->name, found->methods));
  }
  const Client client = found->needs_key ? services.access.identify(*exchange) : Client();
  check_body(*exchange);
  found->answer(services, exchange, client);
}

std::string_view route_name(std::string_view path) {
  const Route* found = find_route(path);
  return found == nullptr ? "other" : found->name;
}

}  // namespace octavo::serve
