#include "python/status.h"

#include "api/boundary.h"

namespace octavo::python {
namespace {

thread_local std::string last_error;

}  // namespace

int32_t status_of(const std::function<void()>& work) noexcept {
  try {
    api::guarded(work);
    return 0;
  } catch (const std::exception& error) {
    last_error = error.what();
    return dynamic_cast<const v1::InputError*>(&error) != nullptr ? 2 : 1;
  }
}

}  // namespace octavo::python

const char* octavo_last_error() { return octavo::python::last_error.c_str(); }
