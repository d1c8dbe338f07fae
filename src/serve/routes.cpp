#include "serve/routes.h"

#include <algorithm>

#include "core/log.h"
#include "serve/access.h"
#include "serve/deepl/deepl.h"
#include "serve/dispatcher.h"
#include "serve/errors.h"
#include "serve/http/form.h"
#include "serve/json_text.h"
#include "serve/limits.h"
#include "serve/openai/openai.h"
#include "text/characters.h"

namespace octavo::serve {
namespace {

using Shared = const std::shared_ptr<Exchange>&;

constexpr std::string_view kModelPrefix = "/v1/models/";

void list_models(const Services& services, Shared exchange, const Client& /*client*/) {
  std::string entries;
  for (const ModelCatalog::Model& model : services.models.all())
    add_item(entries, model_entry(*model, services.models.base()));
  exchange->reply(fmt::format(R"({{"object":"list","data":[{}]}})", entries));
}

void show_model(const Services& services, Shared exchange, const Client& /*client*/) {
  const std::string name = percent_decoded(exchange->path().substr(kModelPrefix.size()));
  const ModelCatalog::Model model = services.models.find(name);
  if (!model) services.models.refuse_unknown(name);
  exchange->reply(model_entry(*model, services.models.base()));
}

void add_adapter(const Services& services, Shared exchange, const Client& client) {
  services.models.require_admin(client);
  const auto load = [&services](std::string_view body) {
    return load_adapter(services.models, body,
                        [&](auto weights) { services.dispatcher.load_adapter(std::move(weights)); });
  };
  services.dispatcher.answer_on_worker(exchange, client, load, true);
}

void remove_adapter(const Services& services, Shared exchange, const Client& client) {
  services.models.require_admin(client);
  services.dispatcher.answer_on_worker(
      exchange, client, [&models = services.models](std::string_view body) { return unload_adapter(models, body); });
}

template <CompletionRequest (*read)(std::string_view)>
void complete(const Services& services, Shared exchange, const Client& client) {
  services.dispatcher.accept(exchange, client, [&models = services.models, client](std::string_view body) {
    return prepare_completion(models, read(body), client);
  });
}

template <Reply (*answer)(const ModelCatalog&, std::string_view)>
void without_engine(const Services& services, Shared exchange, const Client& client) {
  services.dispatcher.answer_on_worker(
      exchange, client, [&models = services.models](std::string_view body) { return answer(models, body); });
}

/// Without its body. An id is the path's third part.
DeeplCall deepl_call(const Services& services, const Exchange& exchange, const Client& client) {
  std::string_view path = exchange.path();
  for (int part = 0; part < 3; ++part) take_until(path, '/');
  return {services.models.default_of(client),
          services.deepl,
          services.metrics,
          client,
          exchange.method(),
          std::string(take_until(path, '/')),
          exchange.header("Content-Type"),
          exchange.query()};
}

template <auto handle>
void deepl(const Services& services, Shared exchange, const Client& client) {
  const auto on_worker = [without_body = deepl_call(services, *exchange, client)](std::string_view body) {
    DeeplCall call = without_body;
    call.body = body;
    return handle(call);
  };
  if constexpr (std::is_same_v<decltype(on_worker("")), Work>) {
    services.dispatcher.accept(exchange, client, on_worker);
  } else {
    services.dispatcher.answer_on_worker(exchange, client, on_worker);
  }
}

void show_usage(const Services& services, Shared exchange, const Client& client) {
  exchange->reply(translation_usage(deepl_call(services, *exchange, client)));
}

void show_metrics(const Services& services, Shared exchange, const Client& /*client*/) {
  exchange->reply(services.metrics.text(services.dispatcher.load()), 200, "text/plain; version=0.0.4; charset=utf-8");
}

void show_health(const Services& /*services*/, Shared exchange, const Client& /*client*/) {
  exchange->reply(R"({"status":"ok"})");
}
void show_page_facts(const Services& services, Shared exchange, const Client& /*client*/) {
  exchange->reply(page_facts(services.models.base()));
}
void show_page_file(const Services& /*services*/, Shared exchange, const Client& /*client*/) {
  send_page_file(*exchange);
}

struct Route {
  std::string_view name;  ///< a last `*` stands for any rest, and `{id}` for one part
  std::string_view methods;
  void (*answer)(const Services&, Shared, const Client&);
  bool needs_key = true;
  size_t most_bytes = kMostBodyBytes;

  bool matches(std::string_view path) const {
    if (name.ends_with('*')) return path.starts_with(name.substr(0, name.size() - 1));
    constexpr std::string_view kId = "{id}";
    const size_t id = name.find(kId);
    if (id == std::string_view::npos) return path == name;
    const size_t end = std::min(path.find('/', id), path.size());
    return end > id && path.starts_with(name.substr(0, id)) && path.substr(end) == name.substr(id + kId.size());
  }
  bool allows(std::string_view method) const {
    return !method.empty() && methods.find(method) != std::string_view::npos;
  }
};

constexpr std::array kRoutes{
    Route{"/v1/completions", "POST", complete<read_completion>},
    Route{"/v1/chat/completions", "POST", complete<read_chat_completion>},
    Route{"/v1/responses", "POST", complete<read_response>},
    Route{"/tokenize", "POST", without_engine<tokenize>},
    Route{"/detokenize", "POST", without_engine<detokenize>},
    Route{"/v1/models", "GET, HEAD", list_models},
    Route{"/v1/models/*", "GET, HEAD", show_model},
    Route{"/v1/load_lora_adapter", "POST", add_adapter},
    Route{"/v1/unload_lora_adapter", "POST", remove_adapter},
    Route{"/v2/translate", "POST", deepl<prepare_translation>, true, kMostTranslationBytes},
    Route{"/v2/document", "POST", deepl<prepare_document>, true, kMostUploadBytes},
    Route{"/v2/document/{id}", "GET, HEAD, POST", deepl<document_status>},
    Route{"/v2/document/{id}/result", "POST", deepl<document_result>},
    Route{"/v2/glossaries", "GET, HEAD, POST", deepl<glossaries_v2>},
    Route{"/v2/glossaries/{id}", "GET, HEAD, DELETE", deepl<glossaries_v2>},
    Route{"/v2/glossaries/{id}/entries", "GET, HEAD", deepl<glossary_entries_v2>},
    Route{"/v2/glossary-language-pairs", "GET, HEAD", deepl<glossary_language_pairs>},
    Route{"/v2/languages", "GET, HEAD, POST", deepl<languages_v2>},
    Route{"/v2/usage", "GET, HEAD, POST", show_usage},
    Route{"/v3/glossaries", "GET, HEAD, POST", deepl<glossaries_v3>},
    Route{"/v3/glossaries/{id}", "GET, HEAD, PATCH, DELETE", deepl<glossaries_v3>},
    Route{"/v3/glossaries/{id}/entries", "GET, HEAD", deepl<glossary_entries_v3>},
    Route{"/v3/glossaries/{id}/dictionaries", "PUT, DELETE", deepl<glossary_dictionaries>},
    Route{"/v3/languages", "GET, HEAD", deepl<languages_v3>},
    Route{"/v3/languages/resources", "GET, HEAD", deepl<language_resources>},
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

void check_body(const Exchange& exchange, size_t most) {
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
  exchange->account.key_name = client.key_name;
  check_body(*exchange, found->most_bytes);
  found->answer(services, exchange, client);
}

std::string_view route_name(std::string_view path) {
  const Route* found = find_route(path);
  return found == nullptr ? "other" : found->name;
}

}  // namespace octavo::serve
