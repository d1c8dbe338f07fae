#pragma once

// The C++ API's options and results, under their names in Python. An option that is left out keeps its default.

#include <nlohmann/json.hpp>

#include "octavo/model.h"

namespace octavo::python {

v1::LoadOptions read_load_options(const nlohmann::json& given);
v1::GenerateOptions read_generate_options(const nlohmann::json& given);
v1::TranslateOptions read_translate_options(const nlohmann::json& given);
v1::Prompt read_prompt(const nlohmann::json& given);

nlohmann::json as_json(const v1::ModelInfo& info);
nlohmann::json as_json(std::span<const v1::ToolCall> calls);
nlohmann::json as_json(const v1::Completion& completion);
nlohmann::json as_json(const v1::Translation& translation);

}  // namespace octavo::python
