#include "infer/generate.h"

#include "core/error.h"

namespace octavo {

Generation generate(Engine& engine, Request request, OutputText text,
                    const std::function<void(std::string_view)>& on_text) {
  Generation result;
  const RequestId id = engine.add(std::move(request));
  while (!engine.idle()) {
    for (Update& update : engine.step()) {
      if (update.finish == Finish::not_finite) {
        fail("the model's output is not finite; its weights are damaged, or its training diverged");
      }
      const std::string added = text.add(update);
      if (text.stopped()) engine.cancel(id);
      result.output.append(std::move(update));
      result.text += added;
      if (!added.empty()) on_text(added);
    }
  }
  result.stopped = text.stopped() || result.output.finish == Finish::end_token;
  return result;
}

}  // namespace octavo
