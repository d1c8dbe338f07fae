#include "train/step/moments.h"

#include <array>

#include "core/convert.h"
#include "model/hf/weight_files.h"
#include "ops/block_scales.h"

namespace octavo {
namespace {

using Block = std::array<float, kBlockSize>;

/// One FP8 moment of the matrices in host memory, with room for the same in BF16.
class HostMoment {
 public:
  HostMoment(Backend& backend, const Moments& moments, Moments::Which which)
      : backend_(backend),
        which_(which),
        stored_(which == Moments::first_ones ? moments.first : moments.second),
        stored_scales_(moments.scales.as<float>()),
        codes_(backend.download(stored_.matrices.as<uint8_t>(), stored_.matrices.cols)),
        scales_(backend.download(stored_scales_, moments.scales.cols)),
        wide_(codes_.size()) {}

  FlatParameters in_bf16() { return {Tensor::dense(wide_.data(), DType::bf16, 1, std::ssize(wide_)), stored_.vectors}; }

  void widen() {
#pragma omp parallel for
    for (size_t first = 0; first < codes_.size(); first += kBlockSize) {
      Block values{};
      load_floats(&codes_[first], DType::e4m3, values);
      for (float& value : values) {
        value *= inverse_at(first);
        if (which_ == Moments::second_ones) value *= value;
      }
      store_floats(values, DType::bf16, &wide_[first]);
    }
  }

  /// And uploads the result.
  void narrow() {
#pragma omp parallel for
    for (size_t first = 0; first < codes_.size(); first += kBlockSize) narrow_block(first);
    backend_.upload<uint8_t>(codes_, stored_.matrices.as<uint8_t>());
    backend_.upload<float>(scales_, stored_scales_);
  }

 private:
  float& inverse_at(size_t element) { return scales_[element / kBlockSize * 2 + which_]; }

  void narrow_block(size_t first) {
    const bool roots = which_ == Moments::second_ones;
    Block values{};
    load_floats(&wide_[first], DType::bf16, values);
    for (float& value : values) value = roots ? std::sqrt(value) : value;
    const BlockScale scale = block_scale(absolute_max(values));
    for (float& value : values) value = roots && value != 0 ? std::max(value, 0x1p-9F * scale.inverse) : value;
    store_floats(values, DType::e4m3, &codes_[first], scale.multiplier);
    inverse_at(first) = scale.inverse;
  }

  Backend& backend_;
  Moments::Which which_;
  FlatParameters stored_;
  float* stored_scales_;
  std::vector<uint8_t> codes_;
  std::vector<float> scales_;
  std::vector<uint16_t> wide_;
};

}  // namespace

Moments Moments::place(const Model& model, Arena& arena, bool for_muon) {
  const Numerics& numerics = model.numerics();
  const DType dtype = numerics.fp8_moments ? DType::e4m3 : numerics.weights;
  Moments moments{model.held_layout().allocate(arena, dtype), model.held_layout().allocate(arena, dtype, for_muon)};
  if (numerics.fp8_moments) moments.scales = arena.vector(DType::f32, 2 * moments.first.matrices.cols / kBlockSize);
  return moments;
}

void Moments::read(Backend& backend, Which which, const std::function<void(const FlatParameters&)>& reader) const {
  if (!scales) return reader(which == first_ones ? first : second);
  HostMoment host(backend, *this, which);
  host.widen();
  reader(host.in_bf16());
}

void Moments::load(Backend& backend, const Model& model, Which which, const std::filesystem::path& file) const {
  if (!scales) return load_parameters(backend, model, which == first_ones ? first : second, file);
  HostMoment host(backend, *this, which);
  load_parameters(backend, model, host.in_bf16(), file);
  host.narrow();
}

}  // namespace octavo
