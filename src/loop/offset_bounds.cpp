#include "loop/offset_bounds.h"

#include <array>
#include <queue>
#include <tuple>

#include "base/algorithm.h"
#include "base/error.h"

namespace symfuse::loop {
namespace {

using sym::AtomKind;
using sym::Expr;
using sym::Range;
using Box = std::vector<Access::Variable>;

constexpr Range kUnbounded;

bool is_point(const Range& range) { return range.low == range.high; }
bool is_bounded(const Range& range) { return range.low > INT64_MIN && range.high < INT64_MAX; }
/// Ranges saturate where kernels wrap, so one that has saturated says nothing.
Range unless_saturated(const Range& range) { return is_bounded(range) ? range : kUnbounded; }
double width(const Range& range) { return static_cast<double>(static_cast<__int128>(range.high) - range.low); }

Range divided(AtomKind kind, const Range& a, const Range& b) {
  if (!is_bounded(b) || (b.low <= 0 && b.high >= 0)) return kUnbounded;
  const auto quotient = [](int64_t x, int64_t y) { return sym::evaluate(AtomKind::FloorDiv, x, y); };
  if (!is_bounded(a)) return kUnbounded;
  const auto [least, most] =
      std::minmax({quotient(a.low, b.low), quotient(a.low, b.high), quotient(a.high, b.low), quotient(a.high, b.high)});
  if (kind == AtomKind::FloorDiv) return {least, most};
  if (least == most && is_point(b)) return {sym::evaluate(kind, a.low, b.low), sym::evaluate(kind, a.high, b.low)};
  return b.low > 0 ? Range{0, b.high - 1} : Range{b.low + 1, 0};
}

/// Interval arithmetic. It is exact where every variable is a point.
class Intervals {
 public:
  Intervals(std::span<const int64_t> sizes, const Box& box) : sizes_(sizes), box_(box) {}

  Range of(const Expr& expr) const {
    Range sum{expr.constant_term(), expr.constant_term()};
    if (expr.as_atom() != nullptr) return of(*expr.as_atom());
    for (const sym::Term& term : expr.terms()) {
      Range product{term.coefficient, term.coefficient};
      for (const sym::AtomPtr& factor : term.factors) product = unless_saturated(product * of(*factor));
      sum = unless_saturated(sum + product);
    }
    return sum;
  }

 private:
  Range of(sym::Symbol symbol) const {
    if (symbol.kind == sym::SymbolKind::Size) return {sizes_[symbol.id], sizes_[symbol.id]};
    const auto variable = std::ranges::find(box_, symbol, &Access::Variable::symbol);
    ensure(variable != box_.end(), "every index of an access has a range");
    return variable->range;
  }

  Range of(const sym::Atom& atom) const {
    if (atom.kind == AtomKind::Symbol) return of(atom.symbol);
    std::array<Range, 3> x = {Range{0, 0}, Range{0, 0}, Range{0, 0}};
    for (size_t k = 0; k < atom.operands.size(); ++k) x[k] = of(atom.operands[k]);
    if (atom.kind == AtomKind::Min) return {std::min(x[0].low, x[1].low), std::min(x[0].high, x[1].high)};
    if (atom.kind == AtomKind::Max) return {std::max(x[0].low, x[1].low), std::max(x[0].high, x[1].high)};
    if (atom.kind != AtomKind::Apply) return divided(atom.kind, x[0], x[1]);
    if (contains(x, kUnbounded)) return kUnbounded;
    if (!all_of(x, is_point)) return atom.range;
    const int64_t value = evaluate(atom.function, x[0].low, x[1].low, x[2].low);
    return {value, value};
  }

  std::span<const int64_t> sizes_;
  const Box& box_;
};

/// The variable that leaves the offset narrowest once it is fixed, and among equals the widest; -1 if all are points.
int variable_to_split(const Access& access, Box box) {
  int best = -1;
  std::pair<double, double> best_score;
  for (int k = 0; k < count_of(box); ++k) {
    const Range whole = box[k].range;
    if (is_point(whole)) continue;
    box[k].range.high = whole.low;
    const std::pair score(width(Intervals(access.sizes, box).of(access.offset)), -width(whole));
    box[k].range = whole;
    if (best < 0 || score < best_score) std::tie(best, best_score) = std::pair(k, score);
  }
  return best;
}

/// The greatest offset, or with `lowest` the least, unless it does not pass `enough`. Intervals alone would refuse good
/// calls, since they ignore the conditions; so the box with the worst bound is halved until that bound is attained.
int64_t extreme_offset(const Access& access, bool lowest, int64_t enough) {
  constexpr int kMostBoxes = 200'000;
  struct Candidate {
    int64_t rank;  // the bound, complemented when the least is sought
    int order;
    Box box;
    bool operator<(const Candidate& other) const { return std::tie(rank, order) < std::tie(other.rank, other.order); }
  };
  const auto flip = [&](int64_t value) { return lowest ? ~value : value; };
  std::priority_queue<Candidate> open;
  int boxes = 0;
  const auto consider = [&](const Box& box) {
    const Intervals intervals(access.sizes, box);
    if (any_of(access.conditions, [&](const Expr& condition) { return intervals.of(condition).high < 0; })) return;
    const Range range = intervals.of(access.offset);
    const int64_t rank = flip(lowest ? range.low : range.high);
    if (rank > flip(enough)) open.push({rank, boxes++, box});
  };
  for (consider(access.variables); !open.empty();) {
    if (boxes > kMostBoxes) return flip(INT64_MAX);
    Candidate worst = open.top();
    open.pop();
    const int k = variable_to_split(access, worst.box);
    if (k < 0) return flip(worst.rank);
    const Range whole = worst.box[k].range;
    const int64_t middle = std::midpoint(whole.low, whole.high);
    for (const Range half : {Range{whole.low, middle}, Range{middle + 1, whole.high}}) {
      worst.box[k].range = half;
      consider(worst.box);
    }
  }
  return enough;
}

}  // namespace

std::optional<int64_t> value_at(const Expr& expr, std::span<const int64_t> sizes) {
  const Range range = Intervals(sizes, {}).of(expr);
  return is_point(range) ? std::optional(range.low) : std::nullopt;
}

Range reach_of(const Access& access, Range enough) {
  return {extreme_offset(access, true, enough.low), extreme_offset(access, false, enough.high)};
}

}  // namespace symfuse::loop
