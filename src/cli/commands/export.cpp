#include "model/hf/export.h"

#include <nlohmann/json.hpp>

#include <csignal>

#include "cli/commands.h"
#include "cli/output.h"
#include "core/log.h"
#include "io/file.h"
#include "io/staged_folder.h"
#include "options/shared_flags.h"
#include "train/run_folder.h"

namespace octavo::cli {
namespace {

namespace fs = std::filesystem;

volatile std::sig_atomic_t stop_signal = 0;

struct StoppedBySignal {};

void require_unused(const fs::path& out) {
  if (!fs::exists(out)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(out)) {
    if (!entry.path().filename().string().starts_with(kTemporaryPrefix))
      reject("--out {} is not empty; name a new folder", out.string());
  }
}

/// Returns the size of the weights. A signal throws StoppedBySignal, so that the unfinished folder is removed.
int64_t write_export(const ModelFolder& source, ExportFormat format, const fs::path& out) {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int number) { stop_signal = number; });
  // A folder that exists is kept: it has its permissions, and may be a mount or a shell's working folder.
  const bool fills = fs::exists(out);
  StagedFolder staged(fills ? out / "model" : fs::weakly_canonical(fs::absolute(out)));
  const int64_t bytes_a_line = int64_t{1} << (log_is_terminal() ? 24 : 31);
  int64_t written = 0;
  export_model(source, format, staged.path(), [&](int64_t done, int64_t total) {
    if (stop_signal != 0) throw StoppedBySignal{};
    if (done / bytes_a_line > written / bytes_a_line) {
      log_progress(fmt::format("Writing {} of {}", format_bytes(done), format_bytes(total)));
    }
    written = done;
  });
  require_unused(out);
  fills ? staged.commit_into_parent("config.json") : staged.commit();
  return written;
}

}  // namespace

int export_command(Arguments arguments) {
  const std::vector<std::pair<std::string, ExportFormat>> formats{
      {"bf16", ExportFormat::bf16}, {"fp8", ExportFormat::fp8}, {"fp8-block", ExportFormat::fp8_block}};
  fs::path model;
  fs::path out;
  ExportFormat format = ExportFormat::bf16;
  CommandLine flags("export", "Write a model as a Hugging Face folder, in BF16 or FP8.",
                    "octavo export --model runs/books --out books-fp8 --format fp8");
  flags.path("model", model, "A model's folder, a hub name, a run folder, a checkpoint or an adapter");
  flags.path("out", out, "A new or empty folder");
  flags.choice("format", format, formats, "fp8 has a scale for each output, and fp8-block for each 128 x 128 block");
  UnusedDevice unused(flags);
  if (!flags.parse(arguments)) return 0;
  flags.require("model");
  flags.require("out");
  if (unused.precision.compute == Precision::fp8 && !flags.given("format"))
    warn("--precision does nothing here, and the weights are written in BF16; for FP8, pass --format fp8");

  require_creatable_folder(out, "--out");
  remove_abandoned(fs::weakly_canonical(fs::absolute(out) / ".."));
  remove_abandoned(out);
  require_unused(out);
  int64_t bytes = 0;
  try {
    bytes = write_export(open_model(model, TokenizerUse::if_any), format, out);
  } catch (const StoppedBySignal&) {
    note("Stopped, and nothing is written.");
    return 128 + stop_signal;
  }
  const std::string& name = std::ranges::find(formats, format, &std::pair<std::string, ExportFormat>::second)->first;
  if (flags.json()) {
    print_json({{"out", out.string()}, {"format", name}, {"bytes", bytes}});
  } else {
    print(fmt::format("{}: {} of weights in {}\n", out.string(), format_bytes(bytes), name));
  }
  return 0;
}

}  // namespace octavo::cli
