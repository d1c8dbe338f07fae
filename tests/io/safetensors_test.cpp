#include "io/safetensors.h"

#include "io/helpers.h"

namespace octavo::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::span<const std::byte> bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

class Safetensors : public FolderTest {
 protected:
  /// Opens a file of this header and so many bytes of data.
  SafetensorsReader open(const std::string& header, size_t data_bytes) const {
    const uint64_t length = header.size();
    const std::string prefix(reinterpret_cast<const char*>(&length), sizeof(length));
    return SafetensorsReader(put(path(), prefix + header + std::string(data_bytes, '\0')));
  }

  static std::string entry(std::string_view name, std::string_view shape, std::string_view offsets,
                           std::string_view dtype = "F32") {
    return fmt::format(R"("{}": {{"dtype": "{}", "shape": {}, "data_offsets": {}}})", name, dtype, shape, offsets);
  }

  std::filesystem::path path() const { return at("w.safetensors"); }
};

TEST_F(Safetensors, ReadsWhatWasWrittenInPieces) {
  SafetensorsWriter writer(path(), {{"z", DType::e4m3, {1, 3}}, {"empty", DType::bf16, {0, 2}}, {"a", DType::f32, {}}});
  writer.write(bytes("12"));
  writer.write(bytes("3abcd"));
  const std::string checksum = writer.finish();
  EXPECT_EQ(checksum, checksum_of_file(path()));
  EXPECT_THAT(read_file(path()), HasSubstr(R"("__metadata__":{"format":"pt"})"));
  EXPECT_EQ(std::filesystem::file_size(path()) % 8, 7);

  const SafetensorsReader reader(path());
  ASSERT_EQ(reader.tensors().size(), 3);
  EXPECT_EQ(reader.find("z")->dtype, DType::e4m3);
  EXPECT_EQ(reader.find("z")->dtype_name, "F8_E4M3");
  EXPECT_THAT(reader.find("z")->shape, ElementsAre(1, 3));
  EXPECT_TRUE(std::ranges::equal(reader.find("z")->bytes, bytes("123")));
  EXPECT_TRUE(std::ranges::equal(reader.find("a")->bytes, bytes("abcd")));
  EXPECT_EQ(reader.find("b"), nullptr);
}

TEST_F(Safetensors, TheWriterChecksItsTotal) {
  SafetensorsWriter writer(path(), {{"a", DType::f32, {1}}});
  EXPECT_THAT([&] { writer.write(bytes("12345")); }, fails("more bytes"));
  EXPECT_THAT([&] { writer.finish(); }, fails("4 bytes"));
  EXPECT_THAT([&] { SafetensorsWriter(path(), {{.name = "a"}, {.name = "a"}}); }, fails("two tensors are named a"));
}

TEST_F(Safetensors, KeepsTypesThatOctavoLacks) {
  const SafetensorsReader reader = open('{' + entry("mask", "[2, 2]", "[0, 4]", "BOOL") + '}', 4);
  EXPECT_EQ(reader.find("mask")->dtype, std::nullopt);
  EXPECT_EQ(reader.find("mask")->dtype_name, "BOOL");
}

TEST_F(Safetensors, RefusesEveryTruncation) {
  open('{' + entry("a", "[2]", "[0, 8]") + '}', 8);
  for (auto size = std::filesystem::file_size(path()); size-- > 0;) {
    std::filesystem::resize_file(path(), size);
    EXPECT_THAT([&] { SafetensorsReader{path()}; }, rejects("w.safetensors", "truncated")) << size;
  }
}

TEST_F(Safetensors, RefusesHeadersThatLie) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {entry("a", "[3]", "[0, 8]"), "tensor a needs 12 bytes"},
      {entry("a", "[2]", "[8, 0]"), "tensor a needs 8 bytes"},
      {entry("a", "[-2]", "[0, 8]"), "tensor a lacks"},
      {entry("a", "[2.0]", "[0, 8]"), "tensor a lacks"},
      {entry("a", "[2]", "[0]"), "tensor a lacks"},
      {R"("a": 1)", "tensor a lacks"},
      {entry("a", "[4294967296, 4294967296]", "[0, 0]"), "tensor a overflows"},
      {entry("a", "[2]", "[0, 8]", "F33"), "tensor a has the unknown type F33"},
      {entry("a", "[2]", "[0, 8]") + ',' + entry("b", "[1]", "[4, 8]"), "tensor b overlaps"},
      {entry("a", "[1]", "[4, 8]"), "gap before tensor a"},
      {entry("a", "[1]", "[0, 4]"), "after its last tensor"},
      {"a", "invalid JSON"},
  };
  for (const auto& lie : cases) {
    EXPECT_THAT([&] { open('{' + lie.first + '}', 8); }, rejects("w.safetensors", lie.second));
  }
  EXPECT_THAT([&] { open("[]", 0); }, rejects("not a JSON object"));
}

TEST_F(Safetensors, RefusesOtherFiles) {
  EXPECT_THAT([&] { SafetensorsReader{put(path(), "<!DOCTYPE html>")}; }, rejects("claims a header"));
  EXPECT_THAT([&] { SafetensorsReader{put(path(), "version https://git-lfs.github.com/spec/v1\n")}; },
              rejects("git lfs pull"));
}

}  // namespace
}  // namespace octavo::testing
