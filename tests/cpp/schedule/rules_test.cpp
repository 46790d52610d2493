// The rules for copying, cutting and partitioning loop graphs, on graphs that show each one alone.
#include <gtest/gtest.h>

#include "base/algorithm.h"
#include "loop/verify.h"
#include "schedule/partition.h"
#include "schedule/prepare.h"
#include "schedule/workspace.h"
#include "symfuse/error.h"

namespace symfuse::schedule {
namespace {

using namespace loop;
using Names = std::vector<std::string>;

/// A graph over the axes i and j, of the sizes n and m.
struct Builder {
  Builder() {
    i = graph.create_axis("i", graph.create_size("n"));
    j = graph.create_axis("j", graph.create_size("m"));
  }

  Edge add(std::string name, Operation operation, std::vector<Edge> inputs = {}, DType dtype = DType::Float32) {
    return graph.add({std::move(operation), dtype, std::move(inputs), {}, std::move(name)});
  }
  Edge load(Edge array, const std::vector<AxisId>& axes) {
    return add("load", Load{dense_layout(graph, axes).offset}, {array});
  }
  Edge input(std::string name, const std::vector<AxisId>& axes) {
    return load(add(std::move(name), Data{inputs++}), axes);
  }
  Edge store(Edge value, const std::vector<AxisId>& axes) {
    return add("store", Store{dense_layout(graph, axes).offset, axes}, {value}, graph.type_of(value));
  }
  Edge output(std::string name, Edge value, const std::vector<AxisId>& axes) {
    return add(std::move(name), Output{outputs++}, {store(value, axes)}, graph.type_of(value));
  }
  /// The side that is written if there is a value, otherwise the side that is read.
  Edge workspace(int buffer, std::optional<Edge> value = {}) {
    return add("workspace", Workspace{buffer, graph.axis(i).size},
               value ? std::vector{store(*value, {i})} : std::vector<Edge>());
  }
  void run_after(Edge node, Edge before) { graph.nodes[node.node].control_inputs.push_back(before.node); }
  const Graph& verified() const {
    verify(graph);
    return graph;
  }

