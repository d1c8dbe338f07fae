#include <page_files.h>

#include "infer/generate.h"
#include "serve/errors.h"
#include "serve/http/exchange.h"
#include "serve/json_text.h"
#include "serve/routes.h"
#include "serve/served_model.h"
#include "translate/languages.h"

namespace octavo::serve {
namespace {

constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const char* media_type_of(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/javascript; charset=utf-8";
}

}  // namespace

void send_page_file(Exchange& exchange) {
  const std::string path = exchange.path() == "/" ? "/page/index.html" : exchange.path();
  for (const auto& [name, content] : kPageFiles) {
    if (path != fmt::format("/page/{}", name)) continue;
    exchange.add_header("Content-Security-Policy", kPolicy);
    exchange.add_header("Referrer-Policy", "same-origin");
    exchange.reply(content, 200, media_type_of(name));
    return;
  }
  throw HttpError(404, fmt::format("there is no file {}", path));
}

std::string page_facts(const ServedModel& model) {
  std::string pairs;
  std::string languages;  // of a model that translates between any two
  if (model.translator) {
    const Translation& translation = model.translator->translation();
    for (const auto& [from, to] : translation.pairs) {
      add_item(pairs,
               fmt::format(R"({{"from":{},"to":{},"fromName":{},"toName":{}}})", json_string(from), json_string(to),
                           json_string(translation.name_of(from)), json_string(translation.name_of(to))));
    }
    for (const std::string& code : translation.pairs.empty() ? named_languages() : std::vector<std::string>())
      add_item(languages, fmt::format("[{},{}]", json_string(code), json_string(language_name(code))));
  }
  return fmt::format(R"({{"name":{},"chat":{},"context":{},"temperature":{},"pairs":[{}],"languages":[{}]}})",
                     json_string(model.name), model.prompter.has_chat(), model.limits.context,
                     model.generation.temperature().value_or(kUsualTemperature), pairs, languages);
}

}  // namespace octavo::serve
