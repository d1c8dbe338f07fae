#include "cli/adapter_flags.h"

#include <algorithm>

#include "core/error.h"

namespace octavo::cli {
namespace {

/// Of values such as NAME=PATH.
std::map<std::string, std::string> by_name(std::span<const std::string> values, std::string_view flag,
                                           std::string_view form) {
  std::map<std::string, std::string> all;
  for (const std::string& value : values) {
    const size_t sign = value.find('=');
    if (sign == 0 || sign == std::string::npos || sign + 1 == value.size())
      reject("--{} takes {}, not '{}'", flag, form, value);
    if (!all.emplace(value.substr(0, sign), value.substr(sign + 1)).second)
      reject("--{} names {} twice; give each its own name", flag, value.substr(0, sign));
  }
  return all;
}

}  // namespace

AdapterFlags::AdapterFlags(Flags& flags) {
  flags.section("Adapters");
  flags.texts("adapter", adapters_, "A LoRA adapter, which a request's model chooses by its name").placeholder =
      "NAME=PATH";
  flags.texts("default-adapter", defaults_, "The adapter that a client of --api-keys gets on DeepL's routes")
      .placeholder = "CLIENT=NAME";
  flags.path("adapter-dir", folder_, "Adapters in this folder can be loaded while serving").placeholder = "DIR";
  flags.texts("adapter-admin", admins_, "The clients of --api-keys that may load and unload them").placeholder =
      "CLIENT";
  flags.integer("max-adapters", slots_, {1, 4096},
                "That are held at once; by default those named, and 16 more with --adapter-dir");
  flags.integer("max-adapter-rank", rank_, {1, 4096},
                "By default the highest of those named, and at least 64 with --adapter-dir");
  flags.needs("adapter-admin", "adapter-dir");
}

std::vector<std::pair<std::string, std::filesystem::path>> AdapterFlags::locate() const {
  std::vector<std::pair<std::string, std::filesystem::path>> all;
  for (const auto& [name, path] : by_name(adapters_, "adapter", "NAME=PATH"))
    all.emplace_back(name, locate_adapter(path));
  return all;
}

AdapterLimits AdapterFlags::limits() const {
  std::vector<std::filesystem::path> folders;
  for (const auto& [name, folder] : locate()) folders.push_back(folder);
  if (folders.empty() && folder_.empty()) return {};
  return room_for_adapters(folders, !folder_.empty(), slots_, rank_);
}

serve::AdapterSettings AdapterFlags::settings(std::span<const serve::ApiKey> keys) const {
  serve::AdapterSettings settings{folder_, admins_, by_name(defaults_, "default-adapter", "CLIENT=NAME")};
  const auto require_key = [&](const std::string& client, std::string_view flag) {
    if (std::ranges::count(keys, client, &serve::ApiKey::name) == 0)
      reject("--{} names the client {}, which --api-keys lacks; add its key there", flag, client);
  };
  for (const std::string& client : admins_) require_key(client, "adapter-admin");
  for (const auto& [client, name] : settings.defaults) {
    require_key(client, "default-adapter");
    if (folder_.empty() && !by_name(adapters_, "adapter", "NAME=PATH").contains(name))
      reject("--default-adapter names {}, which no --adapter loads; add it", name);
  }
  if (folder_.empty()) return settings;
  if (!std::filesystem::is_directory(folder_)) reject("--adapter-dir {} is no folder; make it", folder_.string());
  if (admins_.empty() && keys.size() == 1) settings.admins = {keys.front().name};
  if (settings.admins.empty())
    reject(
        "--adapter-dir needs a key that may load adapters; give the server one key, or name some with --adapter-admin");
  return settings;
}

}  // namespace octavo::cli
