#pragma once

#include <span>
#include <unordered_map>

#include "serve/client.h"

namespace octavo::serve {

class Exchange;

struct ApiKey {
  std::string name;  ///< of its client; not empty
  std::string key;
};

/// Who may use the server. With keys, whoever has one. With none, anyone but another site's page in a browser.
class Access {
 public:
  /// `own_name` is the host that the server was told to listen on.
  Access(std::span<const ApiKey> keys, bool is_loopback, std::string own_name, bool shares_across_clients);

  /// For every route.
  void check_site(const Exchange& exchange) const;
  /// Refuses a missing or wrong key.
  Client identify(const Exchange& exchange) const;

 private:
  /// By the key's digest, so that the time of a look-up tells nothing of a key.
  std::unordered_map<std::string, std::string> names_;
  bool is_loopback_;
  std::string own_name_;
  bool shares_across_clients_;
};

}  // namespace octavo::serve
