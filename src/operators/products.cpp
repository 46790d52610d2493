// Matrix products and Einsum.
#include <algorithm>

#include "operators/families.h"
#include "operators/formulas.h"

namespace symfuse::ops {
namespace {

/// An integer keeps its type, but is multiplied by the factor as it is.
Value times(Value x, double factor) {
  return factor == 1 ? x : over_reals(x, [&](Value real) { return real * factor; });
}

Value transposed_if(bool wanted, Value x) { return wanted && x.rank() > 1 ? swap_axes(x, -1, -2) : x; }

Values matrix_product(Context& c) { return {matmul(c.input(0), c.input(1))}; }

Values gemm(Context& c) {
  const Value a = c.opset() < 29 ? with_rank(c.input(0), 2, "A") : c.input(0);
  const Value b = with_rank(c.input(1), 2, "B");
  const Value product =
      times(matmul(transposed_if(c.flag("transA"), a), transposed_if(c.flag("transB"), b)), c.float_or("alpha", 1));
  const double beta = c.float_or("beta", 1);
  if (!c.has_input(2) || beta == 0) return {product};
  return {product + broadcast_to(times(c.input(2), beta), product.shape())};
}

Values fused_matrix_product(Context& c) {
  const auto operand = [&](int input, std::string_view rows_lead, std::string_view is_transposed) {
    Value x = c.input(input);
    if (c.flag(rows_lead) && x.rank() > 2) {
      auto order = iota_range(0, x.rank());
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
      x = transpose(x, order);
    }
    return transposed_if(c.flag(is_transposed), x);
  };
  const Value a = operand(0, "transBatchA", "transA");
  return {times(matmul(a, operand(1, "transBatchB", "transB")), c.float_or("alpha", 1))};
}

Values grouped_matrix_product(Context& c) {
  const Value rows = with_rank(c.input(0), 2, "the input");
  const Value weights = transposed_if(c.flag("transB"), with_rank(c.input(1), 3, "the weights"));
  const Value groups = with_rank(c.input(2), 2, "the group indices");
  c.env().require(sym::equal(groups.size(0), rows.size(0)), "each row needs its group indices");
  const Value product = merge_axes(matmul(unsqueeze(unsqueeze(rows, 1), 1), take(weights, groups, 0)), 1);
  if (!c.has_input(3)) return {product};
  return {product + take(with_shape(c.input(3), {weights.size(0), weights.size(2)}, "the bias"), groups, 0)};
}

/// A letter's code, or -k for the k-th axis from the end of an ellipsis.
using Labels = std::vector<int>;

struct Factor {
  Value value;
  Labels labels;
};

constexpr std::string_view kEllipsis = "...";

int letter_count(std::string_view term) {
  return count_of(term) - (term.find(kEllipsis) == std::string_view::npos ? 0 : count_of(kEllipsis));
}

Labels parse_labels(std::string_view term, int ellipsis_rank) {
  Labels labels;
  const size_t ellipsis = term.find(kEllipsis);
  for (size_t k = 0; k < term.size(); ++k) {
    if (k == ellipsis) {
      append(labels, iota_range(-ellipsis_rank, 0));
      k += kEllipsis.size() - 1;
    } else {
      const bool is_letter = (term[k] >= 'a' && term[k] <= 'z') || (term[k] >= 'A' && term[k] <= 'Z');
      check(is_letter, "a term of the equation may hold only letters and one ellipsis");
      labels.push_back(term[k]);
    }
  }
  return labels;
}

/// The factor over these labels, which include its own. A repeated label gives the diagonal, an absent one size 1.
Value arranged(const Factor& factor, const Labels& order) {
  const Value x = factor.value;
  const auto size_of = [&](int label) {
    return contains(factor.labels, label) ? x.size(index_of(factor.labels, label)) : Expr(1);
  };
  for (int k = 0; k < x.rank(); ++k) {
    x.builder().env().require(sym::equal(x.size(k), size_of(factor.labels[k])), "a diagonal needs equal sizes");
  }
  return x.builder().view(x, mapped(order, size_of), [&](const Index& at) {
    return mapped(factor.labels, [&](int label) { return at[index_of(order, label)]; });
  });
}

Labels distinct(const Labels& labels) {
  Labels result;
  for (const int label : labels) add_unique(result, label);
  return result;
}

Labels among(const Labels& labels, const Labels& others, bool present = true) {
  return filtered(labels, [&](int label) { return contains(others, label) == present; });
}

Labels joined_labels(Labels labels, const Labels& more) {
  append(labels, more);
  return distinct(labels);
}

/// Sums over the labels that are not needed.
Factor reduced(const Factor& factor, const Labels& needed) {
  const Labels own = distinct(factor.labels);
  const auto axes = mapped(among(own, needed, false), [&](int label) { return index_of(own, label); });
  return {sum(arranged(factor, own), axes, false), among(own, needed)};
}

/// Contracts in the order of a matrix product: batch, rows, columns, depth.
Factor multiplied(const Factor& left, const Factor& right, const Labels& needed) {
  const Factor a = reduced(left, joined_labels(needed, right.labels));
  const Factor b = reduced(right, joined_labels(needed, left.labels));
  const Labels shared = among(a.labels, b.labels);
  const Labels kept = among(joined_labels(joined_labels(shared, a.labels), b.labels), needed);
  const Labels order = joined_labels(kept, shared);
  const Value x = arranged(a, order);
  const Value y = arranged(b, order);
  return {order == kept ? x * y : x.builder().contract(x, y, count_of(order) - count_of(kept)), kept};
}

Values einsum(Context& c) {
  std::string equation = c.attributes().get<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string terms = equation.substr(0, arrow) + ',';
  const auto term_count = std::count(terms.begin(), terms.end(), ',');
  check(term_count == c.input_count(), "the equation has {} terms for {} inputs", term_count, c.input_count());

  std::vector<Factor> factors;
  Labels all;
  int ellipsis_rank = 0;
  for (size_t start = 0; start < terms.size(); start = terms.find(',', start) + 1) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    const Value x = c.input(count_of(factors));
    const int unnamed = x.rank() - letter_count(term);
    factors.push_back({x, parse_labels(term, unnamed)});
    check(count_of(factors.back().labels) == x.rank(), "the term '{}' does not fit rank {}", term, x.rank());
    append(all, factors.back().labels);
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
  }

