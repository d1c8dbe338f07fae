#include "options/data_flags.h"

#include "core/error.h"
#include "data/files/text_decoder.h"
#include "data/tokenized.h"
#include "options/shared_flags.h"

namespace octavo {

void add_encoding_flag(Flags& flags, std::string& encoding) {
  Flag& flag =
      flags.text("encoding", encoding, "Of text with no byte-order mark, such as windows-1252; UTF-8 by default");
  flag.placeholder = "NAME";
  flag.check = [&encoding] {
    try {
      const TextDecoder known(encoding);
    } catch (const InputError&) {
      reject("is '{}', and must be an encoding that `iconv -l` lists, such as windows-1252", encoding);
    }
  };
}

DataFlags::DataFlags(Flags& flags, DataSettings& settings) : flags_(flags), settings_(settings) {
  flags.section("Data");
  flags.paths("data", settings.train.paths, "Files or folders, of plain text or of rows, or hf:OWNER/NAME on the hub");
  flags.path("source", settings.train.source, "Text to translate, a sentence a line");
  flags.path("target", settings.train.target, "Its translation, line for line");
  flags.paths("valid", settings.valid.paths, "As --data, to measure the loss on");
  flags.path("valid-source", settings.valid.source, "As --source, to measure the loss on");
  flags.path("valid-target", settings.valid.target, "Its translation");
  for (const std::string side : {"source", "target"}) {
    flags.alternatives("data", side);
    flags.alternatives("valid", "valid-" + side);
  }
  flags.integer("valid-split", settings.valid_split, {0, INT32_MAX},
                "Or hold out this many examples, or tokens of plain text");
  for (const char* other : {"valid", "valid-source", "valid-target"}) flags.alternatives("valid-split", other);
  flags.reals("mix", settings.mix, {1e-6, 1e6}, "The share of the rows for each --data path, and then for --source")
      .placeholder = "W";
  add_encoding_flag(flags, settings.rows.encoding);
  flags.path("cache", settings.cache, "Where tokenized text is kept; by default ~/.cache/octavo");
  flags.toggle("dry-run", dry_run_, "Only show the data as the model will see it, and the memory plan").is_setting =
      false;
  flags.section("Examples");
  flags.texts("columns", columns_, "What the files call a field, as in prompt=question").placeholder = "NAME=FIELD";
  flags.toggle("skip-bad-rows", settings.rows.skip_bad_rows, "Count broken rows and go on");
  flags.choice("long-examples", settings.long_examples, {{"drop", LongExamples::drop}, {"cut", LongExamples::cut}},
               "What to do with those longer than --seq");
  flags.path("chat-template", settings.chat_template, "A Jinja file to use in place of the model's own");
  flags.text("from", settings.rows.from, "The source language; by default the files and the model say").placeholder =
      "L";
  flags.text("to", settings.rows.to, "The target language").placeholder = "L";
  flags.toggle("both-directions", settings.both_directions, "Take each translation in reverse too");
  flags.toggle("keep-noisy", settings.keeps_noisy,
               "Do not drop translations that are repeated, copied, garbled or mismatched");
  flags.text("translation-template", settings.translation_template, R"(The prompt, as in "{from}: {source}\n{to}:")");
}

void DataFlags::finish(bool may_lack_target) {
  // A run's own file may have both: what it held out at its start stays out when it is given other validation data.
  for (const char* other : {"valid", "valid-source"}) {
    if (settings_.valid_split > 0 && flags_.typed("valid-split") && flags_.typed(other))
      reject("--valid-split cannot be given with --{}; leave one out", other);
  }
  for (const std::string prefix : {"", "valid-"}) {
    if (flags_.given(prefix + "source") == flags_.given(prefix + "target")) continue;
    const bool needs_none = settings_.rows.use == RowUse::prompts || (may_lack_target && prefix.empty());
    if (needs_none && flags_.given(prefix + "source")) continue;
    reject("--{0}source and --{0}target go together; give both, with a sentence a line in each", prefix);
  }
  choose_translation(settings_, std::nullopt, false);  // which refuses a malformed template
  for (const std::string& column : columns_) {
    const size_t equals = column.find('=');
    if (equals == 0 || equals >= column.size() - 1) {
      reject("--columns has '{}', and takes NAME=FIELD, as in prompt=question", column);
    }
    settings_.rows.columns[column.substr(0, equals)] = column.substr(equals + 1);
  }
}

}  // namespace octavo
