#pragma once

#include <string>

namespace octavo::serve {

class Exchange;

/// Who may use the server. With a key, whoever has it. With none, anyone but another site's page in a browser.
class Access {
 public:
  /// `key` is empty for none. `own_name` is the host that the server was told to listen on.
  Access(std::string_view key, bool is_loopback, std::string own_name);

  /// For every route.
  void check_site(const Exchange& exchange) const;
  void check_key(const Exchange& exchange) const;

 private:
  std::string key_digest_;
  bool is_loopback_;
  std::string own_name_;
};

}  // namespace octavo::serve
