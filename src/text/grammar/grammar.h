#pragma once

// Constrained decoding, on XGrammar.

#include <functional>
#include <memory>
#include <mutex>

#include "text/tokenizer/tokenizer.h"

namespace octavo {

/// What an output must fit.
struct GrammarSpec {
  std::string structure;               ///< see structure.h
  std::vector<int32_t> markup_tokens;  ///< the special tokens that count by their text
  /// It is free text in which only some parts are constrained, and so may also have the special tokens that give none.
  bool is_open = false;
};

/// For one vocabulary. It keeps what it has compiled, up to a limit. Safe to share between threads.
class GrammarCompiler {
 public:
  /// `load` is called once, when the first grammar comes. `vocabulary` is the model's.
  GrammarCompiler(std::function<Tokenizer()> load, int64_t vocabulary);
  ~GrammarCompiler();

 private:
  friend class Grammar;
  struct State;

  std::unique_ptr<State> state_;
};

/// Safe to share between threads.
class Grammar {
 public:
  explicit Grammar(GrammarSpec spec);
  ~Grammar();

  const GrammarSpec& spec() const { return spec_; }
  /// Does nothing the second time. Refuses what XGrammar cannot enforce, and a grammar that nothing fits.
  void compile(const GrammarCompiler& compiler) const;

 private:
  friend class GrammarMatcher;
  struct Compiled;

  GrammarSpec spec_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Compiled> compiled_;
};

/// The structure must be a part of some grammar that has compiled.
bool fits_structure(const std::string& structure, const std::string& text);

/// Follows one output through a grammar.
class GrammarMatcher {
 public:
  /// Keeps a reference to the grammar, which must be compiled. The end tokens are allowed just where it is complete.
  GrammarMatcher(const Grammar& grammar, std::vector<int32_t> end_tokens);
  ~GrammarMatcher();

  /// Returns false, and stays where it is, if the token is not allowed or ends the output.
  bool accept(int32_t id);
  /// Takes back so many accepted tokens.
  void rewind(int64_t count);
  /// Sets bit `id % 32` of word `id / 32` for each id that may come next, and returns whether there is any.
  bool fill_mask(std::span<uint32_t> words);

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace octavo
