#include "python/engine.h"

#include <atomic>
#include <mutex>

#include "core/error.h"
#include "core/log_sink.h"
#include "python/engine_json.h"
#include "python/status.h"

struct OctavoEngine {
  using Model = octavo::v1::Model;

  /// A call keeps its model, even if another thread closes it meanwhile.
  std::shared_ptr<Model> model() {
    const std::lock_guard lock(mutex_);
    if (!model_) octavo::reject("this Model is closed; load it again");
    return model_;
  }

  void hold(std::shared_ptr<Model> model) {
    const std::lock_guard lock(mutex_);
    model_.swap(model);
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<Model> model_;
};

namespace octavo::python {
namespace {

using nlohmann::json;

void end_if_given_up(OctavoCaller& caller) {
  if (std::atomic_ref(caller.gave_up).load() != 0) fail("the call was given up");
}

LogSink sink_of(const OctavoCaller& caller) {
  if (caller.on_log == nullptr) return nullptr;
  return [&caller](LineKind kind, std::string_view line) {
    caller.on_log(static_cast<int32_t>(kind), std::string(line).c_str());
  };
}

template <class Result>
json as_json_list(const std::vector<Result>& results) {
  json list = json::array();
  for (const Result& result : results) list.push_back(as_json(result));
  return list;
}

json load_engine(OctavoEngine& engine, const json& arguments, OctavoCaller& caller) {
  const auto name = arguments.at("name").get<std::vector<unsigned char>>();  // a path need not be UTF-8
  const auto model = std::make_shared<v1::Model>(std::string(name.begin(), name.end()), read_load_options(arguments));
  end_if_given_up(caller);
  engine.hold(model);
  return as_json(model->info());
}

json generate_each(v1::Model& model, const json& arguments, OctavoCaller& caller) {
  v1::GenerateOptions options = read_generate_options(arguments);
  std::vector<v1::Request> requests;
  for (const json& prompt : arguments.at("prompts")) {
    options.on_chunk = [&caller, index = requests.size()](const v1::Chunk& chunk) {
      end_if_given_up(caller);
      if (caller.on_chunk == nullptr) return true;
      const json fields{{"index", index},
                        {"text", chunk.text},
                        {"ids", chunk.ids},
                        {"reasoning", chunk.reasoning},
                        {"tool_calls", as_json(chunk.tool_calls)},
                        {"tool_call_deltas", as_json(chunk.tool_call_deltas)}};
      return caller.on_chunk(fields.dump().c_str()) != 0;
    };
    options.adapter = arguments.at("adapters").at(requests.size());
    requests.push_back({read_prompt(prompt), options});
    ++options.seed;
  }
  return as_json_list(model.generate_batch(requests));
}

json translate_texts(v1::Model& model, const json& arguments, OctavoCaller& caller) {
  v1::TranslateOptions options = read_translate_options(arguments);
  options.on_step = [&caller] { end_if_given_up(caller); };
  try {
    const auto texts = arguments.at("texts").get<std::vector<std::string>>();
    if (!arguments.contains("out")) return {{"translations", as_json_list(model.translate_batch(texts, options))}};
    return {{"translations", as_json_list(std::vector{model.translate_document(
                                 texts.at(0), arguments["out"].get<std::string>(), options)})}};
  } catch (const v1::TranslationError& error) {
    return {{"translations", as_json_list(error.translations())}, {"error", error.what()}};
  }
}

json run_method(OctavoEngine& engine, std::string_view method, const json& arguments, OctavoCaller& caller) {
  const ThreadLogSink log(sink_of(caller));
  if (method == "load") return load_engine(engine, arguments, caller);
  if (method == "close") {
    engine.hold(nullptr);
    return nullptr;
  }
  const std::shared_ptr<v1::Model> model = engine.model();
  if (method == "generate") return generate_each(*model, arguments, caller);
  if (method == "translate") return translate_texts(*model, arguments, caller);
  if (method == "load_adapter" || method == "unload_adapter") {
    const std::string name = arguments.at("name");
    method == "load_adapter" ? model->load_adapter(name, arguments.at("folder").get<std::string>())
                             : model->unload_adapter(name);
    return nullptr;
  }
  if (method == "tokenize") return model->tokenize(arguments.get<std::string>());
  if (method == "detokenize") return model->detokenize(arguments.get<std::vector<int32_t>>());
  fail("the engine has no method {}", method);
}

}  // namespace
}  // namespace octavo::python

const char* octavo_version() { return OCTAVO_VERSION; }

int32_t octavo_engine_new(OctavoEngine** engine) {
  return octavo::python::status_of([&] { *engine = new OctavoEngine; });
}

int32_t octavo_engine_free(OctavoEngine* engine) {
  return octavo::python::status_of([&] { delete engine; });
}

int32_t octavo_engine_call(OctavoEngine* engine, const char* method, const char* arguments, OctavoCaller* caller,
                           const char** result) {
  return octavo::python::status_of([&] {
    thread_local std::string text;
    try {
      text = octavo::python::run_method(*engine, method, nlohmann::json::parse(arguments), *caller).dump();
    } catch (const octavo::v1::InputError& error) {  // which status_of would take for a stranger's
      throw octavo::InputError(error.what());
    }
    *result = text.c_str();
  });
}
