#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/signature.h"
#include "symbolic/expr.h"
#include "symbolic/guard.h"
#include "symfuse/error.h"

namespace symfuse::sym {

struct SymbolInfo {
  std::string name;
  SymbolSource source;
  int64_t hint = 0;
};

/// Sizes break a rule, and they are numbers: no other hints would mend it.
class FixedSizesError : public Error {
 public:
  explicit FixedSizesError(const std::string& message) : Error(ErrorCode::InvalidArgument, message) {}
};

/// By `Guard::where`, the names of the symbols in expectations that runs have failed.
using FailedExpectations = std::map<std::string, std::set<std::string>>;

/// The symbols of one compilation, and the guards under which what it has assumed about them holds.
/// Each guard also teaches the environment: equal symbols merge, and ranges narrow.
class ShapeEnv {
 public:
  /// The new symbol's id is its position in `symbols()`.
  Expr create_symbol(SymbolInfo info, Range range = kSizeRange);
  const std::vector<SymbolInfo>& symbols() const { return symbols_; }
  const std::vector<Guard>& guards() const { return guards_; }
  /// Refers to this environment, which must outlive the result.
  SymbolNames names() const;

  /// Names the node on whose behalf the next guards are made.
  void set_context(std::string where) { context_ = std::move(where); }
  void set_failures(FailedExpectations failures) { failures_ = std::move(failures); }
  /// Whether this node's expectations of the expression keep failing. It should then take a form that needs none.
  bool is_unsettled(const Expr& expr) const;

  /// The expression under everything that the guards so far imply.
  Expr simplify(const Expr& expr) const;
  Shape simplify(const Shape& shape) const;
  int64_t hint(const Expr& expr) const;
  bool holds_for_hints(const Condition& condition) const;
  /// The truth of the condition, if it follows from the guards so far.
  std::optional<bool> known(const Condition& condition) const;
  bool proves(const Condition& condition) const { return known(condition).value_or(false); }

  /// The truth of the condition for the hints; an expectation keeps it so.
  bool decide(const Condition& condition);
  /// The hint of the expression; an expectation keeps it so. Each new value costs a compilation.
  int64_t specialize(const Expr& expr);
  /// Asserts a rule that the inputs must obey. Throws INVALID_ARGUMENT if the hints break it.
  void require(const Condition& condition, std::string what);

 private:
  void add_guard(Guard guard);
  void learn_equal(const Expr& difference);
  void learn_nonnegative(const Expr& expr);
  void narrow(const AtomPtr& atom, Range range);
  void replace(const AtomPtr& atom, const Expr& value);
  void rebuild_replacements(const AtomPtr& atom, const Expr& value, const AtomRule& rule);

  std::vector<SymbolInfo> symbols_;
  std::vector<Guard> guards_;
  std::string context_;
  FailedExpectations failures_;
  std::unordered_set<int> replacement_symbols_;                               // all that occur on either side of one
  std::unordered_multimap<uint64_t, std::pair<AtomPtr, Expr>> replacements_;  // by the atom's hash
  std::vector<Expr> zero_, nonzero_, nonnegative_;                            // facts that fit no replacement
  mutable std::unordered_map<Expr, Expr, ExprHash> simplified_;
};

}  // namespace symfuse::sym
