#include "data/batches/items.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "text/characters.h"
#include "translate/content/content.h"

namespace octavo {
namespace {

constexpr size_t kSamples = 4;

class ItemRows final : public RowSource {
 public:
  ItemRows(std::shared_ptr<const Items> owner, std::span<const Item> items) : owner_(std::move(owner)), items_(items) {}

  Sizes sizes() const override {
    Sizes sizes{std::ssize(items_), std::ssize(items_), 1, documents_in(0)};
    for (const Item& item : items_) {
      for (const MarkedIds& document : item.documents)
        sizes.longest = std::max(sizes.longest, std::ssize(document.ids) - 1);
    }
    return sizes;
  }

  int64_t documents_in(int64_t row) const override { return std::ssize(items_[row].documents); }
  void add_row(int64_t row, uint64_t /*epoch_key*/, Batch& batch) const override { items_[row].add_to(batch); }

 private:
  std::shared_ptr<const Items> owner_;
  std::span<const Item> items_;
};

std::string asked_in(const PromptRow& row) {
  const auto* chat = std::get_if<Chat>(&row.prompt);
  if (chat == nullptr) return nlohmann::json{{"prompt", std::get<std::string>(row.prompt)}}.dump();
  const auto object_of = [](const std::string& text) { return nlohmann::json::parse(text.empty() ? "{}" : text); };
  nlohmann::json asked = object_of(chat->variables);
  for (const Message& message : chat->messages) {
    asked["prompt"]
        .emplace_back(object_of(message.extras))
        .update({{"role", message.role}, {"content", message.content}});
  }
  return asked.dump();
}

/// The system's message is left out, since a question is the same under another.
std::string question_in(const PromptRow& row) {
  const auto* chat = std::get_if<Chat>(&row.prompt);
  if (chat == nullptr) return std::get<std::string>(row.prompt);
  std::string question;
  for (const Message& message : chat->messages) {
    if (message.role != "system" || chat->messages.size() == 1) question += message.content + '\n';
  }
  return question;
}

/// As `translate` would show it to the model. Null for a text with no codes, or with an ICU message.
std::shared_ptr<const content::Segment> segment_of(std::string_view source) {
  const content::Content read = content::Content::of_text(trim(source), Splitting::none);
  if (read.units().size() != 1) return nullptr;
  const content::Passage& passage = read.units().front().passage;
  if (passage.codes.empty() || !content::has_words(passage.text)) return nullptr;
  return std::make_shared<content::Segment>(passage, nullptr, true);
}

/// Turns rows into items, and notes what kinds they are.
struct ItemMaker {
  const ExampleEncoder& encoder;
  RowSummary& summary;
  InputReport& report;

  void note_pair(const TranslationRow& row) const {
    summary.add_cues(row);
    const LanguagePair pair = LanguagePair{row.from, row.to}.canonical();
    for (std::vector<LanguagePair>* pairs : {&summary.pairs, &report.directions}) {
      if (std::ranges::find(*pairs, pair) == pairs->end()) pairs->push_back(pair);
    }
  }

  static Item asking(std::vector<int32_t> ids, std::string_view question, Task task) {
    const uint64_t source = short_checksum(std::as_bytes(std::span(ids)));
    const std::vector<bool> none(ids.size());
    std::vector<uint64_t> texts{text_hash(question)};
    for (const std::string& reference : task.references) texts.push_back(text_hash(reference));
    return {
        .documents = {{std::move(ids), none}}, .task = std::move(task), .source = source, .texts = std::move(texts)};
  }

  Item operator()(const PreferenceRow& row) const {
    summary.has_chats |= std::holds_alternative<ChatRow>(row.chosen);
    if (const auto* translation = std::get_if<TranslationRow>(&row.chosen)) note_pair(*translation);
    const Example chosen = encoder.encode(as_row(row.chosen));
    const Example rejected = encoder.encode(as_row(row.rejected));
    Item item{.documents = {chosen.tokens, rejected.tokens}, .source = chosen.source, .texts = {chosen.source}};
    for (const Example* one : {&chosen, &rejected})
      item.texts.insert(item.texts.end(), one->others.begin(), one->others.end());
    return item;
  }

