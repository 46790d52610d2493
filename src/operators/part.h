#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/scalar.h"
#include "graph/model.h"

namespace symfuse::ops {

/// A node to lower or, where an If was inlined, the hand-over of one result of its branch.
struct PartNode {
  graph::NodeId node = 0;
  graph::ValueId from = graph::kNoValue;
  graph::ValueId to = graph::kNoValue;

  bool is_alias() const { return from != graph::kNoValue; }
  bool operator==(const PartNode&) const = default;
};

struct PartInput {
  graph::ValueId value = graph::kNoValue;  // none for a position that is left empty
  /// What holds in every run, as far as it is known.
  graph::DeclaredType type;
  /// Of a value that followed from sizes alone before a cut: for each element, its value if that is fixed.
  std::vector<std::optional<Scalar>> elements;
};

/// What one execution point computes: a graph of the model, or what a cut left of one.
struct Part {
  std::vector<PartInput> inputs;
  std::vector<PartNode> nodes;  // producers before consumers
  std::vector<graph::ValueId> outputs;
  /// Whether the inputs are the model's own, of which an omitted one takes its initializer.
  bool takes_feeds = false;
};

/// What these values of the main graph need of it. Inputs with an initializer come last.
Part main_part(const graph::Model& model, std::vector<graph::ValueId> outputs);
/// A subgraph, of whose inputs nothing is known, as yet without what it captures.
Part nested_part(const graph::Model& model, graph::GraphId graph);

/// Whether a point made for `general` also serves `special`: they cut alike, and it assumes no more of the inputs.
bool covers(const Part& general, const Part& special);

/// The node's name, or one made up for a node without.
std::string label(const graph::Node& node);
std::vector<graph::GraphId> subgraphs_of(const graph::Attributes& attributes);

/// The nodes that inline one branch of an If.
std::vector<PartNode> branch_nodes(const graph::Model& model, const graph::Node& node, bool condition);
/// Captures included, and omitted ones left out.
std::vector<graph::ValueId> values_read(const graph::Model& model, const PartNode& item);
std::vector<graph::ValueId> values_written(const graph::Model& model, const PartNode& item);

/// Refuses a part with unsupported operators, naming all of them, or with a node that goes beyond its operator.
void check_operators(const graph::Model& model, const Part& part);
/// False for a part with a loop, or with sequence or optional values.
bool can_be_sliced(const graph::Model& model, const Part& part);

}  // namespace symfuse::ops
