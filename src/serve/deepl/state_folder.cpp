#include "serve/deepl/state_folder.h"

#include <openssl/rand.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "core/error.h"
#include "io/file.h"
#include "serve/client.h"

namespace octavo::serve {

namespace fs = std::filesystem;

fs::path default_state_folder() {
  if (const char* state = std::getenv("XDG_STATE_HOME"); state != nullptr && *state != '\0')
    return fs::path(state) / "octavo";
  const char* home = std::getenv("HOME");
  return home == nullptr || *home == '\0' ? fs::path() : fs::path(home) / ".local/state/octavo";
}

void StateFolder::prepare(const std::string& owner) const {
  if (state_.empty()) fail("the server has no folder to keep this in; start it with --state");
  create_folder(folder_of(state_));
  for (const fs::path& folder : {state_, path_, path_ / owner}) {
    if (mkdir(folder.c_str(), S_IRWXU) == 0) {
      sync_path(folder_of(folder));
    } else if (errno != EEXIST) {
      fail("the server cannot write to its --state folder: {}", std::generic_category().message(errno));
    }
  }
}

std::vector<fs::path> StateFolder::files_of(const std::string& owner, std::string_view suffix) const {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_ / owner, absent)) {
    if (entry.path().extension() == suffix && is_plain_id(entry.path().stem().string())) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

std::string random_digits(size_t bytes) {
  std::string random(bytes, '\0');
  if (RAND_bytes(reinterpret_cast<unsigned char*>(random.data()), static_cast<int>(bytes)) != 1)
    fail("there are no random numbers");
  return hexadecimal(random);
}

bool is_plain_id(std::string_view id) {
  return !id.empty() && id.size() <= 64 && id.find_first_not_of("0123456789abcdefABCDEF-") == std::string_view::npos;
}

}  // namespace octavo::serve
