#pragma once

#include <variant>

#include "nn/layer_norm.h"
#include "nn/linear.h"

namespace octavo {

/// One branch of a transformer layer, of any of these kinds. Each kind has a `Saved` and the methods that are called
/// here, and ends in a linear layer whose output joins the residual stream.
template <class... Kinds>
class Sublayer {
 public:
  using Saved = std::variant<typename Kinds::Saved...>;

  Sublayer(std::variant<Kinds...> kind) : kind_(std::move(kind)) {}

  /// `x` is where the input will lie.
  Saved plan(const Room& room, const Tensor& x) const {
    return std::visit([&](const auto& kind) { return Saved(kind.plan(room, x)); }, kind_);
  }

  /// Calls `call` with the sublayer and what it saves, each as its own type.
  template <class Call>
  void visit(const Saved& saved, const Call& call) const {
    std::visit([&]<class Kind>(const Kind& kind) { call(kind, std::get<typename Kind::Saved>(saved)); }, kind_);
  }

  template <class... Arguments>
  void forward(const Context& context, const Saved& saved, const Arguments&... arguments) const {
    visit(saved, [&](const auto& kind, const auto& own) { kind.forward(context, own, arguments...); });
  }

  template <class... Arguments>
  void backward(const Context& context, const Saved& saved, const Arguments&... arguments) const {
    visit(saved, [&](const auto& kind, const auto& own) { kind.backward(context, own, arguments...); });
  }

  const Linear& last_linear() const {
    return std::visit([](const auto& kind) -> const Linear& { return kind.last_linear(); }, kind_);
  }

  bool has_fp8() const {
    return std::visit([](const auto& kind) { return kind.has_fp8(); }, kind_);
  }

  /// See Linear::in_plain.
  Sublayer in_plain(const Context& context) const {
    return std::visit([&](const auto& kind) { return Sublayer(kind.in_plain(context)); }, kind_);
  }

 private:
  std::variant<Kinds...> kind_;
};

}  // namespace octavo
