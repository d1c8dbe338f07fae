#pragma once

#include <cstdint>
#include <string>

#include "io/descriptor.h"

namespace octavo::serve {

/// A bound socket. It is made before the model loads, so that a port in use is found out at once.
class Listener {
 public:
  /// Port 0 takes a free one.
  Listener(const std::string& host, int64_t port);

  int64_t port() const { return port_; }
  std::string url() const;
  bool is_loopback() const { return is_loopback_; }

  /// Until this is called, connections are refused.
  Descriptor listen();

 private:
  [[noreturn]] void refuse(int code) const;

  Descriptor socket_;
  std::string host_;
  int64_t port_;
  bool is_loopback_ = false;
};

/// Each connection is an open file, and the usual soft limit is 1,024.
void raise_file_limit();

}  // namespace octavo::serve