  Graph graph;
  AxisId i, j;
  int inputs = 0, outputs = 0;
};

/// Such as "workspace1"; unlike names, these tell the arrays apart.
std::string identity(const Node& node) {
  if (const auto* workspace = node.as<Workspace>()) return "workspace" + std::to_string(workspace->buffer);
  if (const auto* data = node.as<Data>()) return "data" + std::to_string(data->index);
  return node.is<Output>() ? "output" + std::to_string(node.as<Output>()->index)
                           : std::string(kind_name(node.operation));
}

/// For each array that is written, the one that its value was first loaded from.
Names flows(const Graph& graph) {
  Names found;
  for (const Node& node : graph.nodes) {
    if (!node.is_array() || node.inputs.empty()) continue;
    const Node* source = &node;
    while (!source->inputs.empty()) source = &graph[source->inputs.front()];
    found.push_back(identity(*source) + ">" + identity(node));
  }
  return found;
}

Names control_edges(const Graph& graph) {
  Names found;
  for (const Node& node : graph.nodes) {
    for (const NodeId before : node.control_inputs) found.push_back(identity(graph[before]) + ">" + identity(node));
  }
  return found;
}

/// Two chains through workspaces of one name, whose readers come first and whose outputs share a name too.
Builder twin_workspaces() {
  Builder b;
  for (const int buffer : {1, 0}) {
    const Edge reader = b.workspace(buffer);
    b.run_after(b.output("y", b.load(reader, {b.i}), {b.i}), reader);
  }
  for (const int buffer : {0, 1}) b.workspace(buffer, b.input("x", {b.i}));
  return b;
}

TEST(Copier, ACloneIsEqualWhateverTheNames) {
  Builder b = twin_workspaces();
  b.run_after({0}, {b.graph.size() - 1});  // a control edge from a later node
  Graph clone = empty_like(b.verified());
  Copier copier(b.graph, clone);
  for (NodeId id = 0; id < b.graph.size(); ++id) copier.copy(id);
  copier.finish();
  EXPECT_TRUE(clone == b.graph);
}

TEST(Partition, WorkspacesOfOneNameKeepTheirEdgesAndWritersComeFirst) {
  const Builder b = twin_workspaces();
  const std::vector<Graph> components = connected_components(b.verified());
  EXPECT_EQ(
      mapped(components, flows),
      (std::vector<Names>{{"data0>workspace0"}, {"data1>workspace1"}, {"workspace1>output0"}, {"workspace0>output1"}}));
  EXPECT_EQ(mapped(components, control_edges),
            (std::vector<Names>{{}, {}, {"workspace1>output0"}, {"workspace0>output1"}}));

  const Graph merged = merge_graphs(components);
  verify(merged);
  EXPECT_EQ(merged.size(), b.graph.size()) << "every node lands in exactly one component";
  EXPECT_EQ(flows(merged), (Names{"data0>workspace0", "data1>workspace1", "workspace1>output0", "workspace0>output1"}));
  EXPECT_EQ(control_edges(merged), control_edges(b.graph));
}

TEST(Partition, SmallCompatibleGroupsMergeButNotAcrossAWorkspace) {
  const std::vector<Graph> groups = partition(twin_workspaces().verified());
  EXPECT_EQ(mapped(groups, flows), (std::vector<Names>{{"data0>workspace0", "data1>workspace1"},
                                                       {"workspace1>output0", "workspace0>output1"}}));
  EXPECT_EQ(control_edges(groups.back()), (Names{"workspace1>output0", "workspace0>output1"}));
}

TEST(Partition, ComponentsWhoseOutputsShareANameStayTwo) {
  Builder b;
  b.output("y", b.input("x", {b.j}), {b.j});
  b.output("y", b.input("x", {b.i}), {b.i});
  const std::vector<Names> expected{{"data0>output0"}, {"data1>output1"}};
  EXPECT_EQ(mapped(connected_components(b.verified()), flows), expected);
  EXPECT_EQ(mapped(partition(b.graph), flows), expected);
}

TEST(Partition, AControlEdgeOrdersComponents) {
  Builder b;
  const Edge first = b.input("x", {b.i});
  b.output("y", first, {b.i});
  b.run_after(first, b.output("y", b.input("x", {b.i}), {b.i}));
  EXPECT_EQ(mapped(partition(b.verified()), flows), (std::vector<Names>{{"data1>output1"}, {"data0>output0"}}));
}

TEST(Cut, TakesTheAttributesOfOneOutputAndMovesOnlyOneEdge) {
  Builder b;
  const Edge best = b.add("best", Reduce{Reduction::ArgMax, {b.j}}, {b.input("x", {b.i, b.j})});
  const Edge position{best.node, 1};
  const Edge moved = b.add("moved", Compute{ScalarOp::Neg}, {position}, DType::Int64);
  const Edge sibling = b.add("sibling", Compute{ScalarOp::Abs}, {position}, DType::Int64);
  const Edge other = b.add("other", Compute{ScalarOp::Neg}, {best});
  for (const Edge value : {moved, sibling, other}) b.output("y", value, {b.i});

  const Graph cut = cut_edges(b.verified(), {{position, moved.node}});
  verify(cut);
  ASSERT_EQ(cut.size(), b.graph.size() + 4);
  const auto input_of = [&](std::string_view name) {
    return std::ranges::find(cut.nodes, name, &Node::name)->inputs[0];
  };
  EXPECT_EQ(input_of("sibling"), position);
  EXPECT_EQ(input_of("other"), best);

  const Node& load = cut[input_of("moved")];
  ASSERT_TRUE(load.is<Load>());
  const Node& reader = cut[load.inputs[0]];
  const Node& writer =
      *std::ranges::find_if(cut.nodes, [](const Node& n) { return n.is<Workspace>() && !n.inputs.empty(); });
  const Node& store = cut[writer.inputs[0]];
  EXPECT_TRUE(reader.inputs.empty());
  EXPECT_TRUE(reader.operation == writer.operation);
  EXPECT_TRUE(writer.as<Workspace>()->element_count == cut.axis(b.i).size);
  EXPECT_EQ(store.inputs[0], position);
  EXPECT_EQ(store.as<Store>()->axes, std::vector{b.i});
  for (const Node* node : {&store, &writer, &reader, &load}) EXPECT_EQ(node->dtype, DType::Int64);
}

TEST(PushDown, RenumbersAxesAndLeavesLoopAxesAndConditionsAlone) {
  Builder b;
  b.graph.axes[0].id = b.i = 7;
  b.graph.axes[1].id = b.j = 3;
  const Edge x = b.input("x", {b.i, b.j});
  const Edge total = b.add("total", Reduce{Reduction::Sum, {b.j}}, {x});
  b.output("y", total, {b.i});
  b.graph.nodes[x.node].sched = {{b.i}, b.j, ExecCondition::Hoisted};

  Graph without_graph_axes = b.verified();
  without_graph_axes = push_down_sched(without_graph_axes);
  EXPECT_TRUE((without_graph_axes[x].sched == NodeSched{{0}, 1, ExecCondition::Hoisted}));
  EXPECT_TRUE(without_graph_axes[total].sched == NodeSched{});

  b.graph.sched = {{b.j, b.i}, b.i};
  b.graph = push_down_sched(b.graph);
  EXPECT_TRUE((b.graph.sched == GraphSched{{1, 0}, 0}));
  EXPECT_TRUE((b.verified()[x].sched == NodeSched{{1, 0}, 1, ExecCondition::Hoisted}));
  EXPECT_TRUE((b.graph[total].sched == NodeSched{{1, 0}, kNoAxis, ExecCondition::Always}));
  EXPECT_EQ(b.graph[total].reduced_axes(), std::vector{1});
  for (const Node& node : b.graph.nodes) EXPECT_EQ(node.sched.axis.empty(), node.is_array());
}

TEST(PushDown, AnUnknownAxisIsAnError) {
  Builder b;
  b.graph.sched.axis = {b.i, 5};
  EXPECT_THROW(push_down_sched(b.graph), Error);
}

}  // namespace
}  // namespace symfuse::schedule
