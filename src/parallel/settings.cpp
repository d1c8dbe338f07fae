#include "parallel/settings.h"

#include "core/log.h"
#include "parallel/world.h"

namespace octavo {

MeshShape LayoutSettings::shape() const {
  const int64_t size = world().size();
  if (ranks && *ranks != size) {
    reject("--gpus is {}, and this job has {}; leave it out under mpirun or srun, and in a program of your own", *ranks,
           format_count(size, "rank"));
  }
  for (const auto& [flag, group] : {std::pair{"--tensor-parallel", tensor}, {"--expert-parallel", experts}}) {
    if (size % group == 0) continue;
    reject(
        "{} {} needs a multiple of so many ranks, and this job has {}; pass --gpus {}, or start as many with mpirun or "
        "srun",
        flag, group, size, round_up(size, group));
  }
  if (tensor > 1 && experts > 1)
    reject("--tensor-parallel is for dense models, and --expert-parallel for mixtures of experts; leave one out");
  return {size / tensor, tensor, static_cast<Zero>(zero), experts};
}

}  // namespace octavo
