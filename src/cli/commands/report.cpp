#include "compare/report/report.h"

#include "cli/commands.h"
#include "cli/output.h"
#include "compare/report/page.h"
#include "io/file.h"
#include "model/hf/folder_kind.h"
#include "options/shared_flags.h"

namespace octavo::cli {
namespace {

namespace fs = std::filesystem;

nlohmann::json report_in(const fs::path& folder) {
  if (!fs::is_directory(folder))
    reject("{} is no folder; name the --out of `octavo train` or `octavo compare`", folder.string());
  if (RunRecord::exists_in(folder)) return nlohmann::json::parse(json_line(report_of(RunRecord::read(folder))));
  if (fs::exists(folder / "report.json")) return read_report(folder / "report.json");
  if (is_folder_of(FolderKind::comparison, folder)) {
    reject("the comparison in {} has not finished; run it again, or name one of the runs in {}", folder.string(),
           (folder / "runs").string());
  }
  reject("{} holds neither a run nor a comparison; name the --out of `octavo train` or `octavo compare`",
         folder.string());
}

}  // namespace

int report_command(Arguments arguments) {
  CommandLine flags("report DIR", "Draw one page of a run, finished or not, or draw a comparison's again.",
                    "octavo report runs/books");
  fs::path out;
  flags.path("out", out, "The page; by default report.html in that folder");
  UnusedDevice unused(flags);
  const std::vector<std::string> folders = take_operands(arguments, 1);
  if (!flags.parse(arguments)) return 0;
  if (folders.empty()) reject("`octavo report` needs its folder first, as in `octavo report runs/books`");
  const fs::path folder = folders.front();
  nlohmann::json report = report_in(folder);
  std::string page;
  try {
    page = page_of(report);
  } catch (const nlohmann::json::exception& error) {
    reject("the records in {} are damaged ({}); restore them, or run the command that made them again", folder.string(),
           error.what());
  }
  if (out.empty() || fs::is_directory(out)) out = (out.empty() ? folder : out) / "report.html";
  if (fs::is_regular_file(out) && out.extension() != ".html" && out.extension() != ".htm") {
    reject("--out {} exists and is no page; name a file that ends in .html", out.string());
  }
  OutputFile(out).write_whole(page);
  report["report"] = out.string();
  print(flags.json() ? json_line(report)
                     : fmt::format("{}\nThe report is in {}.\n", report["summary"].get<std::string>(), out.string()));
  return 0;
}

}  // namespace octavo::cli
