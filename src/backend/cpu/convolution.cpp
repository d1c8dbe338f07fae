#include "backend/cpu/execute.h"
#include "backend/cpu/rows.h"

namespace octavo::cpu {
namespace {

constexpr int64_t kTaskChannels = 256;

/// Some neighbouring channels, as they move through a document.
class Window {
 public:
  Window(const CausalConvolution& op, int64_t task)
      : op_(op),
        first_(task * kTaskChannels),
        count_(std::min(kTaskChannels, op.x.cols - first_)),
        inputs_(op.shape.taps * count_),
        weights_(inputs_.size()) {
    for (int64_t channel = 0; channel < count_; ++channel) {
      const float* filter = op.filters.of(op.shape, first_ + channel);
      for (int64_t tap = 0; tap < op.shape.taps; ++tap) weights_[tap * count_ + channel] = filter[tap];
    }
  }

  int64_t first() const { return first_; }
  int64_t count() const { return count_; }
  Tensor own(const Tensor& all) const { return all.slice_cols(first_, count_); }
  float input(int64_t tap, int64_t channel) const { return inputs_[tap * count_ + channel]; }
  float weight(int64_t tap, int64_t channel) const { return weights_[tap * count_ + channel]; }

  void start(int32_t slot) {
    std::ranges::fill(inputs_, 0);
    if (slot >= 0) for_each_kept(slot, [](float& input, float& kept) { input = kept; });
  }

  void keep(int32_t slot) {
    for_each_kept(slot, [](float& input, float& kept) { kept = input; });
  }

  /// Takes in a row, and gives the sums before SiLU.
  void advance(int64_t row, Row sums) {
    std::shift_left(inputs_.begin(), inputs_.end(), count_);
    load_row(own(op_.x), row, Row(inputs_).last(count_));
    std::ranges::fill(sums, 0);
    for (int64_t tap = 0; tap < op_.shape.taps; ++tap) {
      for (int64_t channel = 0; channel < count_; ++channel)
        sums[channel] += weight(tap, channel) * input(tap, channel);
    }
  }

 private:
  /// Pairs the latest inputs with each of their copies in a slot.
  template <class Visit>
  void for_each_kept(int32_t slot, Visit visit) {
    const DeltaShape& shape = op_.shape;
    for (int64_t head = 0; head < shape.value_heads; ++head) {
      float* history = op_.cache.head(shape, slot, head) + shape.history_offset();
      for (int64_t part = 0; part < 3; ++part) {
        const int64_t start = shape.channel_of(head, part * shape.key_size);
        const int64_t end = std::min(start + (part < 2 ? shape.key_size : shape.value_size), first_ + count_);
        for (int64_t tap = 1; tap < shape.taps; ++tap) {
          float* kept = history + (tap - 1) * shape.head_channels() + part * shape.key_size;
          for (int64_t channel = std::max(start, first_); channel < end; ++channel)
            visit(inputs_[tap * count_ + channel - first_], kept[channel - start]);
        }
      }
    }
  }

  const CausalConvolution& op_;
  int64_t first_;
  int64_t count_;
  std::vector<float> inputs_;  ///< [taps, channels], the oldest first
  std::vector<float> weights_;
};

/// Writes a document's rows of the gradient of x, and adds to `filter_grads`, which is [taps, channels].
void convolve_back(const CausalConvolutionBackward& op, Window& window, int64_t begin, int64_t end, Row filter_grads) {
  const int64_t taps = op.forward.shape.taps;
  const int64_t count = window.count();
  std::vector<float> sums(count);
  std::vector<float> grad(count);
  std::vector<float> input_grads(taps * count);  // of the inputs in the window; the oldest is complete
  window.start(StateMove::kNone);
  for (int64_t row = begin; row < end + taps - 1; ++row) {
    if (row < end) {
      window.advance(row, sums);
      load_row(window.own(op.grad), row, grad);
      for (int64_t channel = 0; channel < count; ++channel) grad[channel] *= silu(sums[channel]).slope;
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t channel = 0; channel < count; ++channel) {
          filter_grads[tap * count + channel] += grad[channel] * window.input(tap, channel);
          input_grads[tap * count + channel] += grad[channel] * window.weight(tap, channel);
        }
      }
    }
    if (row - taps + 1 >= begin) store_row(Row(input_grads).first(count), window.own(op.out), row - taps + 1);
    std::fill(std::shift_left(input_grads.begin(), input_grads.end(), count), input_grads.end(), 0);
  }
}

}  // namespace

void execute(const CausalConvolution& op) {
  parallel_for(ceil_div(op.x.cols, kTaskChannels), [&](int64_t task) {
    Window window(op, task);
    std::vector<float> sums(window.count());
    for (int64_t document = 0; document < op.documents.count; ++document) {
      const StateMove move = op.cache.move(document);
      if (move.from != StateMove::kGoesOn) window.start(move.from);
      const int64_t end = start_of(op.documents, document + 1, op.x.rows);
      for (int64_t row = start_of(op.documents, document, op.x.rows); row < end; ++row) {
        window.advance(row, sums);
        for (float& sum : sums) sum = silu(sum).value;
        store_row(sums, window.own(op.out), row);
      }
      if (move.to >= 0) window.keep(move.to);
    }
  });
  zero_after(op.documents, op.out);
}

void execute(const CausalConvolutionBackward& op) {
  const CausalConvolution& forward = op.forward;
  parallel_for(ceil_div(op.out.cols, kTaskChannels), [&](int64_t task) {
    Window window(forward, task);
    std::vector<float> filter_grads(forward.shape.taps * window.count());
    for (int64_t document = 0; document < forward.documents.count; ++document) {
      convolve_back(op, window, start_of(forward.documents, document, op.out.rows),
                    start_of(forward.documents, document + 1, op.out.rows), filter_grads);
    }
    for (int64_t channel = 0; op.filter_grads.q && channel < window.count(); ++channel) {
      float* grads = op.filter_grads.of(forward.shape, window.first() + channel);
      for (int64_t tap = 0; tap < forward.shape.taps; ++tap) grads[tap] += filter_grads[tap * window.count() + channel];
    }
  });
  zero_after(forward.documents, op.out);
}

}  // namespace octavo::cpu
