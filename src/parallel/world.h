#pragma once

// This process's place among those that a launcher has started. MPI is one for the whole process, and so is this.

#include "parallel/ranks.h"

namespace octavo {

/// One process alone, until `join_world` finds others.
const Ranks& world();

/// Among the ranks on this machine, which take its GPUs in that order.
int64_t rank_on_machine();

/// Whether a rank has started this process.
bool is_child_of_a_rank();

/// Does nothing unless mpirun or srun has started several processes. Only the leader's log is shown from then on.
void join_world();
/// Waits for the others.
void leave_world();
/// For a failure on any number of ranks. Returns only if there are no others.
void end_world(const std::string& message, int status);

}  // namespace octavo
