#pragma once

#include <span>
#include <vector>

#include "runtime/program.h"
#include "symbolic/program.h"

namespace symfuse::runtime {

/// A value that leaves generated code, for a call or for the caller.
struct ExportedValue {
  prim::Id storage = 0;
  DType dtype = DType::Undefined;
  prim::Form form = prim::Form::Tensor;
  std::vector<int> shape_registers;

  ExportedValue(const prim::Graph& graph, prim::Id id, sym::Program& sizes);
  std::vector<int64_t> shape(std::span<const int64_t> registers) const;
};

/// A tensor of sizes that kernels read from memory, which is filled whenever the sizes change.
struct SizeTable {
  prim::Id value = 0;
  DType dtype = DType::Undefined;
  std::vector<int> registers;
};

/// The symbolic tensors that steps or the caller read, unless they are constants.
std::vector<SizeTable> find_size_tables(const Program& program, sym::Program& sizes);

/// Runs a library step. Its errors name its node, and a result of another size than the graph expects is refused.
std::vector<Datum> run_call(const Program& program, const CallStep& step, std::span<const Datum> operands,
                            const std::vector<int>& byte_registers, std::span<const int64_t> registers,
                            const RunContext& context);

/// A host copy in pooled memory.
Tensor pooled_copy(const TensorView& view, const RunContext& context);

}  // namespace symfuse::runtime
