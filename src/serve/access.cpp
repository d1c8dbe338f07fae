#include "serve/access.h"

#include "serve/errors.h"
#include "serve/http/exchange.h"
#include "text/characters.h"

namespace octavo::serve {
namespace {

std::string key_in(const std::string& authorization) {
  const size_t space = authorization.find(' ');
  const std::string scheme = lower_case(authorization.substr(0, space));
  const size_t start = authorization.find_first_not_of(' ', space);
  return start != std::string::npos && (scheme == "bearer" || scheme == "deepl-auth-key") ? authorization.substr(start)
                                                                                          : "";
}

/// Whether no DNS server has a say in where the name leads.
bool is_fixed_name(std::string_view name) {
  return name.starts_with('[') || name.find_first_not_of("0123456789.") == std::string_view::npos ||
         name == "localhost" || name.ends_with(".localhost");
}

}  // namespace

Access::Access(std::span<const ApiKey> keys, bool is_loopback, std::string own_name, bool shares_across_clients)
    : is_loopback_(is_loopback),
      own_name_(lower_case(std::move(own_name))),
      shares_across_clients_(shares_across_clients) {
  for (const auto& [name, key] : keys) names_.emplace(sha256_of(key), name);
}

void Access::check_site(const Exchange& exchange) const {
  if (!names_.empty()) return;
  const std::string host = lower_case(exchange.header("Host"));
  const std::string name = host.substr(0, host.find(':'));
  // A site can point its own name at 127.0.0.1, and its pages may then read the answers.
  if (is_loopback_ && !is_fixed_name(name) && name != own_name_) {
    throw HttpError(403, "with no key, the server answers only to localhost and to its address; start it with one");
  }
  const std::string origin = lower_case(exchange.header("Origin"));
  if (!origin.empty() && origin != "http://" + host && origin != "https://" + host) {
    throw HttpError(403, "with no key, the server takes no requests from the pages of other sites; start it with one");
  }
}

Client Access::identify(const Exchange& exchange) const {
  if (names_.empty()) return {"", exchange.address(), shares_across_clients_};
  const auto found = names_.find(sha256_of(key_in(exchange.header("Authorization"))));
  if (found != names_.end())
    return {found->second, exchange.address(), shares_across_clients_, hexadecimal(found->first)};
  const bool is_deepl = is_deepl_path(exchange.path());
  throw HttpError(is_deepl ? 403 : 401, fmt::format("the key is missing or wrong; send it as `Authorization: {} KEY`",
                                                    is_deepl ? "DeepL-Auth-Key" : "Bearer"));
}

}  // namespace octavo::serve
