#include "core/module.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

namespace octavo {
namespace {

namespace fs = std::filesystem;

/// Of the program or the shared library that this code is in.
fs::path own_folder() {
  Dl_info symbol{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_folder), &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool is_program = object == nullptr || object->l_name[0] == '\0';
  std::error_code ignored;
  return (is_program ? fs::read_symlink("/proc/self/exe", ignored) : fs::canonical(object->l_name, ignored))
      .parent_path();
}

}  // namespace

ModuleEntry load_module(const char* file_name, const char* function) {
  void* library = dlopen((own_folder() / file_name).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, function);
  return {entry, entry == nullptr ? dlerror() : ""};
}

}  // namespace octavo
