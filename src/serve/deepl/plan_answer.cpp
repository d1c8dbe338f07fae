#include "serve/deepl/plan_answer.h"

#include <utility>

#include "serve/metrics.h"

namespace octavo::serve {

void PlanAnswer::add_plan(TranslationPlan plan, Work& work) {
  for (size_t piece = 0; piece < plan.pieces.size(); ++piece) {
    places_.emplace_back(plans_.size(), piece);
    work.requests.push_back(plan.pieces[piece].request);
  }
  plans_.push_back(std::move(plan));
}

bool PlanAnswer::add(Exchange& /*exchange*/, size_t index, Update update) {
  const auto [plan, piece] = places_.at(index);
  if (translator_.absorb(plans_[plan], piece, update)) {
    retry_ = plans_[plan].pieces[piece].request;
    ++metrics_.translation_retries;
  }
  return update.finish != Finish::not_yet;
}

std::optional<Request> PlanAnswer::take_retry() { return std::exchange(retry_, {}); }

}  // namespace octavo::serve
