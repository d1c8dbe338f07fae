// Loading and unloading adapters, as vLLM's clients know it.

#include "serve/json_text.h"
#include "serve/openai/openai.h"

namespace octavo::serve {

Reply load_adapter(ModelCatalog& models, std::string_view json, const ModelCatalog::Upload& upload) {
  const Body body(json);
  Fields fields = body.fields();
  const std::string& name = fields.require("lora_name").text();
  const std::string& path = fields.require("lora_path").text();
  const bool replaces = fields.flag("load_inplace");
  fields.refuse_rest();
  return {model_entry(*models.load(name, models.within_folder(path), replaces, upload), models.base())};
}

Reply unload_adapter(ModelCatalog& models, std::string_view json) {
  const Body body(json);
  Fields fields = body.fields();
  const std::string& name = fields.require("lora_name").text();
  fields.refuse_rest();
  models.unload(name);
  return {fmt::format(R"({{"id":{},"object":"model","deleted":true}})", json_string(name))};
}

}  // namespace octavo::serve
