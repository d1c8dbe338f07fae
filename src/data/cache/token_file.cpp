#include "data/cache/token_file.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/portable.h"

namespace octavo {
namespace {

constexpr std::array<char, 8> kMagic{'O', 'C', 'T', 'A', 'V', 'O', 'T', 'K'};
constexpr uint32_t kVersion = 1;

/// Each block has its own checksum, and is short enough to be checked on every read.
constexpr int64_t kBlockIds = 4096;
constexpr int64_t kChecksumBytes = sizeof(uint64_t);

/// A file of up to this many blocks (256 MiB of 16-bit ids) is checked in full, and a larger one in a few places.
constexpr int64_t kMaxBlocksCheckedInFull = 32768;
constexpr int64_t kSpotChecks = 64;

constexpr size_t kWriteBytes = size_t{1} << 20;

struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t id_bytes;
};

struct Footer {
  int64_t size;
  int64_t text_bytes;
  std::array<char, 32> fingerprint;
  uint64_t checksum;  ///< of the fields above
};

static_assert(sizeof(Header) == 16 && sizeof(Footer) == 56);

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <class T>
T load(const std::byte* source) {
  T value;
  std::memcpy(&value, source, sizeof(T));
  return value;
}

template <class T>
void append(const T& value, std::vector<std::byte>& bytes) {
  bytes.resize(bytes.size() + sizeof(T));
  std::memcpy(bytes.data() + bytes.size() - sizeof(T), &value, sizeof(T));
}

uint64_t checksum_of(const Footer& footer) {
  return short_checksum(bytes_of(footer).first(offsetof(Footer, checksum)));
}

}  // namespace

TokenFileWriter::TokenFileWriter(const std::filesystem::path& path, int32_t vocabulary_size)
    : file_(path), id_bytes_(vocabulary_size <= 1 << 16 ? 2 : 4) {
  file_.write(bytes_of(Header{kMagic, kVersion, id_bytes_}));
}

void TokenFileWriter::add(std::span<const int32_t> ids) {
  fingerprint_.add(std::as_bytes(ids));
  for (const int32_t id : ids) {
    block_.push_back(id);
    if (std::ssize(block_) == kBlockIds) end_block();
  }
}

void TokenFileWriter::end_block() {
  const size_t start = pending_.size();
  pending_.resize(start + block_.size() * id_bytes_);
  const std::span<std::byte> stored = std::span(pending_).subspan(start);
  if (id_bytes_ == 4) {
    std::memcpy(stored.data(), block_.data(), stored.size());
  } else {
    for (size_t i = 0; i < block_.size(); ++i) std::memcpy(&stored[2 * i], &block_[i], 2);  // the low half comes first
  }
  // With its index as the seed, a whole block in the wrong place fails too.
  append(short_checksum(stored, size_ / kBlockIds), pending_);
  size_ += std::ssize(block_);
  block_.clear();
  if (pending_.size() < kWriteBytes) return;
  file_.write(pending_);
  pending_.clear();
}

void TokenFileWriter::finish(int64_t text_bytes) {
  if (!block_.empty()) end_block();
  Footer footer{.size = size_, .text_bytes = text_bytes};
  std::ranges::copy(fingerprint_.hex(), footer.fingerprint.begin());
  footer.checksum = checksum_of(footer);
  append(footer, pending_);
  file_.write(pending_);
  file_.commit();
}

std::optional<TokenFile> TokenFile::open(const std::filesystem::path& path) {
  TokenFile file{MappedFile(path)};
  const std::span<const std::byte> bytes = file.file_.bytes();
  if (bytes.size() < sizeof(Header) + sizeof(Footer)) return std::nullopt;
  const auto header = load<Header>(bytes.data());
  const auto footer = load<Footer>(bytes.last(sizeof(Footer)).data());
  const auto body_bytes = static_cast<int64_t>(bytes.size() - sizeof(Header) - sizeof(Footer));
  if (header.magic != kMagic || header.version != kVersion || (header.id_bytes != 2 && header.id_bytes != 4) ||
      footer.checksum != checksum_of(footer) || footer.size < 0 || footer.size > body_bytes ||
      body_bytes != footer.size * header.id_bytes + ceil_div(footer.size, kBlockIds) * kChecksumBytes) {
    return std::nullopt;
  }
  file.id_bytes_ = header.id_bytes;
  file.size_ = footer.size;
  file.text_bytes_ = footer.text_bytes;
  file.fingerprint_.assign(footer.fingerprint.begin(), footer.fingerprint.end());
  if (file.size_ > kMaxBlocksCheckedInFull * kBlockIds) file.file_.expect_random_reads();
  return file;
}

std::span<const std::byte> TokenFile::block(int64_t index) const {
  const int64_t count = std::min(kBlockIds, size_ - index * kBlockIds);
  return file_.bytes().subspan(sizeof(Header) + index * (kBlockIds * id_bytes_ + kChecksumBytes), count * id_bytes_);
}

bool TokenFile::is_whole(int64_t index) const {
  const std::span<const std::byte> stored = block(index);
  return short_checksum(stored, index) == load<uint64_t>(stored.data() + stored.size());
}

bool TokenFile::looks_whole() const {
  const int64_t blocks = ceil_div(size_, kBlockIds);
  const int64_t step = blocks <= kMaxBlocksCheckedInFull ? 1 : blocks / kSpotChecks;
  for (int64_t index = 0; index < blocks; index += step) {
    if (!is_whole(index)) return false;
  }
  return true;
}

bool TokenFile::read(int64_t first, std::span<int32_t> out) const {
  for (int64_t index = first / kBlockIds; index * kBlockIds < first + std::ssize(out); ++index) {
    if (!is_whole(index)) return false;
  }
  read_unchecked(first, out);
  return true;
}

void TokenFile::read_unchecked(int64_t first, std::span<int32_t> out) const {
  while (!out.empty()) {
    const std::byte* source = block(first / kBlockIds).data() + first % kBlockIds * id_bytes_;
    const int64_t count = std::min<int64_t>(std::ssize(out), kBlockIds - first % kBlockIds);
    for (int64_t i = 0; i < count; ++i) {
      out[i] = id_bytes_ == 2 ? load<uint16_t>(source + 2 * i) : load<int32_t>(source + 4 * i);
    }
    first += count;
    out = out.subspan(count);
  }
}

}  // namespace octavo
