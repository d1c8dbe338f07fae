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
  if (size % tensor != 0) {
    reject(
        "--tensor-parallel {} needs a multiple of so many ranks, and this job has {}; pass --gpus {}, or start as "
        "many with mpirun or srun",
        tensor, size, round_up(size, tensor));
  }
  return {size / tensor, tensor, static_cast<Zero>(zero)};
}

}  // namespace octavo
