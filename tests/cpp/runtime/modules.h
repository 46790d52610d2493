// Modules made by hand, whose kernels are plain functions over vectors of one symbolic length.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "base/algorithm.h"
#include "base/error.h"
#include "runtime/cpu/backend.h"
#include "runtime/guards.h"
#include "runtime/interpreter.h"

namespace symfuse::runtime {

using Floats = std::vector<float>;
using Data = std::vector<Datum>;
using Opcode = SizeProgram::Opcode;

inline Tensor tensor_of(const Floats& elements) {
  const std::array shape = {std::ssize(elements)};
  return Tensor::copy_of({DType::Float32, shape, elements.data()});
}

inline Floats floats_of(const Datum& datum) {
  const auto elements = std::get<Tensor>(datum).elements<float>();
  return {elements.begin(), elements.end()};
}

inline void* address_of(const Datum& datum) { return std::get<Tensor>(datum).data(); }

/// Calls `Body(arrays, length, k, fault)` for each element of its tiles.
template <auto Body>
void for_each_element(const KernelCall* call, int64_t begin, int64_t end, void* /*scratch*/) {
  const int64_t length = call->sizes[0];
  const int64_t tile = call->sizes[1];
  const auto* arrays = reinterpret_cast<float* const*>(call->arrays);
  for (int64_t k = begin * tile; k < std::min(end * tile, length); ++k) Body(arrays, length, k, *call->fault);
}

inline void add(float* const* a, int64_t /*length*/, int64_t k, IndexFault& /*fault*/) { a[2][k] = a[0][k] + a[1][k]; }

/// Goes wrong if its output is its input.
inline void reverse(float* const* a, int64_t length, int64_t k, IndexFault& /*fault*/) {
  a[1][k] = a[0][length - 1 - k];
}

inline void gather(float* const* a, int64_t length, int64_t k, IndexFault& fault) {
  const auto index = static_cast<int64_t>(a[1][k]);
  if (index >= length) fault = {0, index, length};
  a[2][k] = index < length ? a[0][index] : 0;
}

/// One tiled loop, whose length is its first size variable.
inline cpu::GroupModel loop_model(std::vector<ArrayRef> inputs, std::vector<ArrayRef> outputs) {
  return {.inputs = std::move(inputs),
          .outputs = std::move(outputs),
          .sizes = {0},
          .size_count = 2,
          .extents = {{{.opcode = Opcode::Symbol}}},
          .axes = {{.grid_position = 0}},
          .grid = {{.tile_variable = 1}},
          .stages = {{.loops = {0}, .vector_axis = 0, .cycles_per_vector = 4, .bytes_read = 4, .bytes_written = 4}},
          .scratch = {{{.opcode = Opcode::Constant}}}};
}

/// Stands for any library step, as the branch of an "if".
class Callback final : public NestedGraph {
 public:
  using Function = std::function<Data(std::span<const Datum>)>;
  explicit Callback(Function function) : function_(std::move(function)) {}
  Data run(std::span<const Datum> inputs, const RunContext& /*context*/, Destinations /*destinations*/) override {
    return function_(inputs);
  }

 private:
  Function function_;
};

class ModuleTest : public testing::Test {
 protected:
  using Source = Value::Source;

  /// The registers that every module starts with.
  static constexpr int kLength = 0;
  static constexpr int kFour = 1;
  static constexpr int kBytes = 2;

  ModuleTest() {
    module_.guards.symbols = {{SymbolSource::Kind::Dimension, 0, 0}};
    add_size({.opcode = Opcode::Symbol});
    add_size({.opcode = Opcode::Constant, .immediate = 4});
    add_size({.opcode = Opcode::Multiply, .operands = {kLength, kFour}});
  }

  int add_size(SizeProgram::Instruction instruction, int node = -1) {
    module_.sizes.code.push_back(instruction);
    module_.size_nodes.push_back(node);
    return module_.sizes.register_count() - 1;
  }

  ValueId add_value(Source source, int index, int node = -1) {
    module_.values.push_back({source, index, DatumKind::Tensor, DType::Float32, kBytes, 0, -1, node});
    return count_of(module_.values) - 1;
  }

  ValueId input() {
    module_.guards.inputs.push_back({DatumKind::Tensor, DType::Float32, 1});
    return add_value(Source::Input, count_of(module_.guards.inputs) - 1);
  }

