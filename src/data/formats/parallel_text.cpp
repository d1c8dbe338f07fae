// Two files whose lines are each other's translations.

#include "core/log.h"
#include "data/formats/line_reader.h"
#include "data/formats/names.h"
#include "data/formats/sources.h"

namespace octavo {
namespace {

bool has_line_feed(const RowFile& file) {
  TextReader reader(file.path, 0, file.encoding);
  if (file.skip_bad_rows) reader.mark_faults();
  reader.keep_returns();
  for (std::string text; reader.read(text); text.clear()) {
    if (text.find('\n') != std::string::npos) return true;
  }
  return false;
}

class ParallelText final : public RecordSource {
 public:
  ParallelText(const RowFile& source, const RowFile& target) : source_(source) {
    if (!target.path.empty()) target_.emplace(target);
  }

  bool next(Value& record) override {
    do {
      const bool has_source = source_.read();
      const bool has_target = target_ ? target_->read() : has_source;
      if (!has_source || !has_target) {
        if (target_) check_end(has_source ? source_ : *target_, *target_);
        return false;
      }
    } while (source_.is_blank() && (!target_ || target_->is_blank()));
    check_row_text(source_.text);
    if (target_) check_row_text(target_->text);
    record.kind = Value::Kind::object;
    record.items = {{Value::Kind::text, "source", source_.text}};
    if (target_) record.items.push_back({Value::Kind::text, "target", target_->text});
    return true;
  }

  std::string place() const override {
    return fmt::format("{}{}, line {}", source_.name, target_ ? " and " + target_->name : "", source_.lines);
  }

 private:
  struct Side {
    explicit Side(const RowFile& file) : name(file.path), reader(file.path, file.skip_bad_rows, file.encoding) {
      // Corpora are aligned by LF, so a stray CR in a sentence must not shift the pairs after it.
      if (has_line_feed(file)) reader.keep_returns();
    }

    bool read() {
      const bool found = reader.read_line(text);
      while (text.ends_with('\r')) text.pop_back();
      lines += found ? 1 : 0;
      return found;
    }
    bool is_blank() const { return trim(text).empty(); }

    std::string name;
    LineReader reader;
    std::string text;
    int64_t lines = 0;
  };

  /// Blank lines at the end of one file shift no pair.
  void check_end(Side& longer, const Side& target) const {
    bool blank = longer.is_blank();
    while (longer.read()) blank = blank && longer.is_blank();
    if (blank) return;
    reject("{} has {} and {} has {}, but parallel files need a line for each other's; align them", source_.name,
           format_count(source_.lines, "line"), target.name, format_count(target.lines, "line"));
  }

  Side source_;
  std::optional<Side> target_;
};

}  // namespace

std::unique_ptr<RecordSource> open_parallel_text(const RowFile& source, const RowFile& target) {
  return std::make_unique<ParallelText>(source, target);
}

}  // namespace octavo
