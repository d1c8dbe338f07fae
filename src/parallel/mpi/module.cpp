#include "parallel/mpi/module.h"

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <list>
#include <thread>

#include "core/formats.h"

namespace octavo {
namespace {

/// MPI counts in an int.
constexpr int64_t kMostInACall = int64_t{1} << 30;
/// It also takes buffers as large as what it sums, which no memory plan has.
constexpr int64_t kMostInASum = int64_t{1} << 18;

template <class Move>
void in_pieces(int64_t count, const Move& move, int64_t most = kMostInACall) {
  for (int64_t first = 0; first < count; first += most) move(first, static_cast<int>(std::min(most, count - first)));
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI gives the signature
void add_bf16(void* addends, void* sums, int* count, MPI_Datatype* /*type*/) {
  const auto* from = static_cast<const uint16_t*>(addends);
  auto* to = static_cast<uint16_t*>(sums);
  for (int i = 0; i < *count; ++i) to[i] = to_bf16(from_bf16(from[i]) + from_bf16(to[i]));
}

MPI_Op sum_of(DType dtype) {
  static auto* const in_bf16 = [] {
    MPI_Op op = nullptr;
    MPI_Op_create(add_bf16, 1, &op);
    return op;
  }();
  return dtype == DType::bf16 ? in_bf16 : MPI_SUM;
}

MPI_Datatype type_of(DType dtype) {
  return size_of(dtype) == 4 ? MPI_FLOAT : size_of(dtype) == 2 ? MPI_UINT16_T : MPI_BYTE;
}

class Communicator final : public MpiGroup {
 public:
  explicit Communicator(MPI_Comm handle) : handle_(handle) {
    MPI_Comm_rank(handle, &rank_);
    MPI_Comm_size(handle, &size_);
  }

  int64_t rank() const override { return rank_; }
  int64_t size() const override { return size_; }

  std::unique_ptr<MpiGroup> split(std::optional<int64_t> colour) const override {
    MPI_Comm part = nullptr;
    if (colour) {
      MPI_Comm_split(handle_, static_cast<int>(*colour), rank_, &part);
    } else {
      MPI_Comm_split_type(handle_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &part);
    }
    return std::make_unique<Communicator>(part);
  }

  void run(const Collective& collective) const override {
    if (collective.kind == Collective::Kind::all_gather) return all_gather(collective);
    if (collective.kind == Collective::Kind::reduce_scatter) return reduce_scatter(collective);
    if (collective.kind == Collective::Kind::all_to_all) return all_to_all(collective);
    const Tensor& whole = collective.whole;
    const bool sums = collective.kind == Collective::Kind::all_reduce;
    const auto reduce = [&](int64_t first, int size) {
      MPI_Allreduce(MPI_IN_PLACE, whole.at(0, first), size, sums ? type_of(whole.dtype) : MPI_UINT32_T,
                    sums ? sum_of(whole.dtype) : MPI_MAX, handle_);
    };
    in_pieces(collective.elements(), reduce, kMostInASum);
  }

  void sum(std::span<double> values) const override {
    in_pieces(std::ssize(values), [&](int64_t first, int size) {
      MPI_Allreduce(MPI_IN_PLACE, &values[first], size, MPI_DOUBLE, MPI_SUM, handle_);
    });
  }

  void largest(std::span<int64_t> values) const override {
    in_pieces(std::ssize(values), [&](int64_t first, int size) {
      MPI_Allreduce(MPI_IN_PLACE, &values[first], size, MPI_INT64_T, MPI_MAX, handle_);
    });
  }

  void broadcast(std::span<std::byte> bytes, int64_t from) const override {
    in_pieces(std::ssize(bytes), [&](int64_t first, int size) {
      MPI_Bcast(&bytes[first], size, MPI_BYTE, static_cast<int>(from), handle_);
    });
  }

  void sleep_until_all_are_here() const override {
    MPI_Request request = nullptr;
    MPI_Ibarrier(handle_, &request);
    int done = 0;
    while (MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0)
      std::this_thread::sleep_for(std::chrono::microseconds(500));
  }

  void send(std::span<const std::byte> bytes, int64_t to) const override {
    in_pieces(std::ssize(bytes), [&](int64_t first, int size) {
      MPI_Send(&bytes[first], size, MPI_BYTE, static_cast<int>(to), 0, handle_);
    });
  }

  void receive(std::span<std::byte> bytes, int64_t from) const override {
    in_pieces(std::ssize(bytes), [&](int64_t first, int size) {
      MPI_Recv(&bytes[first], size, MPI_BYTE, static_cast<int>(from), 0, handle_, MPI_STATUS_IGNORE);
    });
  }

  void post(std::string message, int64_t to) override {
    posted_.remove_if([](auto& earlier) {
      int has_left = 0;
      MPI_Test(&earlier.second, &has_left, MPI_STATUS_IGNORE);
      return has_left != 0;
    });
    auto& [kept, request] = posted_.emplace_back(std::move(message), nullptr);
    MPI_Isend(kept.data(), static_cast<int>(kept.size()), MPI_CHAR, static_cast<int>(to), 0, handle_, &request);
  }  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker): a later call tests the request

  std::optional<std::string> poll() const override {
    int found = 0;
    MPI_Status status{};
    for (int tries = 0; tries < 2 && found == 0; ++tries) MPI_Iprobe(MPI_ANY_SOURCE, 0, handle_, &found, &status);
    if (found == 0) return {};
    int size = 0;
    MPI_Get_count(&status, MPI_CHAR, &size);
    std::string message(size, '\0');
    MPI_Recv(message.data(), size, MPI_CHAR, status.MPI_SOURCE, 0, handle_, MPI_STATUS_IGNORE);
    return message;
  }

  void end_job(int status) const override { MPI_Abort(MPI_COMM_WORLD, status); }

  void leave_job() const override { MPI_Finalize(); }

 private:
  void all_to_all(const Collective& collective) const {
    const int64_t count = collective.elements() / size_;
    auto* const type = type_of(collective.whole.dtype);
    for (int distance = 0; distance < size_; ++distance) {
      const int to = (rank_ + distance) % size_;
      const int from = (rank_ + size_ - distance) % size_;
      in_pieces(count, [&](int64_t first, int size) {
        MPI_Sendrecv(collective.whole.at(0, to * count + first), size, type, to, 1,
                     collective.part.at(0, from * count + first), size, type, from, 1, handle_, MPI_STATUS_IGNORE);
      });
    }
  }

  void all_gather(const Collective& collective) const {
    const Tensor& whole = collective.whole;
    const int64_t count = collective.elements();
    auto* const type = type_of(whole.dtype);
    std::memmove(whole.at(0, rank_ * count), collective.part.data, count * size_of(whole.dtype));
    if (count * size_ <= kMostInACall) {
      MPI_Allgather(MPI_IN_PLACE, 0, type, whole.data, static_cast<int>(count), type, handle_);
      return;
    }
    for (int root = 0; root < size_; ++root)
      in_pieces(count, [&](int64_t first, int size) {
        MPI_Bcast(whole.at(0, root * count + first), size, type, root, handle_);
      });
  }

  void reduce_scatter(const Collective& collective) const {
    const Tensor& whole = collective.whole;
    const int64_t count = collective.elements();
    for (int root = 0; root < size_; ++root) {
      const auto reduce = [&](int64_t first, int size) {
        MPI_Reduce(whole.at(0, root * count + first), collective.part.at(0, first), size, type_of(whole.dtype),
                   sum_of(whole.dtype), root, handle_);
      };
      in_pieces(count, reduce, kMostInASum);
    }
  }

  MPI_Comm handle_;  ///< freed as MPI ends, since freeing is a collective, which no destructor may wait for
  int rank_ = 0;
  int size_ = 1;
  std::list<std::pair<std::string, MPI_Request>> posted_;
};

}  // namespace
}  // namespace octavo

octavo::MpiGroup* octavo_mpi_1() {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  return provided == MPI_THREAD_MULTIPLE ? new octavo::Communicator(MPI_COMM_WORLD) : nullptr;
}
