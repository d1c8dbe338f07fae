#include "fuzz/fuzz_target.h"
#include "fuzz/input_file.h"
#include "model/arch/family.h"

namespace octavo::testing {

void fuzz(std::string_view input) {
  const ModelConfig config = read_config(input_file(input));
  const std::string change = differences(read_config(input_file(config_json(config, DType::bf16))), config);
  if (!change.empty()) fail("saving the config changes it: {}", change);
}

}  // namespace octavo::testing
