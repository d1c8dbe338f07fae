#include "model/hf/folder_kind.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "model/hf/adapter.h"
#include "model/hf/weight_index.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

struct Mark {
  FolderKind kind;
  const char* noun;
  const char* file;

  bool is_in(const fs::path& folder) const {
    std::error_code unreadable;
    return fs::exists(folder / file, unreadable);
  }
};

// A config.json alone marks nothing, since it may only be a shape to train.
constexpr std::array kMarks{Mark{FolderKind::run, "run", "run.toml"},
                            Mark{FolderKind::run, "run", "metrics.jsonl"},
                            Mark{FolderKind::model, "model", kWeightsFile},
                            Mark{FolderKind::model, "model", kWeightIndex},
                            Mark{FolderKind::model, "model", kAdapterConfig},
                            Mark{FolderKind::pipeline, "pipeline", "pipeline.json"},
                            Mark{FolderKind::comparison, "comparison", "comparison.json"}};

}  // namespace

bool is_folder_of(FolderKind kind, const fs::path& folder) {
  return std::ranges::any_of(kMarks, [&](const Mark& mark) { return mark.kind == kind && mark.is_in(folder); });
}

void require_own_folder(FolderKind own, const fs::path& out) {
  for (const Mark& mark : kMarks) {
    if (mark.kind == own || !mark.is_in(out)) continue;
    reject("--out {} is a {}'s folder, since it has {}; give this {} a folder of its own", out.string(), mark.noun,
           mark.file, std::ranges::find(kMarks, own, &Mark::kind)->noun);
  }
}

}  // namespace octavo
