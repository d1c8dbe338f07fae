#include "model/frozen_weights.h"

namespace octavo {

FrozenWeights::FrozenWeights(const ParameterLayout& layout, DType dtype, Arena& arena)
    : layout_(layout), dtype_(dtype), arena_(arena), vectors_(layout.allocate_vectors(arena)) {}

Tensor FrozenWeights::plain(const Parameter& matrix) {
  Tensor& place = plain_[matrix.name];
  if (!place) place = arena_.matrix(dtype_, matrix.rows, matrix.cols);
  return place;
}

Layouts FrozenWeights::fp8(const Parameter& matrix, WeightCast::Request request, bool blocks) {
  request.one_layout = true;
  if (!blocks && !request.by_rows && request.experts == 0)
    request.scale = static_cast<Scale*>(arena_.bytes(sizeof(Scale)));
  return (casts_[matrix.name] = WeightCast::to_fp8(arena_, request)).out;
}

void FrozenWeights::set(const Context& context, const ParameterSource& source, const CodeSource& codes) const {
  for (const Parameter& parameter : layout_.all()) {
    if (!parameter.is_matrix()) {
      source(parameter, FlatParameters{.vectors = vectors_}.of(parameter));
      continue;
    }
    const Arena::Scope scope(context.scratch);
    const auto kept = plain_.find(parameter.name);
    const auto cast = casts_.find(parameter.name);
    const bool needs_cast = cast != casts_.end() && !(codes && codes(parameter, cast->second.out));
    if (!needs_cast && kept == plain_.end()) continue;
    const Tensor values = kept != plain_.end() ? kept->second : context.temporary(parameter.rows, parameter.cols);
    source(parameter, values);
    if (!needs_cast) continue;
    if (Scale* scale = cast->second.out.scale; scale != nullptr && !context.scratch.dry()) {
      context.backend.upload<Scale>(std::vector<Scale>{{.largest = fp8_largest(DType::e4m3)}}, scale);
    }
    cast->second.run(context.with(Scaling::current), values);
  }
}

}  // namespace octavo
