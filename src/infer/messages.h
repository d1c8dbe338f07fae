#pragma once

// What the ranks of one job tell each other about requests. They all run the same program, so it has no version.

#include "infer/request_runner.h"

namespace octavo {

struct ReplicaReport {
  int64_t replica = 0;
  int64_t orders_seen = 0;  ///< messages, since the start
  bool idle = true;
  StepReport step;
};

std::string to_message(const Orders& orders);
std::string to_message(const ReplicaReport& report);
Orders read_orders(std::string_view message);
ReplicaReport read_replica_report(std::string_view message);

}  // namespace octavo