  Labels result;
  if (arrow == std::string::npos) {
    result = filtered(distinct(all), [&](int k) { return k < 0 || std::count(all.begin(), all.end(), k) == 1; });
    std::sort(result.begin(), result.end());
  } else {
    result = parse_labels(std::string_view(equation).substr(arrow + 2), ellipsis_rank);
    check(among(distinct(result), all) == result, "the result's labels must be distinct and appear in the inputs");
  }

  Factor product = factors.front();
  for (size_t k = 1; k < factors.size(); ++k) {
    Labels needed = result;
    for (size_t later = k + 1; later < factors.size(); ++later) needed = joined_labels(needed, factors[later].labels);
    product = multiplied(product, factors[k], needed);
  }
  return {arranged(reduced(product, result), result)};
}

}  // namespace

Table product_operators() {
  return {
      {"Einsum", einsum, kAnyCount, {"equation"}},
      {"Gemm", gemm, 3, {"alpha", "beta", before(7, "broadcast"), "transA", "transB"}, {}, Smooth},
      {"GroupedMatMul", grouped_matrix_product, 4, {"transB"}},
      {"MatMul", matrix_product, 2, {}, {}, Smooth},
      {"com.microsoft.FusedMatMul",
       fused_matrix_product,
       2,
       {"alpha", "transA", "transB", "transBatchA", "transBatchB"}},
  };
}

}  // namespace symfuse::ops
