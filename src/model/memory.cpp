#include "model/memory.h"

#include "core/error.h"
#include "core/log.h"

namespace octavo {
namespace {

/// The libraries load their kernels, and graphs are built, after the plan is made.
int64_t reserve_on(const Backend& backend) { return backend.info().gpu ? int64_t{384} << 20 : 0; }

int64_t room_on(const Backend& backend) { return std::max<int64_t>(backend.free_memory() - reserve_on(backend), 0); }

}  // namespace

void Memory::leave_room_for(const Memory& engine, const Backend& backend) {
  for_engine_ = engine.total() + reserve_on(backend);
}

int64_t Memory::total() const {
  int64_t sum = for_engine_;
  for (size_t use = 0; use < kUses; ++use) sum += size_of(use);
  return sum;
}

std::vector<std::pair<std::string_view, int64_t>> Memory::parts() const {
  constexpr std::array<std::string_view, kUses> kNames{"weights",     "cast weights", "gradients", "optimizer",
                                                       "activations", "cache",        "scratch"};
  std::vector<std::pair<std::string_view, int64_t>> found;
  for (size_t use = 0; use < kUses; ++use) {
    if (size_of(use) > 0) found.emplace_back(kNames.at(use), size_of(use));
  }
  if (for_engine_ > 0) found.emplace_back("engine", for_engine_);
  return found;
}

std::string Memory::describe() const {
  std::string text;
  for (const auto& [name, bytes] : parts())
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, format_bytes(bytes));
  return fmt::format("{} ({})", format_bytes(total()), text);
}

int64_t Memory::room_left(const Backend& backend) const { return room_on(backend) - total(); }

bool Memory::fits(const Backend& backend) const { return room_left(backend) >= 0; }

void Memory::require_room(const Backend& backend, std::string_view remedy) const {
  if (fits(backend)) return;
  reject("this job does not fit in memory: it needs at least {}, and {} has {} free. {}", describe(),
         backend.info().name, format_bytes(room_on(backend)), remedy);
}

void Memory::commit(Backend& backend) {
  for (size_t use = 0; use < kUses; ++use) committed_.at(use) = size_of(use);
  buffer_ = backend.allocate(total() - for_engine_);
  auto* next = static_cast<std::byte*>(buffer_.get());
  for (size_t use = 0; use < kUses; ++use) {
    arenas_.at(use) = Arena(next, committed_.at(use));
    next += committed_.at(use);
  }
}

}  // namespace octavo
