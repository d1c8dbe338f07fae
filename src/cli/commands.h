#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/command_line.h"
#include "workflow/child_command.h"

namespace octavo::cli {

/// What follows the command's name.
using Arguments = std::span<const std::string>;

/// Takes up to so many words that are no flags off the front.
inline std::vector<std::string> take_operands(Arguments& arguments, size_t most) {
  std::vector<std::string> operands;
  for (; operands.size() < most && !arguments.empty() && !arguments.front().starts_with('-');
       arguments = arguments.subspan(1)) {
    operands.push_back(arguments.front());
  }
  return operands;
}

/// The libraries have loaded. Call it first in main().
void stop_load_timer();

/// `train_command`, but for printing.
ChildResult run_train(Arguments arguments);

// Each returns its exit status.
int train_command(Arguments arguments);
int plan_command(Arguments arguments);
int pairs_command(Arguments arguments);
int pipeline_command(Arguments arguments);
int compare_command(Arguments arguments);
int report_command(Arguments arguments);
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
