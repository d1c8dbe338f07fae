#include "train/checkpoints/checkpoint_store.h"

#include <algorithm>
#include <charconv>

#include "core/log.h"
#include "io/file.h"
#include "parallel/world.h"

namespace octavo {

namespace fs = std::filesystem;

fs::path CheckpointStore::path_of(int64_t step) const { return folder_ / fmt::format("step-{}", step); }

std::vector<int64_t> CheckpointStore::steps() const {
  std::vector<int64_t> found;
  if (!fs::exists(folder_)) return found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    int64_t step = 0;
    std::from_chars(name.data() + name.find('-') + 1, name.data() + name.size(), step);
    if (step >= 0 && name == path_of(step).filename()) found.push_back(step);
  }
  std::sort(found.rbegin(), found.rend());
  return found;
}

std::optional<CheckpointStore::Found> CheckpointStore::newest_whole(int64_t last_step) const {
  std::optional<Found> found;
  world().on_leader([&] { found = find_whole(last_step); });
  const int64_t step = world().largest(found ? found->state.step : -1);
  return found || step < 0 ? found : Found{path_of(step), read_run_state(path_of(step))};
}

std::optional<CheckpointStore::Found> CheckpointStore::find_whole(int64_t last_step) const {
  for (const int64_t step : steps()) {
    if (step > last_step) continue;
    try {
      return Found{path_of(step), verify_checkpoint(path_of(step))};
    } catch (const DamagedCheckpoint& damage) {
      warn("the checkpoint of step {} is damaged, and is passed over: {}. To use it, restore it from a copy", step,
           damage.what());
    }
  }
  return {};
}

fs::path CheckpointStore::free_name(std::string_view kind, int64_t step) const {
  fs::path name = folder_ / fmt::format("{}-step-{}", kind, step);
  for (int copy = 2; fs::exists(name); ++copy) name = folder_ / fmt::format("{}-step-{}.{}", kind, step, copy);
  return name;
}

void CheckpointStore::set_aside_after(int64_t step, std::vector<fs::path> companions) const {
  for (const int64_t later : steps()) {
    if (later <= step) break;
    const fs::path aside = free_name("damaged", later);
    for (const fs::path& file : std::exchange(companions, {})) {
      if (fs::exists(file))
        fs::copy_file(file, aside.string() + "." + file.filename().string(), fs::copy_options::overwrite_existing);
    }
    fs::rename(path_of(later), aside);
    note("The damaged checkpoint is kept as {}.", aside.string());
  }
}

void CheckpointStore::abandon_after(int64_t step) const { keep_only_newest_after(step, folder_ / "abandoned"); }

void CheckpointStore::leave_fall(int64_t step, const fs::path& log) const {
  const fs::path kept = free_name("fallen", steps().at(0));
  if (fs::exists(log))
    fs::copy_file(log, kept.string() + "." + log.filename().string(), fs::copy_options::overwrite_existing);
  keep_only_newest_after(step, kept);
}

void CheckpointStore::keep_only_newest_after(int64_t step, const fs::path& kept) const {
  std::vector<int64_t> later = steps();
  std::erase_if(later, [&](int64_t saved) { return saved <= step; });
  if (later.empty()) return;
  for (const int64_t saved : std::span(later).subspan(1)) remove_folder_atomically(path_of(saved));
  remove_folder_atomically(kept);
  fs::rename(path_of(later.front()), kept);
  sync_path(folder_);
}

void CheckpointStore::prune(int64_t keep, const RunState& state) const {
  const std::vector<int64_t> all = steps();
  for (int64_t index = keep; index < std::ssize(all); ++index) {
    const bool is_best =
        std::ranges::count(state.best, all[index], &BestValidation::step) > 0 || state.unranked.contains(all[index]);
    if (!is_best && all[index] != state.healthy_step && all[index] != state.held_step)
      remove_folder_atomically(path_of(all[index]));
  }
}

}  // namespace octavo
