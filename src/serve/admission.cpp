#include "serve/admission.h"

#include "serve/errors.h"
#include "serve/limits.h"

namespace octavo::serve {

void Admission::check(uint64_t client, const Held& call, int64_t waiting) const {
  const auto found = clients_.find(client);
  const Held own = found == clients_.end() ? Held() : found->second;
  const int64_t clients = std::ssize(clients_) + (found == clients_.end() ? 1 : 0);
  const bool client_is_modest = own.sequences * clients < most_waiting_ && clients - 1 <= most_waiting_;
  const int64_t shares = (own.calls + 1) * clients;
  const bool has_place = waiting < most_waiting_ || client_is_modest || call.sequences * shares <= most_waiting_;
  const bool has_bytes = bytes_ + call.bytes <= kMostWaitingBytes || call.bytes * shares <= kMostWaitingBytes;
  if (!has_place || !has_bytes) {
    throw HttpError(429, "the server's queue is full, and this client has its share of it; try again later");
  }
}

void Admission::add(uint64_t client, const Held& more) {
  Held& own = clients_[client];
  own = {own.calls + more.calls, own.sequences + more.sequences, own.bytes + more.bytes};
  bytes_ += more.bytes;
  if (own.calls == 0) clients_.erase(client);
}

}  // namespace octavo::serve
