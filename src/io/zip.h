#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct zip;
struct zip_source;

namespace octavo {

/// A zip archive in memory. No name in it is ever used as a path. Its faults are InputErrors that name no file.
class ZipArchive {
 public:
  static constexpr int64_t kMostEntries = 65'535;
  static constexpr int64_t kMostUnpackedBytes = int64_t{256} << 20;

  /// Refuses one past those limits, before it unpacks anything.
  explicit ZipArchive(std::string bytes);

  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;

  const std::vector<std::string>& names() const { return names_; }
  /// Refuses an entry of more than `most_bytes`.
  std::string read(size_t entry, int64_t most_bytes) const;
  /// The archive with other contents for some entries. The rest are copied as they are packed.
  std::string with_entries(const std::map<size_t, std::string>& replaced) const;

 private:
  struct Open {
    std::unique_ptr<zip_source, void (*)(zip_source*)> source;
    std::unique_ptr<zip, void (*)(zip*)> archive;
  };
  Open open(bool for_writing) const;

  std::string bytes_;
  Open reading_;
  std::vector<std::string> names_;
};

}  // namespace octavo
