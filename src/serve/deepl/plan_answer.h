#pragma once

#include "serve/deepl/deepl.h"

namespace octavo::serve {

/// Takes the engine's updates into the plans of one call.
class PlanAnswer : public Answer {
 public:
  explicit PlanAnswer(const DeeplCall& call)
      : client_(call.client), metrics_(call.metrics), translator_(call.translator()) {}

  /// Its requests go into `work`.
  void add_plan(TranslationPlan plan, Work& work);

  bool add(Exchange& exchange, size_t index, Update update) override;
  std::optional<Request> take_retry() override;

 protected:
  Client client_;
  Metrics& metrics_;
  std::vector<TranslationPlan> plans_;

 private:
  const Translator& translator_;
  std::vector<std::pair<size_t, size_t>> places_;  ///< each request's plan, and its piece of that
  std::optional<Request> retry_;
};

}  // namespace octavo::serve
