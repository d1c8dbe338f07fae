#pragma once

#include <span>
#include <string>

namespace octavo::cli {

/// What follows the command's name.
using Arguments = std::span<const std::string>;

// Each returns its exit status.
int train_command(Arguments arguments);
int pairs_command(Arguments arguments);
int pipeline_command(Arguments arguments);
int eval_command(Arguments arguments);
int generate_command(Arguments arguments);
int translate_command(Arguments arguments);
int score_command(Arguments arguments);
int serve_command(Arguments arguments);
int tokenize_command(Arguments arguments);
int export_command(Arguments arguments);
int bench_train_command(Arguments arguments);
int bench_infer_command(Arguments arguments);
int info_command(Arguments arguments);

}  // namespace octavo::cli
