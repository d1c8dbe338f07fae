#include "data/files/line_stream.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "data/files/text_reader.h"
#include "data/formats/record.h"
#include "io/decompressor.h"
#include "text/characters.h"

namespace octavo {
namespace {

constexpr size_t kBlockBytes = size_t{1} << 16;

std::string without_returns(std::string_view line) {
  return std::string(line.substr(0, line.find_last_not_of('\r') + 1));
}

}  // namespace

LineStream::LineStream(int descriptor, std::string name, std::string_view encoding)
    : descriptor_(descriptor), name_(std::move(name)), decoder_(encoding) {
  decoder_.keep_returns();
  struct stat status {};
  if (fstat(descriptor, &status) != 0) reject_unreadable(name_, errno);
  if (S_ISDIR(status.st_mode)) reject_unreadable(name_, EISDIR);
  if (S_ISREG(status.st_mode)) file_bytes_ = status.st_size - lseek(descriptor, 0, SEEK_CUR);
}

std::optional<std::string> LineStream::next(bool waits) {
  do {
    const size_t end = line_end_ == '\0' ? std::string::npos : text_.find(line_end_, searched_);
    if (std::min(end, text_.size()) - used_ > kMaxRowBytes) {
      reject("{}: the line is longer than {} MiB; split it", place(lines_ + 1), kMaxRowBytes >> 20);
    }
    if (end != std::string::npos) return take(end);
    if (line_end_ != '\0') searched_ = text_.size();
    if (!decoder_.fault().empty()) reject("{}: {}", place(lines_ + 1), decoder_.fault());
    if (at_end_) return at_end() ? std::nullopt : std::optional(take(text_.size()));
  } while (read(waits));
  return std::nullopt;
}

std::string LineStream::take(size_t end) {
  std::string line = without_returns(std::string_view(text_).substr(used_, end - used_));
  searched_ = used_ = std::min(end + 1, text_.size());
  ++lines_;
  return line;
}

bool LineStream::read(bool waits) {
  pollfd watched{.fd = descriptor_, .events = POLLIN};
  if (poll(&watched, 1, waits ? -1 : 0) <= 0) return waits;
  std::array<char, kBlockBytes> block;
  const ssize_t count = ::read(descriptor_, block.data(), block.size());
  if (count < 0 && errno != EINTR && errno != EAGAIN) reject_unreadable(name_, errno);
  if (count < 0) return waits;
  const std::string_view bytes(block.data(), count);
  if (read_bytes_ == 0 && Decompressor::of(bytes.substr(0, Decompressor::kMagicBytes), name_)) {
    reject("{} is compressed; pipe it through zcat or zstdcat", name_);
  }

  text_.erase(0, used_);
  searched_ -= std::exchange(used_, 0);
  const size_t from = text_.size();
  at_end_ = count == 0;
  decoder_.add(bytes, at_end_);
  decoder_.decode(text_);
  read_bytes_ += count;
  decoded_bytes_ += static_cast<int64_t>(text_.size() - from);

  if (line_end_ != '\0') return true;
  if (text_.find('\n', from) != std::string::npos) {
    line_end_ = '\n';
  } else if ((at_end_ || text_.size() > kBlockBytes) && text_.find('\r', searched_) < text_.size() - 1) {
    line_end_ = '\r';
  }
  // Until then `searched_` serves the search for a CR, of which a last one may yet be followed by LF.
  searched_ = line_end_ == '\0' && text_.size() > kBlockBytes ? text_.size() - 1 : 0;
  return true;
}

std::string LineStream::place(int64_t line) const { return fmt::format("{}, line {}", name_, line); }

std::optional<double> LineStream::share() const {
  if (file_bytes_ <= 0 || decoded_bytes_ == 0) return std::nullopt;
  const double given = 1 - static_cast<double>(text_.size() - used_) / static_cast<double>(decoded_bytes_);
  return std::min(1.0, given * static_cast<double>(read_bytes_) / static_cast<double>(file_bytes_));
}

std::vector<std::string> read_lines(const std::filesystem::path& path, std::string_view encoding) {
  TextReader reader(path, 0, encoding);
  reader.keep_returns();
  std::string whole;
  while (reader.read(whole)) {
  }
  const char line_end = whole.find('\n') == std::string::npos ? '\r' : '\n';
  std::vector<std::string> lines;
  for (std::string_view text = whole; !text.empty();) lines.push_back(without_returns(take_until(text, line_end)));
  return lines;
}

}  // namespace octavo