  Item operator()(const PromptRow& row) const {
    summary.has_chats |= std::holds_alternative<Chat>(row.prompt);
    return asking(encoder.encode_prompt(row), question_in(row), {row.fields, row.references, asked_in(row)});
  }

  Item operator()(const TranslationRow& row) const {
    note_pair(row);
    nlohmann::json asked{{"source", row.source}, {"from", row.from}, {"to", row.to}};
    nlohmann::json fields = nlohmann::json::parse(row.other_fields.empty() ? "{}" : row.other_fields);
    fields.update(asked);
    const Guidance& guidance = row.guidance;
    if (guidance.formality != Formality::usual)
      asked["formality"] = guidance.formality == Formality::more ? "more" : "less";
    if (!guidance.context.empty()) asked["context"] = guidance.context;
    for (const content::Term& term : guidance.terms) asked["terms"][term.source] = term.target;
    Task task{fields.dump(), row.other_targets, asked.dump(), LanguagePair{row.from, row.to},
              row.source,    guidance.terms};
    if (!row.target.empty()) task.references.insert(task.references.begin(), row.target);
    TranslationRow shown = row;
    if (encoder.shows_tags(row)) task.segment = segment_of(row.source);
    if (task.segment) shown.shown = {task.shown = task.segment->text(), ""};
    return asking(encoder.encode_prompt(shown), row.source, std::move(task));
  }

