#include "text/grammar/grammar.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/error.h"
#include "core/portable.h"
#include "text/characters.h"
#include "text/grammar/utf8_state.h"
#include "text/grammar/xgrammar_log.h"

namespace octavo {
namespace {

constexpr int64_t kMostCachedBytes = int64_t{1} << 30;

void set_bit(std::span<uint32_t> words, int64_t id, bool value) {
  const uint32_t bit = uint32_t{1} << id % 32;
  words[id / 32] = value ? words[id / 32] | bit : words[id / 32] & ~bit;
}

/// Mends two faults in a grammar as XGrammar prints it.
std::string mended(std::string_view ebnf) {
  constexpr std::string_view kCountedCharacter = R"([^\"\\\r\n])";
  std::string out;
  while (!ebnf.empty()) {
    size_t length = ebnf.front() == '\\' ? 2 : 1;
    if (ebnf.starts_with(kCountedCharacter)) {
      // A JSON string of a limited length could hold control characters. A pattern in the schema could rule them out
      // too, but its masks take a hundred times as long.
      out += R"([^\"\\\0-\u001f])";
      length = kCountedCharacter.size();
    } else {
      // It reads \x with all the hexadecimal digits that follow, as in "Größe".
      out += ebnf.starts_with("\\x") ? "\\u00" : ebnf.substr(0, length);
    }
    ebnf.remove_prefix(std::min(length, ebnf.size()));
  }
  return out;
}

/// XGrammar counts quickly only characters that need no escape. A string with a short minimum and no maximum needs no
/// counting after that, so it can have line breaks and quotes.
std::string with_escapes_after_minimum(std::string ebnf) {
  for (int least = 1; least < 10; ++least)
    ebnf = replace_all(ebnf, fmt::format(R"({{{}, -1}} "\"")))", least), fmt::format("{{{}}} string_rest))", least));
  return ebnf + R"(string_rest ::= "\"" | [^\"\\\0-\u001f] string_rest | "\\" [\"\\/bfnrt] string_rest)";
}

/// Drops the mark and the quotes of each pattern from `pattern_of_magnitudes`. A line of the grammar is a rule.
std::string with_bare_numbers(std::string_view ebnf) {
  constexpr std::string_view kMarked = R"( ::= (("\ufdd0" )";
  constexpr std::string_view kBefore = R"( ::= (("\"" )";
  constexpr std::string_view kAfter = R"( "\"")))";
  const auto for_each_rule = [ebnf](const auto& visit) {
    for (std::string_view rest = ebnf; !rest.empty();) {
      const std::string_view line = take_until(rest, '\n');
      const size_t end = std::min(line.find(' '), line.size());
      visit(line.substr(0, end), line.substr(end));
    }
  };
  std::set<std::string_view> numbers;
  for_each_rule([&](std::string_view name, std::string_view body) {
    if (body.starts_with(kMarked)) numbers.insert(name);
  });
  std::string out;
  for_each_rule([&](std::string_view name, std::string_view body) {
    const bool is_quoted = body.starts_with(kBefore) && body.ends_with(kAfter);
    const std::string_view inner =
        is_quoted ? body.substr(kBefore.size(), body.size() - kBefore.size() - kAfter.size()) : "";
    out += numbers.contains(name)    ? fmt::format("{} ::= (({}\n", name, body.substr(kMarked.size()))
           : numbers.contains(inner) ? fmt::format("{} ::= {}\n", name, inner)
                                     : fmt::format("{}{}\n", name, body);
  });
  return out;
}

std::string ebnf_of(const std::string& structure) {
  const auto converted =
      xgrammar::Grammar::FromStructuralTag(R"({"type":"structural_tag","format":)" + structure + '}');
  if (const auto* refusal = std::get_if<xgrammar::StructuralTagError>(&converted))
    std::visit([](const auto& error) { throw std::runtime_error(error.what()); }, *refusal);
  return with_escapes_after_minimum(mended(with_bare_numbers(std::get<xgrammar::Grammar>(converted).ToString())));
}

/// What masks need to know of the model's ids.
struct TokenFacts {
  TokenFacts(const Tokenizer& tokenizer, int32_t vocabulary) : size(vocabulary) {
    for (std::vector<uint32_t>& mask : keep_utf8) mask.resize(ceil_div(size, 32));
    for (int32_t id = 0; id < size; ++id) {
      const std::string& text = texts.emplace_back(tokenizer.token_text(id));
      if (tokenizer.is_special(id)) special.push_back(id);
      for (size_t state = 0; state < keep_utf8.size(); ++state)
        set_bit(keep_utf8.at(state), id, after_bytes(static_cast<Utf8State>(state), text) != Utf8State::invalid);
    }
  }

  int32_t size;
  std::vector<std::string> texts;
  std::vector<int32_t> special;
  std::array<std::vector<uint32_t>, static_cast<size_t>(Utf8State::invalid)> keep_utf8;  ///< a mask for each state
};

}  // namespace

struct GrammarCompiler::State {
  std::function<Tokenizer()> load;
  int32_t vocabulary;
  std::mutex mutex;
  std::optional<xgrammar::GrammarCompiler> compiler;
  std::shared_ptr<const TokenFacts> tokens;

