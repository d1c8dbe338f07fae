#include "train/step/muon.h"

#include "model/arch/tensor_names.h"

namespace octavo {
namespace {

void add_parts(const Parameter& whole, const Tensor& values, Orthogonalize& op) {
  int64_t first = 0;
  for (const int64_t rows : whole.fused)
    op.matrices.push_back(values.slice_rows(std::exchange(first, first + rows), rows));
}

}  // namespace

Muon::Muon(const Model& model, const MuonSettings& settings) : model_(model), settings_(settings) {
  std::map<std::tuple<std::string_view, int64_t, int64_t>, std::vector<const Parameter*>> by_shape;
  for (const Parameter& whole : model.layout().all()) {
    if (whole.role == Parameter::Role::linear) by_shape[{whole.module, whole.rows, whole.cols}].push_back(&whole);
  }
  const int64_t holders = model.holders().size();
  const Group& all = model.mesh().all;
  int64_t rounds = 0;
  for (const auto& [shape, alike] : by_shape) {
    for (int64_t first = 0; first < std::ssize(alike); first += holders) {
      const Round round(alike.begin() + first, alike.begin() + std::min(first + holders, std::ssize(alike)));
      if (rounds++ % (all.size() / holders) == all.rank() / holders) {
        own_rounds_.push_back(round);
      } else {
        of_other_copies_.insert(of_other_copies_.end(), round.begin(), round.end());
      }
    }
  }
}

double Muon::flops_for(const ModelConfig& config) {
  const ParameterLayout layout(config);
  Arena dry;
  const FlatParameters values = layout.allocate(dry, DType::bf16);
  Orthogonalize op;
  for (const Parameter& whole : layout.all()) {
    if (whole.role == Parameter::Role::linear) add_parts(whole, values.of(whole), op);
  }
  return cost_of(Op(op)).amount;
}

Tensor Muon::linears_of(const Tensor& flat) const {
  return flat.slice_cols(model_.held_layout().first_linear(), model_.held_layout().linear_size());
}

void Muon::update(const Context& context, const StepControl* control, const Tensor& momentum,
                  double weight_decay) const {
  const Tensor direction = linears_of(model_.grads().matrices);
  context.run(MuonMomentum{static_cast<float>(settings_.momentum), control, direction, linears_of(momentum)});
  orthogonalize(context);
  if (model_.holders().size() < model_.mesh().all.size()) {
    for (const Parameter* whole : of_other_copies_) context.run(Fill{direction_of(*whole)});
    model_.mesh().data.run(context.scratch, {Collective::Kind::all_reduce, direction});
  }
  context.run(MuonUpdate{static_cast<float>(weight_decay), control, linears_of(model_.weights().matrices), direction});
}

void Muon::orthogonalize(const Context& context) const {
  if (model_.holders().size() > 1) {
    for (const Round& round : own_rounds_) orthogonalize_pieces(context, round);
    return;
  }
  Orthogonalize op;
  for (const Round& round : own_rounds_) add_parts(*round.front(), direction_of(*round.front()), op);
  context.run(op);
}

void Muon::orthogonalize_pieces(const Context& context, const Round& round) const {
  const Arena::Scope scope(context.scratch);
  const Group& holders = model_.holders();
  const Tensor like = direction_of(*round.front());
  const Tensor by_parameter = context.scratch.matrix(like.dtype, holders.size() * like.rows, like.cols);
  const Tensor by_holder = context.scratch.matrix(like.dtype, holders.size() * like.rows, like.cols);
  const auto piece = [&](const Tensor& all, int64_t index) { return all.slice_rows(index * like.rows, like.rows); };

  for (int64_t index = 0; index < std::ssize(round); ++index)
    context.run(Cast{direction_of(*round[index]), {piece(by_parameter, index)}});
  holders.run(context.scratch, {Collective::Kind::all_to_all, by_parameter, by_holder});
  if (holders.rank() < std::ssize(round)) {
    const Parameter& own = *round[holders.rank()];
    const Tensor whole = context.scratch.matrix(like.dtype, own.rows, own.cols);
    std::vector<std::pair<Tensor, Tensor>> places;  // in the pieces, and in the whole
    for (int64_t holder = 0; holder < holders.size(); ++holder) {
      for (const Window& window : model_.placement().windows(own, model_.mesh().shape.seat_of(holder)))
        places.emplace_back(window.in_held(piece(by_holder, holder)), window.in_whole(whole));
    }
    for (const auto& [held, joined] : places) context.run(Cast{held, {joined}});
    Orthogonalize op;
    add_parts(own, whole, op);
    context.run(op);
    for (const auto& [held, joined] : places) context.run(Cast{joined, {held}});
  }
  holders.run(context.scratch, {Collective::Kind::all_to_all, by_holder, by_parameter});
  for (int64_t index = 0; index < std::ssize(round); ++index)
    context.run(Cast{piece(by_parameter, index), {direction_of(*round[index])}});
}

void Muon::clip_scores(const Context& context, const StepControl* control) const {
  if (!model_.score_peaks()) return;
  model_.mesh().all.run(context.scratch, {Collective::Kind::all_reduce_max, model_.score_peaks()});
  const ParameterLayout& held = model_.held_layout();
  for (size_t layer = 0; layer < model_.config().layers.size(); ++layer) {
    const Tensor peaks = model_.score_peaks(layer);
    if (!peaks) continue;
    const AttentionSpec& spec = model_.config().layers[layer].attention();
    const auto clip = [&](const Tensor& queries, int64_t first) {
      context.run(
          ClipScores{peaks, static_cast<float>(settings_.score_limit), spec.heads.size, control, queries, first});
    };
    const std::string module = layer_prefix(layer) + "qkv";
    const int64_t queries = spec.heads.query_cols();
    const Parameter& weight = model_.layout().at(module + ".weight");
    for (const Window& window : model_.placement().windows(weight, model_.mesh().seat())) {
      const int64_t first = window.part.first_row;
      if (first >= queries) continue;
      const Tensor rows = window.in_held(model_.weights().of(held.at(weight.name)));
      clip(rows.slice_rows(0, std::min(rows.rows, queries - first)), first);
    }
    if (spec.qkv_bias)
      clip(Tensor::dense(model_.weights().of(held.at(module + ".bias")).data, DType::f32, queries, 1), 0);
  }
  context.run(Fill{model_.score_peaks()});
}

}  // namespace octavo
