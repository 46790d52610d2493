#include "jit/reference.h"

#include <map>
#include <utility>

#include "base/algorithm.h"
#include "base/error_context.h"
#include "base/overloaded.h"
#include "primitives/cell.h"
#include "primitives/evaluator.h"
#include "runtime/recurrence.h"

namespace symfuse::jit {
namespace {

using Data = std::vector<Datum>;

std::vector<int64_t> sizes_of(const prim::Node& node) {
  return mapped(node.shape(), [](const sym::Expr& size) { return size.constant_term(); });
}

Tensor evaluate_tensor(const prim::Node& node, const Data& inputs) {
  const auto operands = mapped(inputs, [](const Datum& input) {
    const auto& tensor = std::get<Tensor>(input);
    return prim::Operand{tensor.shape(), tensor.dtype(),
                         [&tensor](int64_t at) { return load_scalar(tensor.data(), at, tensor.dtype()); }};
  });
  const auto elements = prim::evaluate(node, operands);
  if (!elements) fail(ErrorCode::InvalidArgument, "an index is out of range");
  return prim::to_tensor(node.type.dtype, sizes_of(node), *elements);
}

class ReferenceExecutable final : public runtime::Executable {
 public:
  ReferenceExecutable(prim::Graph graph, runtime::Guards guards, const runtime::NestedGraphs& nested_graphs)
      : graph_(std::move(graph)), guards_(std::move(guards)) {
    for (prim::Id id = 0; id < graph_.size(); ++id) {
      const auto* call = graph_[id].as<prim::Call>();
      if (call == nullptr) continue;
      const auto cells = mapped(prim::cells_of(*call),
                                [](const prim::Graph& cell) { return make_reference_executable(cell, {}, {}); });
      calls_[id] = cells.empty() ? runtime::make_library_step(call->name, *call->attributes, nested_graphs)
                                 : runtime::make_recurrence(*call->attributes, cells);
    }
  }

  const runtime::Guards& guards() const override { return guards_; }

  Data run(std::span<const Datum> inputs, std::span<const int64_t> /*symbols*/, const runtime::RunContext& context,
           runtime::Destinations /*destinations*/) const override {
    std::vector<Data> values(graph_.size());  // only a call has more than one
    for (prim::Id id = 0; id < graph_.size(); ++id) {
      const int origin = graph_[id].origin;
      values[id] = with_context([&] { return origin < 0 ? "the graph" : graph_.origins[origin].description; },
                                [&] { return evaluate(id, values, inputs, context); });
    }
    const auto copy = [](const Tensor& tensor) { return Tensor::copy_of(tensor.view()); };
    return mapped(graph_.outputs, [&](prim::Id id) {
      return match(
          values[id][0], [&](const Tensor& tensor) { return Datum(copy(tensor)); },
          [&](const Sequence& sequence) { return Datum(mapped(sequence, copy)); },
          [](std::monostate) { return Datum(); });
    });
  }

  void repeat(std::span<const int64_t> symbols, const runtime::RunContext& context,
              const std::function<void(const runtime::Iteration&)>& loop) const override {
    const sym::Shape sizes(symbols.begin(), symbols.end());
    prim::Graph fixed = graph_;
    for (prim::Node& node : fixed.nodes)
      prim::transform_exprs(node,
                            [&](const sym::Expr& expr) { return sym::substitute(expr, sym::SymbolKind::Size, sizes); });
    const ReferenceExecutable cell(std::move(fixed), {}, {});
    loop([&](std::span<void* const> arrays, std::span<void* const> outputs) {
      Data inputs(arrays.size());
      for (const prim::Node& node : cell.graph_.nodes) {
        if (const auto* input = node.as<prim::Input>())
          inputs[input->index] = Tensor(node.type.dtype, sizes_of(node), arrays[input->index], nullptr);
      }
      const Data results = cell.run(inputs, {}, context, {});
      for (size_t k = 0; k < outputs.size(); ++k) {
        const auto& result = std::get<Tensor>(results[k]);
        std::copy_n(static_cast<const char*>(result.data()), result.byte_size(), static_cast<char*>(outputs[k]));
      }
    });
  }

  // It plans no memory and has no steps to tell of.
  void load(ThreadPool& /*threads*/) const override {}
  const std::vector<runtime::StepInfo>& steps() const override { return no_steps_; }
  size_t const_memory_bytes() const override { return 0; }
  size_t feature_memory_bytes(std::span<const int64_t> /*symbols*/, int /*thread_count*/) const override { return 0; }
  void use_const_memory(std::span<std::byte> /*buffer*/, ThreadPool& /*threads*/) override {}
  void use_feature_memory(std::span<std::byte> /*buffer*/) override {}

 private:
  Data evaluate(prim::Id id, const std::vector<Data>& values, std::span<const Datum> inputs,
                const runtime::RunContext& context) const {
    const prim::Node& node = graph_[id];
    if (const auto* result = node.as<prim::Result>()) return {values[node.inputs[0]][result->index]};
    const Data operands = mapped(node.inputs, [&](prim::Id input) { return values[input][0]; });
    if (node.is<prim::Call>()) return calls_.at(id)(operands, context);
    if (node.type.form == prim::Form::None) return {Datum()};
    return {match(
        node.operation, [&](const prim::Input& input) { return inputs[input.index]; },
        [](const prim::Constant& constant) { return Datum(constant.tensor); },
        [&](const prim::Symbolic& known) {
          return Datum(prim::to_tensor(node.type.dtype, sizes_of(node), known.elements));
        },
        [&](const prim::Reshape&) { return Datum(std::get<Tensor>(operands[0]).reshaped(sizes_of(node))); },
        [&](const auto&) { return Datum(evaluate_tensor(node, operands)); })};
  }

  prim::Graph graph_;
  runtime::Guards guards_;
  std::map<prim::Id, runtime::LibraryStep> calls_;
  std::vector<runtime::StepInfo> no_steps_;
};

}  // namespace

std::shared_ptr<runtime::Executable> make_reference_executable(prim::Graph graph, runtime::Guards guards,
                                                               const runtime::NestedGraphs& nested_graphs) {
  return std::make_shared<ReferenceExecutable>(std::move(graph), std::move(guards), nested_graphs);
}

}  // namespace symfuse::jit
