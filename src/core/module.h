#pragma once

#include <string>

namespace octavo {

struct ModuleEntry {
  void* function = nullptr;
  std::string why_not;  ///< set where that is null
};

/// From a library that lies beside the program, or beside liboctavo. It is never unloaded.
ModuleEntry load_module(const char* file_name, const char* function);

}  // namespace octavo
