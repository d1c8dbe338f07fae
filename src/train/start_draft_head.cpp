#include "train/start_draft_head.h"

#include "data/cache/token_cache.h"
#include "io/checksum.h"
#include "io/file.h"
#include "model/arch/draft_head.h"
#include "ops/transfer.h"
#include "train/run_folder.h"

namespace octavo {

void choose_draft_head(TrainSettings& settings) {
  const ModelConfig teacher = open_model(settings.objective.teacher).config();
  refuse_draft_head(teacher, "the teacher");
  ModelConfig head = draft_head_for(teacher);
  head.trained_length = teacher.trained_length;
  const std::string text = config_json(head, DType::bf16);
  const std::filesystem::path folder = choose_cache_folder(settings.data.cache) / "draft-heads";
  create_folder(folder);
  settings.model = folder / (checksum_of_text(text) + ".json");
  write_file_atomically(settings.model, text);
  if (settings.tied_embeddings == Switch::automatic) settings.tied_embeddings = Switch::off;
}

void start_from_teacher(Backend& backend, const Model& head, const Model& teacher) {
  const Context context = head.context(backend, Scaling::current);
  const auto weight = [&](const std::string& name) { return head.weights().of(head.held_layout().at(name)); };
  const auto copy = [&](const std::string& name, const Tensor& whole) {
    for (const Window& window : head.placement().windows(head.layout().at(name), head.mesh().seat()))
      context.run(Cast{window.in_whole(whole), {window.in_held(weight(name))}});
  };
  const Decoder& decoder = teacher.decoder();
  copy("embedding", decoder.tokens.table);
  if (!head.config().tied_embeddings) copy("head.weight", decoder.head.linear.weight.plain);
  std::vector<float> gain = read_floats(backend, decoder.final_norm.weights.gain);
  for (float& value : gain) value = (value + decoder.final_norm.weights.gain_offset) * decoder.head.linear.factor;
  write_floats(backend, gain, weight("final_norm.gain"));
}

}  // namespace octavo
