#pragma once

#include "model/hf/export_shard.h"
#include "model/hf/model_folder.h"

namespace octavo {

/// Takes the bytes of weights written, and those in all. It may throw to stop the export.
using ExportProgress = std::function<void(int64_t, int64_t)>;

/// Refuses a format that would not load as this model in transformers or vLLM. `name` is for the message.
void check_export_format(const ModelConfig& config, ExportFormat format, std::string_view name);

/// Writes a model into an existing folder, with its tokenizer and settings, a piece at a time and without a device.
/// Refuses weights that are not finite, and checks the format.
void export_model(const ModelFolder& source, ExportFormat format, const std::filesystem::path& folder,
                  const ExportProgress& progress = {});

}  // namespace octavo
