#pragma once

#include <unordered_map>

#include "infer/request_runner.h"

namespace octavo {

/// Names a request from the moment when it is submitted, which is before an engine has given it an id.
using Ticket = uint64_t;

/// What another thread or rank wants of an engine.
struct Orders {
  std::vector<std::pair<Ticket, Request>> added;
  std::vector<Ticket> cancelled;
  bool stop = false;

  bool empty() const { return added.empty() && cancelled.empty() && !stop; }
};

struct StepReport {
  std::vector<Update> updates;  ///< with tickets for ids
  EngineLoad load;
};

class TicketDesk {
 public:
  explicit TicketDesk(RequestRunner& engine) : engine_(engine) {}

  bool idle() const { return engine_.idle(); }
  /// Carries out the orders, and runs a step if there is work.
  StepReport turn(Orders orders);

 private:
  RequestRunner& engine_;
  std::unordered_map<Ticket, RequestId> ids_;
  std::unordered_map<RequestId, Ticket> tickets_;
};

}  // namespace octavo
