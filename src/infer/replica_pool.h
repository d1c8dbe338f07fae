#pragma once

#include "infer/engine.h"

namespace octavo {

/// Every rank of the mesh calls this with its own engine. The leader runs `use` on all of them as one, and the others
/// work for it until that returns. Each request goes to the replica that has the fewest; replicas step at their own
/// pace.
void pool_engines(Engine& engine, const Mesh& mesh, const std::function<void(RequestRunner&)>& use);

}  // namespace octavo
