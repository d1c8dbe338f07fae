#include "parallel/ranks.h"

#include <omp.h>

#include <cstdlib>

#include "parallel/watchdog.h"

namespace octavo {
namespace {

/// While the machine's other ranks sleep.
class AllThreads {
 public:
  AllThreads() {
    if (std::getenv("OMP_NUM_THREADS") == nullptr) omp_set_num_threads(omp_get_num_procs());
  }
  ~AllThreads() { omp_set_num_threads(usual_); }
  AllThreads(const AllThreads&) = delete;
  AllThreads& operator=(const AllThreads&) = delete;

 private:
  int usual_ = omp_get_max_threads();
};

}  // namespace

Ranks Ranks::simulated(int64_t size) {
  Ranks ranks;
  ranks.size_ = size;
  return ranks;
}

const MpiGroup* Ranks::others() const {
  Watchdog::note_progress();
  return size_ > 1 ? mpi_.get() : nullptr;
}

Ranks Ranks::split(int64_t colour) const { return others() != nullptr ? Ranks(mpi_->split(colour)) : Ranks(); }

void Ranks::sum(std::span<double> values) const {
  if (const MpiGroup* mpi = others()) mpi->sum(values);
}

double Ranks::sum(double value) const {
  sum({&value, 1});
  return value;
}

void Ranks::sum_each(std::initializer_list<double*> values) const {
  for (double* value : values) *value = sum(*value);
}

void Ranks::largest(std::span<int64_t> values) const {
  if (const MpiGroup* mpi = others()) mpi->largest(values);
}

int64_t Ranks::largest(int64_t value) const {
  largest({&value, 1});
  return value;
}

void Ranks::broadcast(std::span<std::byte> bytes) const {
  if (const MpiGroup* mpi = others()) mpi->broadcast(bytes, 0);
}

std::string Ranks::text_from(int64_t rank, std::string text) const {
  const MpiGroup* mpi = others();
  if (mpi == nullptr) return text;
  size_t size = text.size();
  mpi->broadcast(std::as_writable_bytes(std::span(&size, 1)), rank);
  text.resize(size);
  mpi->broadcast(std::as_writable_bytes(std::span(text)), rank);
  return text;
}

std::vector<std::string> Ranks::all_texts(const std::string& text) const {
  std::vector<std::string> texts(size_);
  for (int64_t rank = 0; rank < size_; ++rank) texts[rank] = text_from(rank, text);
  return texts;
}

void Ranks::run(const Collective& collective) const {
  if (const MpiGroup* mpi = others()) mpi->run(collective);
}

void Ranks::send(std::span<const std::byte> bytes, int64_t to) const {
  if (const MpiGroup* mpi = others()) mpi->send(bytes, to);
}

void Ranks::receive(std::span<std::byte> bytes, int64_t from) const {
  if (const MpiGroup* mpi = others()) mpi->receive(bytes, from);
}

void Ranks::patiently(const std::function<void()>& work) const {
  const Watchdog::Patience patience;
  work();
  if (const MpiGroup* mpi = others()) mpi->sleep_until_all_are_here();
}

void Ranks::on_leader(const std::function<void()>& work) const {
  if (size_ == 1) return work();
  patiently([&] {
    if (!leads()) return;
    const AllThreads threads;
    work();
  });
}

void Ranks::leader_first(const std::function<void()>& work) const {
  on_leader(work);
  patiently([&] {
    if (!leads()) work();
  });
}

std::string Ranks::ask_leader(const std::function<std::string()>& work) const {
  std::string answer;
  on_leader([&] { answer = work(); });
  return text_from(0, answer);
}

}  // namespace octavo
