#pragma once

#include "io/hub/hub_http.h"

namespace octavo {

struct HubFile {
  std::string name;  ///< for messages
  std::string path;  ///< after the endpoint
  std::string etag;  ///< the SHA-256 of a large file
  int64_t size = 0;
};

/// Makes `blob` appear whole and checked, showing progress. What arrives is kept beside it in a file of this process's
/// own, which a later call goes on from. The caller holds the blob's lock.
void download(HubHttp& http, const HubFile& file, const std::filesystem::path& blob);

}  // namespace octavo
