#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "data/files/text_decoder.h"
#include "io/descriptor.h"
#include "options/data_flags.h"
#include "options/shared_flags.h"

namespace octavo::cli {
namespace {

std::string read_standard_input() {
  std::string text;
  std::vector<char> buffer(size_t{1} << 16);
  while (const size_t count = std::fread(buffer.data(), 1, buffer.size(), stdin)) text.append(buffer.data(), count);
  if (std::ferror(stdin) != 0) reject_unreadable("standard input", errno);
  return text;
}

}  // namespace

int tokenize_command(Arguments arguments) {
  std::filesystem::path model;
  CommandLine flags("tokenize", "Print the token ids of the text on standard input.",
                    "echo \"It was a dark night\" | octavo tokenize --model runs/books");
  flags.path("model", model, "A tokenizer.json, a model's folder, a run folder or a checkpoint");
  std::string encoding;
  add_encoding_flag(flags, encoding);
  UnusedDevice unused(flags);
  if (!flags.parse(arguments)) return 0;
  flags.require("model");

  const Tokenizer tokenizer = load_tokenizer(model);
  const std::string bytes = read_standard_input();
  // Without the flag every byte is tokenized, a byte-order mark or a NUL too.
  const std::vector<int32_t> ids =
      tokenizer.encode(encoding.empty() ? bytes : decode_text(bytes, encoding, "standard input"), {.add_end = true});
  if (flags.json()) {
    print_json({{"ids", ids}});
    return 0;
  }
  std::string line;
  for (const int32_t id : ids) line += (line.empty() ? "" : " ") + std::to_string(id);
  print(line + "\n");
  return 0;
}

}  // namespace octavo::cli
