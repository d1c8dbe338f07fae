#include "serve/http/listener.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/resource.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "core/error.h"

namespace octavo::serve {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses resolve(const std::string& host, int64_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found); code != 0) {
    reject("--host '{}' is no address ({}); give one such as 127.0.0.1, or 0.0.0.0 for all", host, gai_strerror(code));
  }
  return {found, freeaddrinfo};
}

/// Connections inherit the options. Without TCP_NODELAY a token would wait for the one before it to be acknowledged.
bool bind_to(const Descriptor& socket, const addrinfo& address) {
  const int on = 1;
  return socket.get() >= 0 && setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
         setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
         bind(socket.get(), address.ai_addr, address.ai_addrlen) == 0;
}

union Address {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

}  // namespace

Listener::Listener(const std::string& host, int64_t port) : host_(host), port_(port) {
  const Addresses addresses = resolve(host, port);
  for (const addrinfo* address = addresses.get();; address = address->ai_next) {
    socket_ = Descriptor(socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (bind_to(socket_, *address)) break;
    if (errno == EADDRINUSE || address->ai_next == nullptr) refuse(errno);
  }
  Address bound{};
  socklen_t size = sizeof bound;
  if (getsockname(socket_.get(), &bound.any, &size) != 0) refuse(errno);
  const bool is_v6 = bound.any.sa_family == AF_INET6;
  port_ = ntohs(is_v6 ? bound.v6.sin6_port : bound.v4.sin_port);
  is_loopback_ = is_v6 ? IN6_IS_ADDR_LOOPBACK(&bound.v6.sin6_addr) : ntohl(bound.v4.sin_addr.s_addr) >> 24 == 127;
}

std::string Listener::url() const {
  return fmt::format("http://{}:{}", host_.find(':') == std::string::npos ? host_ : '[' + host_ + ']', port_);
}

Descriptor Listener::listen() {
  if (::listen(socket_.get(), 65535) != 0) refuse(errno);  // the kernel lowers it to net.core.somaxconn
  return std::move(socket_);
}

void Listener::refuse(int code) const {
  reject("cannot listen on {}: {}; choose another {}", url(), std::generic_category().message(code),
         code == EADDRINUSE || code == EACCES ? "--port, or 0 for a free one" : "--host");
}

void raise_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace octavo::serve
