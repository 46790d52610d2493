// Compiling and calling a hint graph.
#include "compiler/loop_kernel.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstring>

#include "arrays.h"
#include "base/algorithm.h"
#include "base/memory.h"
#include "base/options.h"
#include "loop/call_check.h"
#include "loop/verify.h"
#include "schedule/prepare.h"

namespace symfuse::python {
namespace {

using Sizes = std::vector<int64_t>;

nb::tuple array_reference(const schedule::ArrayRef& array) {
  constexpr std::array kKinds = {"data", "output", "workspace", "constant"};
  return nb::make_tuple(kKinds.at(static_cast<size_t>(array.kind)), array.index);
}

nb::tuple group_summary(const schedule::Group& group) {
  return nb::make_tuple(loop::Graph(group.hint), loop::Graph(group.impl), to_list(group.inputs, array_reference),
                        to_list(group.outputs, array_reference));
}

/// A kernel that refuses the calls that would leave their arrays.
class CheckedKernel {
 public:
  CheckedKernel(const loop::Graph& graph, const GraphSettings& settings) : kernel_(graph, settings), checker_(graph) {}

  nb::list cases() const {
    return to_list(kernel_.schedule().cases, [](const schedule::Case& each) {
      return nb::make_tuple(each.name, to_list(each.groups, group_summary));
    });
  }

  std::string code() const {
    return without_gil([&] { return kernel_.code(); });
  }

  nb::tuple plan(const Sizes& sizes, int forced_case) const {
    checker_.check_sizes(sizes);
    const runtime::cpu::Plan chosen = kernel_.plan(sizes, forced_case);
    return nb::make_tuple(chosen.case_index, kernel_.describe(chosen));
  }

  nb::list call(const nb::list& values, const Sizes& sizes, int forced_case) const {
    Lenders lenders;
    std::vector<Tensor> arrays;
    for (const nb::handle value : values) {
      // The checker refuses a surplus.
      const std::vector<loop::NodeId>& data = checker_.data_nodes();
      const loop::Node surplus;
      const loop::Node& node = arrays.size() < data.size() ? checker_.graph()[data[arrays.size()]] : surplus;
      arrays.push_back(borrow_tensor(value, node.dtype, node.name, lenders));
    }
    return to_list(without_gil([&] { return run(arrays, sizes, forced_case); }), to_array);
  }

 private:
  static constexpr size_t kMostIdleBytes = size_t{256} << 20;

  Tensor allocate(const loop::OutputPlan& plan, const std::vector<Tensor>& arrays) const {
    const size_t bytes = checked_element_count(plan.shape) * element_size(plan.dtype);
    const std::shared_ptr<void> buffer = outputs_.take(bytes);
    if (plan.initial) {
      if (bytes > 0) std::memcpy(buffer.get(), arrays[*plan.initial].data(), bytes);
    } else if (!plan.dense) {
      std::memset(buffer.get(), 0, bytes);
    }
    return {plan.dtype, plan.shape, buffer.get(), buffer};
  }

  std::vector<Tensor> run(const std::vector<Tensor>& arrays, const Sizes& sizes, int forced_case) const {
    std::vector<Tensor> outputs =
        mapped(checker_.check(arrays, sizes), [&](const auto& plan) { return allocate(plan, arrays); });
    const auto address = [](const Tensor& tensor) { return tensor.data(); };
    kernel_.run(mapped(arrays, address), mapped(outputs, address), sizes, forced_case);
    return outputs;
  }

  compiler::LoopKernel kernel_;  // first, since it verifies the graph
  loop::CallChecker checker_;
  BufferPool outputs_{kMostIdleBytes};
};

}  // namespace

void bind_loop_kernel(nb::module_& module) {
  nb::class_<CheckedKernel>(module, "LoopKernel")
      .def_static(
          "compile",
          [](loop::Graph graph, const OptionMap& options) {
            return without_gil([&] { return std::make_unique<CheckedKernel>(graph, resolve_options(options, {})); });
          })
      .def_static("optimize",
                  [](loop::Graph graph) {
                    loop::verify_nodes(graph);
                    return schedule::push_down_sched(std::move(graph));
                  })
      .def("cases", &CheckedKernel::cases)
      .def("code", &CheckedKernel::code)
      .def("plan", &CheckedKernel::plan)
      .def("call", &CheckedKernel::call);
}

}  // namespace symfuse::python
