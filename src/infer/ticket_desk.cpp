#include "infer/ticket_desk.h"

#include <utility>

namespace octavo {

StepReport TicketDesk::turn(Orders orders) {
  for (auto& [ticket, request] : orders.added) {
    const RequestId id = engine_.add(std::move(request));
    ids_.emplace(ticket, id);
    tickets_.emplace(id, ticket);
  }
  for (const Ticket ticket : orders.cancelled) {
    if (const auto entry = ids_.extract(ticket)) {
      engine_.cancel(entry.mapped());
      tickets_.erase(entry.mapped());
    }
  }
  std::vector<Update> updates = engine_.idle() ? std::vector<Update>() : engine_.step();
  for (Update& update : updates) {
    const RequestId id = std::exchange(update.id, tickets_.at(update.id));
    if (update.finish == Finish::not_yet) continue;
    tickets_.erase(id);
    ids_.erase(update.id);
  }
  return {std::move(updates), engine_.load()};
}

}  // namespace octavo
