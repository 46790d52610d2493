#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "runtime/library.h"

/// What library steps share. An operator has asserted the ranks, sizes and types that its step relies on; the step
/// checks whatever depends on the elements.
namespace symfuse::runtime {

using Operands = std::span<const Datum>;
using Results = std::vector<Datum>;

/// Makes a table entry of a class that is constructed from the attributes and called like a LibraryStep.
template <typename Function>
LibraryStep make_step(const Attributes& attributes, const NestedGraphs& /*nested_graphs*/) {
  return Function(attributes);
}

/// Likewise of a function, for a step without attributes.
template <Results (*Function)(Operands, const RunContext&)>
LibraryStep make_step(const Attributes& /*attributes*/, const NestedGraphs& /*nested_graphs*/) {
  return Function;
}

/// The operand, copied if its elements are not aligned.
Tensor tensor_at(Operands operands, size_t k);
/// Nothing if the operand is omitted or empty.
std::optional<Tensor> optional_tensor_at(Operands operands, size_t k);
/// The only element of an integer operand.
int64_t integer_at(Operands operands, size_t k);

/// A shape as the elements before, along and after one axis.
struct AxisSplit {
  int64_t outer = 1;
  int64_t size = 1;
  int64_t inner = 1;
};
AxisSplit split_at(const std::vector<int64_t>& shape, int64_t axis);
std::vector<int64_t> with_size(std::vector<int64_t> shape, int64_t axis, int64_t size);

/// Counts a negative index from the end, and refuses one out of range.
int64_t checked_index(int64_t index, int64_t size);

/// Between tensors of one type, which may be String.
void copy_elements(const Tensor& to, int64_t to_start, const Tensor& from, int64_t from_start, int64_t count);
/// The slices at `positions` along an axis.
Tensor take_slices(const Tensor& tensor, int64_t axis, std::span<const int64_t> positions, const RunContext& context);
Tensor vector_of(std::span<const int64_t> values, const RunContext& context);

/// How many threads are worth waking for `tasks` tasks of about `cost` simple operations each.
int threads_for(int64_t tasks, int64_t cost, const RunContext& context);

/// Calls `function(T{})` with the C++ type of float32 or float64 elements.
template <typename Function>
void visit_float(DType dtype, Function function) {
  if (dtype == DType::Float32) return function(float{});
  if (dtype == DType::Float64) return function(double{});
  fail(ErrorCode::InvalidGraph, "this operation is not defined on {} tensors", to_string(dtype));
}

/// Likewise for every compute type; bool counts as uint8.
template <typename Function>
void visit_number(DType dtype, Function function) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8: return function(uint8_t{});
    case DType::UInt16: return function(uint16_t{});
    case DType::UInt32: return function(uint32_t{});
    case DType::UInt64: return function(uint64_t{});
    case DType::Int8: return function(int8_t{});
    case DType::Int16: return function(int16_t{});
    case DType::Int32: return function(int32_t{});
    case DType::Int64: return function(int64_t{});
    default: return visit_float(dtype, function);
  }
}

}  // namespace symfuse::runtime
