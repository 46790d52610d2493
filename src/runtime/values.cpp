#include "runtime/values.h"

#include <cstring>
#include <set>

#include "base/algorithm.h"
#include "base/error.h"
#include "fusion/roles.h"

namespace symfuse::runtime {

ExportedValue::ExportedValue(const prim::Graph& graph, prim::Id id, sym::Program& sizes)
    : storage(fusion::storage_of(graph, id)),
      dtype(graph[id].type.dtype),
      form(graph[id].type.form),
      shape_registers(sizes.add(graph[id].shape())) {}

std::vector<int64_t> ExportedValue::shape(std::span<const int64_t> registers) const {
  return mapped(shape_registers, [&](int at) { return registers[at]; });
}

std::vector<SizeTable> find_size_tables(const Program& program, sym::Program& sizes) {
  std::set<prim::Id> read;
  for (const prim::Id output : program.graph.outputs) read.insert(fusion::storage_of(program.graph, output));
  for (const Step& step : program.steps) {
    for (const prim::Id value : values_read(program, step)) read.insert(value);
  }
  std::vector<SizeTable> tables;
  for (const prim::Id id : read) {
    const auto* symbolic = program.graph[id].as<prim::Symbolic>();
    if (symbolic != nullptr &&
        !all_of(symbolic->elements, [](const sym::Expr& element) { return element.is_constant(); })) {
      tables.push_back({id, program.graph[id].type.dtype, sizes.add(symbolic->elements)});
    }
  }
  return tables;
}

std::vector<Datum> run_call(const Program& program, const CallStep& step, std::span<const Datum> operands,
                            const std::vector<int>& byte_registers, std::span<const int64_t> registers,
                            const RunContext& context) {
  const prim::Graph& graph = program.graph;
  try {
    std::vector<Datum> results = step.function(operands, context);
    ensure(results.size() >= step.results.size(), "a library step gives all its results");
    for (size_t k = 0; k < step.results.size(); ++k) {
      const prim::Id id = step.results[k];
      if (id < 0 || graph[id].type.form != prim::Form::Tensor) continue;
      const auto* tensor = std::get_if<Tensor>(&results[k]);
      if (tensor == nullptr || tensor->dtype() != graph[id].type.dtype ||
          std::cmp_not_equal(tensor->byte_size(), registers[byte_registers[id]])) {
        fail(ErrorCode::InvalidGraph, "result {} does not have the type and size that the graph implies", k);
      }
    }
    return results;
  } catch (const Error& error) {
    if (graph[step.call].origin < 0) throw;
    fail(error.code(), "{}: {}", graph.origins[graph[step.call].origin].description, error.what());
  }
}

Tensor pooled_copy(const TensorView& view, const RunContext& context) {
  if (view.dtype == DType::String) return Tensor::copy_of(view);
  Tensor copy = context.allocate(view.dtype, {view.shape.begin(), view.shape.end()});
  if (copy.element_count() > 0) std::memcpy(copy.data(), view.data, copy.byte_size());
  return copy;
}

}  // namespace symfuse::runtime
