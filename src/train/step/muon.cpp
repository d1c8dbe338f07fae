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
  add_team(model.mesh(), model.holders(), false);
  if (model.mesh().shape.experts == 1) return;
  const Mesh mesh = model.mesh().of_experts();
  add_team(mesh, mesh.shape.shards(Zero::optimizer) ? mesh.all : mesh.tensor, true);
}

void Muon::add_team(const Mesh& mesh, const Group& holders, bool has_split_experts) {
  const Placement& placement = model_.placement();
  std::map<std::tuple<std::string_view, int64_t, int64_t>, Round> by_shape;
  for (const Parameter& whole : model_.layout().all()) {
    if (whole.role != Parameter::Role::linear || placement.splits_experts(whole) != has_split_experts) continue;
    by_shape[{whole.module, whole.rows, whole.cols}].push_back(has_split_experts ? placement.split(whole, 0) : whole);
  }
  Team team{mesh, holders, has_split_experts};
  int64_t rounds = 0;
  for (const auto& [shape, alike] : by_shape) {
    for (int64_t first = 0; first < std::ssize(alike); first += holders.size()) {
      const Round round(alike.begin() + first, alike.begin() + std::min(first + holders.size(), std::ssize(alike)));
      if (rounds++ % (mesh.all.size() / holders.size()) == mesh.all.rank() / holders.size()) {
        team.own_rounds.push_back(round);
      } else {
        team.of_other_copies.insert(team.of_other_copies.end(), round.begin(), round.end());
      }
    }
  }
  teams_.push_back(std::move(team));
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
  for (const Team& team : teams_) {
    orthogonalize(context, team);
    if (team.holders.size() < team.mesh.all.size()) share_directions(context, team);
  }
  context.run(MuonUpdate{static_cast<float>(weight_decay), control, linears_of(model_.weights().matrices), direction});
}

void Muon::share_directions(const Context& context, const Team& team) const {
  for (const Parameter& whole : team.of_other_copies) context.run(Fill{direction_of(whole)});
  const ParameterLayout& held = model_.held_layout();
  std::vector<Collective> sums;
  for (const auto& [first, count] : model_.matrix_runs(team.has_split_experts)) {
    const int64_t start = std::max(first, held.first_linear());
    const int64_t end = std::min(first + count, held.first_linear() + held.linear_size());
    if (start < end)
      sums.push_back({Collective::Kind::all_reduce, model_.grads().matrices.slice_cols(start, end - start)});
  }
  team.mesh.data.run(context.scratch, sums);
}

void Muon::orthogonalize(const Context& context, const Team& team) const {
  if (team.holders.size() > 1) {
    for (const Round& round : team.own_rounds) orthogonalize_pieces(context, team, round);
    return;
  }
  Orthogonalize op;
  for (const Round& round : team.own_rounds) add_parts(round.front(), direction_of(round.front()), op);
  context.run(op);
}

void Muon::orthogonalize_pieces(const Context& context, const Team& team, const Round& round) const {
  const Arena::Scope scope(context.scratch);
  const Group& holders = team.holders;
  const Placement placement(model_.config(), team.mesh.shape, false);
  const Tensor like = direction_of(round.front());
  const Tensor by_parameter = context.scratch.matrix(like.dtype, holders.size() * like.rows, like.cols);
  const Tensor by_holder = context.scratch.matrix(like.dtype, holders.size() * like.rows, like.cols);
  const auto piece = [&](const Tensor& all, int64_t index) { return all.slice_rows(index * like.rows, like.rows); };

  for (int64_t index = 0; index < std::ssize(round); ++index)
    context.run(Cast{direction_of(round[index]), {piece(by_parameter, index)}});
  holders.run(context.scratch, {Collective::Kind::all_to_all, by_parameter, by_holder});
  if (holders.rank() < std::ssize(round)) {
    const Parameter& own = round[holders.rank()];
    const Tensor whole = context.scratch.matrix(like.dtype, own.rows, own.cols);
    std::vector<std::pair<Tensor, Tensor>> places;  // in the pieces, and in the whole
    for (int64_t holder = 0; holder < holders.size(); ++holder) {
      for (const Window& window : placement.windows(own, team.mesh.shape.seat_of(holder)))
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
    context.run(Cast{piece(by_parameter, index), {direction_of(round[index])}});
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