  ValueId literal(const Tensor& tensor) {
    module_.literals.push_back(tensor);
    const ValueId id = add_value(Source::Literal, count_of(module_.literals) - 1);
    module_.values[id].dtype = tensor.dtype();
    module_.values[id].constant_bytes = tensor.byte_size();
    module_.values[id].bytes = add_size({.immediate = static_cast<int64_t>(tensor.byte_size())});
    return id;
  }

  /// Step k computes the node "node k".
  ValueId add_step(decltype(Step::work) work, std::vector<ValueId> inputs) {
    const int at = count_of(module_.steps);
    module_.nodes.push_back(format("node {}", at));
    const ValueId result = add_value(work.index() == 0 ? Source::Kernel : Source::Library, at, at);
    module_.steps.push_back({.work = std::move(work), .inputs = std::move(inputs), .outputs = {result}, .nodes = {at}});
    return result;
  }

  ValueId kernel_step(cpu::Kernel kernel, std::vector<ValueId> inputs) {
    const int at = count_of(module_.steps);
    const int index = count_of(module_.kernels);
    module_.kernels.push_back({std::make_shared<const cpu::Kernel>(std::move(kernel))});
    module_.instances.push_back({index, {kLength}, at});
    module_.checks.push_back(at);
    return add_step(KernelWork{.kernel = index, .instance = index, .first_check = index}, std::move(inputs));
  }

  template <auto Body>
  static cpu::Kernel kernel_of(int input_count) {
    const auto data = mapped(iota_range(0, input_count), [](int k) { return ArrayRef{ArrayRef::Kind::Data, k}; });
    return {.model = {.cases = {{.name = "loop", .groups = {loop_model(data, {{ArrayRef::Kind::Output, 0}})}}}},
            .code = {.cases = {{for_each_element<Body>}}}};
  }

  template <auto Body>
  ValueId apply(const std::vector<ValueId>& inputs) {
    return kernel_step(kernel_of<Body>(count_of(inputs)), inputs);
  }

  ValueId call(Callback::Function function, ValueId operand) {
    const GraphId graph{count_of(callbacks_)};
    callbacks_.push_back(std::make_shared<Callback>(std::move(function)));
    auto attributes = std::make_shared<Attributes>();
    attributes->set("then_branch", graph).set("else_branch", graph);
    const bool yes = true;
    const ValueId condition = literal(Tensor::copy_of({DType::Bool, {}, &yes}));
    return add_step(LibraryWork{"if", attributes, {{condition, {}}, {operand, {kLength}}}}, {condition, operand});
  }

  /// Every other result of a kernel gets a slot of its own. Updates in place must lead to an output.
  std::shared_ptr<Executable> link(const std::vector<ValueId>& outputs) {
    Module module = module_;
    for (const ValueId id : outputs) module.outputs.push_back({id, {kLength}});
    for (ValueId id = 0; id < count_of(module.values); ++id) {
      const auto takes_it_over = [&](const Value& value) { return value.in_place && value.initial == id; };
      if (module.values[id].source != Source::Kernel || contains(outputs, id) || any_of(module.values, takes_it_over))
        continue;
      module.values[id].slot = count_of(module.slots);
      module.slots.push_back({id});
    }
    const std::vector<StepInfo> infos(module.steps.size());
    return make_interpreter(std::move(module),
                            {backend_, constants_, [this](GraphId graph) { return callbacks_[graph.index]; }, infos});
  }

  Data run(const Executable& executable, const Data& inputs, Destinations destinations = {}) {
    SymbolValues symbols;
    ensure(accepts(executable.guards(), inputs, symbols), "the test's inputs pass the guards");
    return executable.run(inputs, symbols.values(), {threads_, buffers_, *backend_->start_run(inputs)}, destinations);
  }

  /// The code and the message of the error.
  std::string failure(const Executable& executable, const Data& inputs, Destinations destinations = {}) {
    try {
      run(executable, inputs, destinations);
    } catch (const Error& error) {
      return format("{} {}", to_string(error.code()), error.what());
    }
    return "no error";
  }

  Module module_;
  std::shared_ptr<const Backend> backend_ = cpu::make_backend();
  ThreadPool threads_{2};

 private:
  std::vector<std::shared_ptr<NestedGraph>> callbacks_;
  std::shared_ptr<ConstantStore> constants_ = std::make_shared<ConstantStore>();
  BufferPool buffers_{size_t{1} << 20};
};

}  // namespace symfuse::runtime
