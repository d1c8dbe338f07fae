#include "io/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <tuple>

#include "core/error.h"
#include "io/json.h"

namespace octavo {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "files are little-endian, and are read in place");

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

struct StoredType {
  std::string_view name;
  uint64_t bits;
  std::optional<DType> dtype;
};

constexpr auto kTypes = std::to_array<StoredType>({
    {"F32", 32, DType::f32},
    {"BF16", 16, DType::bf16},
    {"F16", 16, DType::f16},
    {"F8_E4M3", 8, DType::e4m3},
    {"F8_E5M2", 8, DType::e5m2},
    {"I32", 32, DType::i32},
    {"BOOL", 8},
    {"U8", 8},
    {"I8", 8},
    {"U16", 16},
    {"I16", 16},
    {"U32", 32},
    {"U64", 64},
    {"I64", 64},
    {"F64", 64},
    {"C64", 64},
    {"F4", 4},
    {"F8_E8M0", 8},
});

[[noreturn]] void refuse(const std::string& file, std::string_view cause) {
  reject("{} is not a whole safetensors file: {}; copy or download it again", file, cause);
}

bool is_list_of_sizes(const json& entry, const char* key) {
  const auto is_size = [](const json& value) { return value.is_number_unsigned() && value.get<int64_t>() >= 0; };
  return entry.contains(key) && entry[key].is_array() && std::all_of(entry[key].begin(), entry[key].end(), is_size);
}

StoredTensor parse_tensor(const std::string& file, const std::string& name, const json& entry,
                          std::span<const std::byte> data) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string() || !is_list_of_sizes(entry, "shape") ||
      !is_list_of_sizes(entry, "data_offsets") || entry["data_offsets"].size() != 2) {
    refuse(file, fmt::format("tensor {} lacks a valid dtype, shape or data_offsets", name));
  }
  StoredTensor tensor{.dtype_name = entry["dtype"], .shape = entry["shape"].get<std::vector<int64_t>>()};
  const auto type = std::ranges::find(kTypes, tensor.dtype_name, &StoredType::name);
  if (type == kTypes.end()) {
    reject("{}: tensor {} has the unknown type {}; save the model in BF16 or FP32", file, name, tensor.dtype_name);
  }
  tensor.dtype = type->dtype;

  uint64_t bits = type->bits;
  for (const int64_t size : tensor.shape) {
    if (__builtin_mul_overflow(bits, size, &bits)) refuse(file, fmt::format("the shape of tensor {} overflows", name));
  }
  const uint64_t begin = entry["data_offsets"][0];
  const uint64_t end = entry["data_offsets"][1];
  if (begin > end || end - begin != bits / 8 || bits % 8 != 0) {
    refuse(file, fmt::format("tensor {} needs {} bytes, but its offsets are {} and {}", name, bits / 8, begin, end));
  }
  if (end > data.size()) {
    refuse(file, fmt::format("it is truncated, and ends {} bytes before tensor {} does", end - data.size(), name));
  }
  tensor.bytes = data.subspan(begin, end - begin);
  return tensor;
}

/// The format has every byte of the data belong to exactly one tensor.
void check_coverage(const std::string& file, const std::map<std::string, StoredTensor>& tensors,
                    std::span<const std::byte> data) {
  std::vector<std::tuple<const std::byte*, size_t, std::string_view>> ranges;
  ranges.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) ranges.emplace_back(tensor.bytes.data(), tensor.bytes.size(), name);
  std::ranges::sort(ranges);
  const std::byte* covered = data.data();
  for (const auto& [begin, size, name] : ranges) {
    if (begin < covered) refuse(file, fmt::format("tensor {} overlaps another", name));
    if (begin > covered) refuse(file, fmt::format("there is a gap before tensor {}", name));
    covered += size;
  }
  if (covered != data.data() + data.size()) refuse(file, "it goes on after its last tensor");
}

}  // namespace

int64_t TensorInfo::bytes() const {
  int64_t count = size_of(dtype);
  for (const int64_t size : shape) count *= size;
  return count;
}

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, const std::vector<TensorInfo>& tensors)
    : path_(path), file_(path) {
  json header = {{"__metadata__", {{"format", "pt"}}}};
  for (const TensorInfo& tensor : tensors) {
    if (header.contains(tensor.name)) fail("{}: two tensors are named {}", path.string(), tensor.name);
    const int64_t begin = std::exchange(missing_bytes_, missing_bytes_ + tensor.bytes());
    header[tensor.name] = {{"dtype", std::ranges::find(kTypes, tensor.dtype, &StoredType::dtype)->name},
                           {"shape", tensor.shape},
                           {"data_offsets", {begin, missing_bytes_}}};
  }
  std::string text = header.dump();
  text.append(-text.size() % 8, ' ');  // aligns the data
  const uint64_t length = text.size();
  text.insert(0, reinterpret_cast<const char*>(&length), sizeof(length));
  file_.write(text);
  checksum_.add(text);
}

void SafetensorsWriter::write(std::span<const std::byte> bytes) {
  if (std::ssize(bytes) > missing_bytes_) fail("{}: more bytes were written than its tensors hold", path_.string());
  file_.write(bytes);
  checksum_.add(bytes);
  missing_bytes_ -= std::ssize(bytes);
}

std::string SafetensorsWriter::finish() {
  if (missing_bytes_ != 0) fail("{}: {} bytes of its tensors were never written", path_.string(), missing_bytes_);
  file_.finish();
  return checksum_.hex();
}

SafetensorsReader::SafetensorsReader(const std::filesystem::path& path) : file_(path) {
  const std::string file = path.string();
  const std::string_view text(reinterpret_cast<const char*>(file_.bytes().data()), file_.bytes().size());
  if (text.starts_with("version https://git-lfs")) {
    reject("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", file);
  }
  uint64_t length = 0;
  if (text.size() < sizeof(length)) refuse(file, "it is truncated before its header");
  std::memcpy(&length, text.data(), sizeof(length));
  if (length > kMaxHeaderBytes) refuse(file, fmt::format("it claims a header of {} bytes", length));
  if (length > text.size() - sizeof(length)) refuse(file, "it is truncated inside its header");

  const json header = parse_json(text.substr(sizeof(length), length), "the header of " + file);
  if (!header.is_object()) refuse(file, "its header is not a JSON object");
  const std::span<const std::byte> data = file_.bytes().subspan(sizeof(length) + length);
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") tensors_.emplace(name, parse_tensor(file, name, entry, data));
  }
  check_coverage(file, tensors_, data);
}

const StoredTensor* SafetensorsReader::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

}  // namespace octavo
