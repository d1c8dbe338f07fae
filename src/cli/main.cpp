#include <algorithm>
#include <array>
#include <csignal>
#include <vector>

#include "cli/commands.h"
#include "cli/output.h"
#include "core/error.h"
#include "core/failure.h"
#include "core/log.h"
#include "io/descriptor.h"
#include "parallel/world.h"

namespace octavo::cli {
namespace {

struct Command {
  std::string_view name;
  std::string_view summary;
  int (*run)(Arguments);
  bool uses_ranks = false;  ///< or else each process that a launcher starts is on its own
};

constexpr std::array kCommands{
    Command{"train", "Train a language model on text, or fine-tune it on examples", train_command, true},
    Command{"compare", "Run a training in BF16 and in FP8, and say whether FP8 is safe", compare_command, true},
    Command{"plan", "List the ways to spread a training over several GPUs", plan_command},
    Command{"report", "Draw a page of a run's curves and health", report_command},
    Command{"pairs", "Make preference pairs from a model's samples", pairs_command},
    Command{"pipeline", "Run the stages of a file, from raw text to a model to serve", pipeline_command, true},
    Command{"eval", "Measure a model's loss, and its BLEU and chrF on translations", eval_command, true},
    Command{"generate", "Continue a text, or answer a message", generate_command},
    Command{"translate", "Translate each line of standard input, or a document", translate_command, true},
    Command{"score", "Measure the BLEU and chrF of translations", score_command},
    Command{"serve", "Serve a model over HTTP, with OpenAI's and DeepL's protocols", serve_command, true},
    Command{"tokenize", "Print the token ids of a text", tokenize_command},
    Command{"export", "Write a model in BF16 or FP8 for other programs", export_command},
    Command{"bench train", "Time the training step", bench_train_command, true},
    Command{"bench infer", "Time the inference engine", bench_infer_command},
    Command{"info", "Show the versions, the devices and their precisions", info_command},
};

std::string overview() {
  std::string text = "Octavo trains and runs language models in FP8.\n\nUsage: octavo COMMAND [FLAGS]\n\n";
  for (const Command& command : kCommands) text += fmt::format("  {:<13}{}\n", command.name, command.summary);
  return text + "\n`octavo COMMAND --help` lists a command's flags.";
}

int dispatch(Arguments arguments) {
  if (arguments.empty()) reject("no command is given.\n\n{}", overview());
  const std::string& first = arguments[0];
  if (first == "help" && arguments.size() > 1) {
    std::vector<std::string> turned(arguments.begin() + 1, arguments.end());
    turned.emplace_back("--help");
    return dispatch(turned);
  }
  for (const Command& command : kCommands) {
    const bool has_two_words = arguments.size() > 1 && command.name == first + " " + arguments[1];
    if (!has_two_words && command.name != first) continue;
    const bool wants_help = std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0;
    if (command.uses_ranks && !wants_help) join_world();
    const int status = command.run(arguments.subspan(has_two_words ? 2 : 1));
    // Once one stopped rank has ended, a launcher terminates the others, and would report that in place of their
    // status.
    if (status > 128) std::signal(SIGTERM, SIG_IGN);
    leave_world();
    return status;
  }
  if (first == "--version") {
    print("octavo " OCTAVO_VERSION "\n");
    return 0;
  }
  const auto asks_for_help = [](const std::string& word) { return word == "--help" || word == "-h" || word == "help"; };
  if (!asks_for_help(first) && !(first == "bench" && asks_for_help(arguments.back()))) {
    reject("there is no command '{}'.\n\n{}", first.substr(0, first.find('=')), overview());  // it may be a key
  }
  print(overview() + "\n");
  return 0;
}

int report(std::string_view message, int status) {
  end_world(std::string(message), status);
  keep_progress_line();
  note("error: {}", message);
  return status;
}

}  // namespace
}  // namespace octavo::cli

int main(int count, char** words) {
  octavo::cli::stop_load_timer();
  octavo::occupy_standard_streams();
  // A closed pipe or a limit on file size must come back as an error, and not end a run before it has saved.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  using octavo::cli::report;
  try {
    return octavo::cli::dispatch(std::vector<std::string>(words + 1, words + count));
  } catch (const octavo::InputError& error) {
    return report(error.what(), 2);
  } catch (const std::exception& error) {
    return report(octavo::describe_failure(error), 1);
  }
}
