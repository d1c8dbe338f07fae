#include "infer/messages.h"

#include <cstring>
#include <tuple>

#include "core/error.h"
#include "infer/adapters/adapter_weights.h"
#include "text/grammar/grammar.h"

namespace octavo {
namespace {

// A structured binding stops compiling when its type gains a field, so that none can be left behind.
auto members(Request& request) {
  auto& [prompt, most, ends, sampling, beams, penalty, alternatives, scores, suppresses, sender, biases, least, grammar,
         adapter] = request;
  return std::tie(prompt, most, ends, sampling, beams, penalty, alternatives, scores, suppresses, sender, biases, least,
                  grammar, adapter);
}

auto members(GrammarSpec& spec) {
  auto& [structure, markup_tokens, is_open] = spec;
  return std::tie(structure, markup_tokens, is_open);
}

auto members(Update& update) {
  auto& [id, prompt_tokens, tokens, finish, cached_tokens] = update;
  return std::tie(id, prompt_tokens, tokens, finish, cached_tokens);
}

auto members(Token& token) { return std::tie(static_cast<Choice&>(token), token.alternatives); }
auto members(std::pair<RequestId, Request>& added) { return std::tie(added.first, added.second); }
auto members(Orders& orders) { return std::tie(orders.added, orders.cancelled, orders.stop, orders.adapters); }
auto members(AdapterWeights::Factors& factors) { return std::tie(factors.name, factors.a, factors.b); }
auto members(AdapterWeights& weights) { return std::tie(weights.slot, weights.rank, weights.parts); }

auto members(ReplicaReport& report) {
  return std::tie(report.replica, report.orders_seen, report.idle, report.step.updates, report.step.load);
}

/// Hands `bytes` each piece of the value in turn, to read or to overwrite.
template <class T, class Bytes>
void walk_bytes(T& value, const Bytes& bytes) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    bytes(&value, sizeof(T));
  } else if constexpr (std::is_same_v<T, std::shared_ptr<const Grammar>>) {  // each rank compiles its own
    GrammarSpec spec = value ? value->spec() : GrammarSpec();
    walk_bytes(spec, bytes);
    if (!value && !spec.structure.empty()) value = std::make_shared<Grammar>(std::move(spec));
  } else if constexpr (std::is_same_v<T, std::shared_ptr<const AdapterWeights>>) {
    if (!value) value = std::make_shared<AdapterWeights>();
    walk_bytes(const_cast<AdapterWeights&>(*value), bytes);
  } else if constexpr (requires { value.resize(0); }) {
    size_t size = value.size();
    bytes(&size, sizeof(size));
    if (size != value.size()) value.resize(size);
    if constexpr (std::is_same_v<T, std::string>) {
      bytes(value.data(), size);
    } else {
      for (auto& element : value) walk_bytes(element, bytes);
    }
  } else {
    std::apply([&](auto&... member) { (walk_bytes(member, bytes), ...); }, members(value));
  }
}

template <class T>
std::string packed_message(const T& value) {
  std::string message;
  walk_bytes(const_cast<T&>(value),
             [&](const void* from, size_t size) { message.append(static_cast<const char*>(from), size); });
  return message;
}

template <class T>
T unpacked_message(std::string_view message) {
  T value;
  walk_bytes(value, [&](void* to, size_t size) {
    if (size > message.size()) fail("a message from another rank is cut short; run the same build on every machine");
    std::memcpy(to, message.data(), size);
    message.remove_prefix(size);
  });
  return value;
}

}  // namespace

std::string to_message(const Orders& orders) { return packed_message(orders); }
std::string to_message(const ReplicaReport& report) { return packed_message(report); }
Orders read_orders(std::string_view message) { return unpacked_message<Orders>(message); }
ReplicaReport read_replica_report(std::string_view message) { return unpacked_message<ReplicaReport>(message); }

}  // namespace octavo
