#pragma once

#include <climits>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/settings.h"
#include "operators/context.h"

namespace symfuse::ops {

/// What the passes around an operator's own function may rely on. Join several with `|`.
enum class Trait : uint16_t {
  SizeArithmetic = 1 << 0,   // on short tensors of sizes, its result can be had as symbols too
  SizeReduction = 1 << 1,    // likewise, but a long list is not worth symbols for it
  Totals = 1 << 2,           // it sums input 0, so one symbol can stand for the result
  Picks = 1 << 3,            // its other inputs say which elements of input 0 it gives
  ReadsShape = 1 << 4,       // it reads no element
  SecondGivesType = 1 << 5,  // it reads no element of input 1
  MovesElements = 1 << 6,    // and does no more, through views; so it can move the numbers that stand for strings
  PassesOn = 1 << 7,         // its output is its input, of whatever form
  Branches = 1 << 8,         // the subgraph that its condition picks can take its place
  CallsGraphs = 1 << 9,
  NeedsWholeGraph = 1 << 10,  // a graph with it is not sliced
  /// Arithmetic without jumps. As the only reader of a float16 or bfloat16 result, it takes that unrounded.
  Smooth = 1 << 11,
  Appends = 1 << 12,  // without input 2, it only adds to the end of the sequence in input 0
};

constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<uint16_t>(a) | static_cast<uint16_t>(b));
}

/// An attribute that an operator heeds, or that cannot change its results, in the opsets from `first` to `last`.
struct KnownAttribute {
  // NOLINTNEXTLINE(google-explicit-constructor): most are known in all opsets, and are listed by name alone
  constexpr KnownAttribute(const char* attribute, int first_opset = 1, int last_opset = INT_MAX)
      : name(attribute), first(first_opset), last(last_opset) {}

  std::string_view name;
  int first;
  int last;
};

using KnownAttributes = std::vector<KnownAttribute>;

constexpr KnownAttribute since(int opset, const char* name) { return {name, opset}; }
constexpr KnownAttribute before(int opset, const char* name) { return {name, 1, opset - 1}; }

constexpr int kAnyCount = INT_MAX;

/// Everything that the compiler knows about an operator.
struct Operator {
  /// Outside the default domain, it begins with the domain and a dot.
  std::string_view name;
  /// Gives at least the outputs that the node wants, for every opset.
  Values (*lower)(Context&) = nullptr;
  /// A node with more inputs, or with other attributes, is refused.
  int most_inputs = 0;
  KnownAttributes attributes = {};
  /// The inputs whose contents decide a shape or the structure of the result.
  std::vector<int> value_inputs = {};
  Trait traits = {};
  /// The fusion pass that its views and products belong to.
  std::optional<FusionKind> fusion_kind = {};

  bool has(Trait trait) const { return (traits | trait) == traits; }
  std::string_view op_type() const { return name.substr(name.rfind('.') + 1); }
  std::string_view domain() const { return name.substr(0, op_type() == name ? 0 : name.rfind('.')); }
};

/// Null if the operator is not supported.
const Operator* find_operator(const graph::Node& node);
bool has_trait(const graph::Node& node, Trait trait);
/// Sorted by domain and name.
std::span<const Operator> all_operators();

/// The entry's function, which is given numbers in place of the strings that it moves.
Values lower_operator(const Operator& entry, Context& c);

/// Refuses a node of a supported operator whose opset, attributes or inputs go beyond what is known of it.
void check_against_table(const graph::Node& node);

}  // namespace symfuse::ops