  xgrammar::GrammarCompiler& open() {
    const std::lock_guard lock(mutex);
    if (compiler) return *compiler;
    tokens = std::make_shared<TokenFacts>(load(), vocabulary);
    // End tokens differ among requests, so XGrammar gets one of its own, past the model's ids.
    std::vector<std::string> texts = tokens->texts;
    texts.emplace_back();
    const xgrammar::TokenizerInfo info(texts, xgrammar::VocabType::RAW, vocabulary + 1, std::vector{vocabulary});
    // A state's tokens are sorted out when an output first reaches it, so compiling takes no time for the vocabulary.
    return compiler.emplace(info, /*max_threads=*/1, /*cache_enabled=*/true, kMostCachedBytes,
                            /*enable_dynamic_compilation=*/true);
  }
};

GrammarCompiler::GrammarCompiler(std::function<Tokenizer()> load, int64_t vocabulary)
    : state_(new State{std::move(load), static_cast<int32_t>(vocabulary)}) {}

GrammarCompiler::~GrammarCompiler() = default;

struct Grammar::Compiled {
  xgrammar::CompiledGrammar grammar;
  std::shared_ptr<const TokenFacts> tokens;
  std::vector<int32_t> textless;  ///< the special tokens that are no markup, in order
};

Grammar::Grammar(GrammarSpec spec) : spec_(std::move(spec)) {}
Grammar::~Grammar() = default;

void Grammar::compile(const GrammarCompiler& compiler) const {
  const std::lock_guard lock(mutex_);
  if (compiled_) return;
  GrammarCompiler::State& shared = *compiler.state_;
  xgrammar::GrammarCompiler& opened = shared.open();
  std::optional<xgrammar::CompiledGrammar> grammar;
  // Converting comes apart from the cache, which would not repeat a warning.
  run_xgrammar("the schema or pattern", [&] { grammar = opened.CompileGrammar(ebnf_of(spec_.structure)); });
  std::vector<int32_t> textless = shared.tokens->special;
  std::erase_if(textless, [&](int32_t id) { return std::ranges::count(spec_.markup_tokens, id) > 0; });
  compiled_ = std::make_unique<Compiled>(Compiled{grammar.value(), shared.tokens, std::move(textless)});
  std::vector<uint32_t> first(ceil_div(shared.vocabulary, 32));
  if (GrammarMatcher(*this, {0}).fill_mask(first)) return;
  compiled_.reset();
  reject("no output of this model can fit the schema or pattern; loosen it");
}

bool fits_structure(const std::string& structure, const std::string& text) {
  const xgrammar::TokenizerInfo no_tokens({""}, xgrammar::VocabType::RAW, 1, std::vector{0});
  xgrammar::GrammarCompiler compiler(no_tokens, /*max_threads=*/1, /*cache_enabled=*/false, /*max_memory_bytes=*/-1,
                                     /*enable_dynamic_compilation=*/true);
  xgrammar::GrammarMatcher matcher(compiler.CompileGrammar(ebnf_of(structure)));
  return matcher.AcceptString(text) && matcher.AcceptToken(0);
}

struct GrammarMatcher::State {
  const Grammar::Compiled& compiled;
  bool is_open;
  std::vector<int32_t> end_tokens;
  xgrammar::GrammarMatcher matcher{compiled.grammar};
  struct Accepted {
    bool has_text;
    Utf8State utf8;
  };
  std::vector<Accepted> accepted;

  Utf8State utf8() const { return accepted.empty() ? Utf8State::whole : accepted.back().utf8; }
};

GrammarMatcher::GrammarMatcher(const Grammar& grammar, std::vector<int32_t> end_tokens)
    : state_(new State{*grammar.compiled_, grammar.spec_.is_open, std::move(end_tokens)}) {}

GrammarMatcher::~GrammarMatcher() = default;

bool GrammarMatcher::accept(int32_t id) {
  State& state = *state_;
  if (id >= state.compiled.tokens->size || std::ranges::count(state.end_tokens, id) > 0) return false;
  const bool has_text = !std::ranges::binary_search(state.compiled.textless, id);
  const Utf8State utf8 = after_bytes(state.utf8(), has_text ? state.compiled.tokens->texts[id] : "");
  if (utf8 == Utf8State::invalid || !(has_text ? state.matcher.AcceptToken(id) : state.is_open)) return false;
  state.accepted.push_back({has_text, utf8});
  return true;
}

void GrammarMatcher::rewind(int64_t count) {
  for (; count > 0; --count) {
    if (state_->accepted.back().has_text) state_->matcher.Rollback(1);
    state_->accepted.pop_back();
  }
}

bool GrammarMatcher::fill_mask(std::span<uint32_t> words) {
  State& state = *state_;
  const int32_t own_end = state.compiled.tokens->size;
  int64_t size = xgrammar::GetBitmaskSize(own_end + 1);
  thread_local std::vector<uint32_t> all;
  all.resize(size);
  DLTensor tensor{all.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &size};
  state.matcher.FillNextTokenBitmask(&tensor);
  const bool is_complete = (all[own_end / 32] >> own_end % 32 & 1) != 0;
  const std::vector<uint32_t>& keep_utf8 = state.compiled.tokens->keep_utf8.at(static_cast<size_t>(state.utf8()));
  std::ranges::transform(keep_utf8, all, words.begin(), std::bit_and());
  for (const int32_t id : state.compiled.textless) set_bit(words, id, state.is_open);
  for (const int32_t id : state.end_tokens) {
    if (id < own_end) set_bit(words, id, is_complete);
  }
  return std::ranges::any_of(words, [](uint32_t word) { return word != 0; });
}

}  // namespace octavo