  template <class Row>
  Item operator()(const Row& /*row*/) const {
    reject("it is neither a preference nor a prompt");
  }
};

void check_lengths(const InputReport& report, bool has_any, int64_t length) {
  const std::string long_ones = fmt::format("{} longer than --seq {}", format_count(report.too_long, "row"), length);
  if (!has_any) reject("{} has {}, and no other; --seq {} keeps all", report.name, long_ones, report.longest);
  if (report.too_long > 0) warn("{}: dropped {}; --seq {} keeps all", report.name, long_ones, report.longest);
}

}  // namespace

int64_t Item::length() const {
  int64_t longest = 0;
  for (const MarkedIds& document : documents) longest = std::max(longest, std::ssize(document.ids));
  return documents.size() == 1 ? longest : longest - 1;
}

int64_t Item::tokens() const {
  int64_t count = 0;
  for (const MarkedIds& document : documents) count += std::ssize(document.ids) - 1;
  return count;
}

void Item::add_to(Batch& batch) const {
  for (const MarkedIds& document : documents) {
    batch.add_text(document.ids);
    std::copy(document.is_answer.begin() + 1, document.is_answer.end(), batch.weights.end() - batch.lengths.back());
  }
}

Items Items::read(std::span<const Input> inputs, const ExampleEncoder& encoder) {
  Items items;
  for (const Input& input : inputs) {
    if (!input.has_examples()) {
      reject("{} is plain text, and this needs rows of {}; give a file such as rows.jsonl", input.name,
             input.options.use == RowUse::prompts ? "prompts" : "preferences");
    }
    InputReport report{.name = input.name, .has_examples = true, .held_out_files = input.held_out_files};
    RowCounts unfit;
    const size_t earlier = items.all.size();
    report.left_out = read_rows(input, [&](const DataRow& row, const RowReader& reader) {
      try {
        items.all.emplace_back(std::visit(ItemMaker{encoder, items.summary, report}, row)).input = items.inputs.size();
      } catch (const InputError& error) {
        if (!input.options.skip_bad_rows) reject("{}: {}", reader.place(), error.what());
        if (unfit.bad++ == 0) unfit.first_bad = fmt::format("{}: {}", reader.place(), error.what());
      }
    });
    if (report.left_out.bad == 0) report.left_out.first_bad = unfit.first_bad;
    report.left_out.bad += unfit.bad;
    report_left_out(input.name, report.left_out);
    if (items.all.size() == earlier)
      reject("{} has no rows to train on; check them, and any --from, --to and --columns", report.name);
    items.inputs.push_back(std::move(report));
    items.weights.push_back(input.weight);
  }
  return items;
}

void Items::drop_long(int64_t length, bool is_trial) {
  std::vector<bool> has_any(inputs.size());
  std::erase_if(all, [&](const Item& item) {
    InputReport& report = inputs[item.input];
    if (item.length() <= length) {
      has_any[item.input] = true;
      return false;
    }
    ++report.too_long;
    report.longest = std::max(report.longest, item.length());
    return true;
  });
  for (size_t input = 0; input < inputs.size() && !is_trial; ++input)
    check_lengths(inputs[input], has_any[input], length);
}

bool Items::leave_out(const Items& held) {
  std::set<uint64_t> questions;
  for (const Item& item : held.all) questions.insert(item.texts.front());
  const auto overlaps = [&](const Item& item) {
    return std::ranges::any_of(item.texts, [&](uint64_t text) { return questions.contains(text); });
  };
  for (const Item& item : all) inputs[item.input].overlapping += overlaps(item) ? 1 : 0;
  if (std::ranges::all_of(all, overlaps)) return false;
  std::erase_if(all, overlaps);
  return true;
}

Items Items::hold_out(int64_t count) {
  std::set<uint64_t> sources;
  for (const Item& item : all) sources.insert(item.source);
  if (count >= std::ssize(sources))
    reject("--valid-split leaves nothing of the {}; lower it", format_count(std::ssize(sources), "prompt"));
  sources.erase(std::next(sources.begin(), count), sources.end());
  Items held{.inputs = {{.name = "the held-out rows", .has_examples = true}}, .weights = {std::nullopt}};
  std::set<uint64_t> taken;
  for (const Item& item : all) {
    if (!sources.contains(item.source)) continue;
    const bool is_new = taken.insert(item.source).second;
    ++(is_new ? inputs[item.input].held_out : inputs[item.input].overlapping);
    if (is_new) held.all.emplace_back(item).input = 0;
  }
  std::erase_if(all, [&](const Item& item) { return sources.contains(item.source); });
  if (!leave_out(held)) reject("--valid-split leaves no row that shows none of the held-out prompts; lower it");
  return held;
}

Dataset dataset_of(const std::shared_ptr<const Items>& items) {
  std::vector<InputReport> reports = items->inputs;
  Checksum checksum;
  for (const Item& item : items->all) {
    InputReport& report = reports[item.input];
    report.answered = ++report.examples;
    report.tokens += item.tokens();
    for (const MarkedIds& document : item.documents) {
      report.trained_tokens += std::count(document.is_answer.begin(), document.is_answer.end(), true);
      if (report.samples.size() < kSamples) report.samples.push_back(document);
      checksum.add(fmt::format("{} {} ", document.ids.size(), report.trained_tokens));
      checksum.add(std::as_bytes(std::span(document.ids)));
    }
    for (const std::string& reference : item.task.references) checksum.add(reference);
  }
  std::vector<RowLoader::Source> sources;
  std::span<const Item> rest = items->all;
  for (size_t index = 0; index < reports.size(); ++index) {
    const std::optional<double> weight = items->weights[index];
    if (reports[index].examples == 0 && reports[index].held_out > 0)
      reject("--valid-split leaves nothing of {}; lower it", reports[index].name);
    if (reports[index].examples == 0) continue;
    sources.push_back({std::make_unique<ItemRows>(items, rest.first(reports[index].examples)), weight});
    rest = rest.subspan(reports[index].examples);
    if (weight) checksum.add(fmt::format("weight {}", *weight));
  }
  return {RowLoader(std::move(sources)), std::move(reports), checksum.hex()};
}

}  // namespace octavo
