#include "compiler/make_module.h"

#include <map>
#include <memory>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/memory.h"
#include "compiler/memory_plan.h"
#include "loop/nominal.h"
#include "loop/python_dump.h"
#include "loop/serialize.h"
#include "primitives/cell.h"
#include "primitives/evaluator.h"
#include "primitives/integer_products.h"
#include "runtime/errors.h"
#include "symbolic/program.h"

namespace symfuse::compiler {
namespace {

using runtime::Step;
using runtime::ValueId;
using Source = runtime::Value::Source;

class Drafter {
 public:
  Drafter(const prim::Graph& graph, const Dumper& dumper, const sym::SymbolNames& names)
      : graph_(graph),
        dumper_(dumper),
        names_(names),
        consumers_(prim::consumers_of(graph)),
        value_of_(graph.size(), runtime::kNoValue) {
    module_.nodes = mapped(graph.origins, [](const prim::Origin& origin) { return origin.description; });
  }

  Draft run(std::vector<fusion::KernelOrCall> fused) {
    for (fusion::KernelOrCall& work : fused) {
      const auto* call = std::get_if<prim::Id>(&work);
      call != nullptr ? add_library_step(*call) : add_kernel_step(std::get<fusion::FusedKernel>(std::move(work)));
    }
    module_.outputs = mapped(graph_.outputs, [&](prim::Id id) { return shaped(id); });
    module_.kernels.resize(draft_.kernels.size());
    plan_memory(module_, nominal_bytes_);
    dumper_.write("steps.txt", [&] { return constant_text_ + step_text_; });
    for (size_t k = 0; k < draft_.kernels.size(); ++k) {
      dumper_.write(format("kernel_{}.py", k), [&] { return loop::to_python(draft_.kernels[k]); });
    }
    return std::move(draft_);
  }

 private:
  /// An overflow on the way to these sizes will be blamed on the node.
  std::vector<int> add_sizes(std::span<const sym::Expr> sizes, int node) {
    std::vector<int> registers = sizes_.add(sizes);
    module_.size_nodes.resize(module_.sizes.register_count(), node);
    return registers;
  }

  ValueId add_value(prim::Id id, Source source, int index) {
    const prim::Type& type = graph_[id].type;
    runtime::Value value{source, index, type.form, type.dtype};
    value.node = graph_[id].origin;
    sym::Expr bytes = 0;
    if (type.form == prim::Form::Tensor) {
      const auto describe = [&] { return runtime::describe_node(module_, value.node); };
      runtime::blaming(describe, [&] {
        const auto element_bytes = static_cast<int64_t>(element_size(type.dtype));
        const auto shape = sym::static_shape(type.shape);
        bytes = (shape ? sym::Expr(checked_element_count(*shape)) : sym::product(type.shape)) * element_bytes;
      });
      ensure(!value.is_constant() || bytes.is_constant(), "a constant has a fixed shape");
      if (value.is_constant()) value.constant_bytes = bytes.constant_term();
      value.bytes = add_sizes({&bytes, 1}, value.node).front();
    }
    module_.values.push_back(value);
    nominal_bytes_.push_back(source == Source::Kernel ? loop::nominal_count({bytes}) : 0);
    draft_.primitives.push_back(id);
    return value_of_[id] = count_of(module_.values) - 1;
  }

  ValueId add_literal(prim::Id id, Tensor tensor) {
    module_.literals.push_back(std::move(tensor));
    return add_value(id, Source::Literal, count_of(module_.literals) - 1);
  }

  /// What no step writes becomes a value when it is first read.
  ValueId read(prim::Id id) {
    if (value_of_[id] != runtime::kNoValue) return value_of_[id];
    const prim::Node& node = graph_[id];
    if (node.type.form == prim::Form::None) return add_value(id, Source::None, 0);
    if (const auto* input = node.as<prim::Input>()) return add_value(id, Source::Input, input->index);
    if (const auto* constant = node.as<prim::Constant>()) return add_literal(id, constant->tensor);
    ensure(node.is<prim::Symbolic>(), "a value is written before it is read");
    const std::vector<sym::Expr>& elements = node.as<prim::Symbolic>()->elements;
    if (all_of(elements, [](const sym::Expr& element) { return element.is_constant(); })) {
      return add_literal(id, prim::to_tensor(node.type.dtype, {count_of(elements)}, elements));
    }
    const ValueId value = add_value(id, Source::Sizes, count_of(module_.size_tables));
    module_.size_tables.push_back({value, add_sizes(elements, node.origin)});
    return value;
  }

  runtime::ShapedValue shaped(prim::Id id) {
    return {read(fusion::storage_of(graph_, id)), add_sizes(graph_[id].shape(), graph_[id].origin)};
  }

  void add_library_step(prim::Id id) {
    const prim::Node& node = graph_[id];
    const auto& call = *node.as<prim::Call>();
    const auto operands = mapped(node.inputs, [&](prim::Id input) { return shaped(input); });
    Step step{.work = runtime::LibraryWork{call.name, call.attributes, operands},
              .inputs = mapped(operands, [](const runtime::ShapedValue& operand) { return operand.value; }),
              .outputs = std::vector(call.result_count, runtime::kNoValue),
              .nodes = known({node.origin})};
    for (const prim::Id result : consumers_[id]) {
      step.outputs[graph_[result].as<prim::Result>()->index] =
          add_value(result, Source::Library, count_of(module_.steps));
    }
    for (prim::Graph& cell : prim::cells_of(call)) draft_.cells.emplace_back(count_of(module_.steps), std::move(cell));
    add_step(std::move(step), {.name = call.name}, {});
  }

  void add_kernel_step(fusion::FusedKernel fused) {
    const fusion::LoweredRegion& region = fused.region;
    const int at = count_of(module_.steps);
    runtime::KernelWork work{.kernel = add_kernel(std::move(fused.region.graph)),
                             .first_check = count_of(module_.checks)};
    append(module_.checks, region.check_origins);
    const Source source = fused.constant ? Source::Computed : Source::Kernel;
    Step step{.inputs = mapped(region.inputs, [&](prim::Id id) { return read(id); }),
              .outputs = mapped(region.outputs, [&](prim::Id id) { return add_value(id, source, at); }),
              .nodes = known(region.origins)};
    for (const prim::Id id : region.outputs) link_update(id);
    if (!fused.constant) {
      work.instance = add_instance({work.kernel, add_sizes(fused.sizes, graph_[region.outputs.front()].origin), at});
    }
    step.work = work;
    const std::string name = format("kernel_{}", work.kernel);
    const std::string sizes = dumper_.enabled() ? sym::to_string(fused.sizes, names_) : "";
    if (fused.constant) {
      if (dumper_.enabled()) constant_text_ += "once: " + call_text(step, name + sizes);
      module_.constant_steps.push_back(std::move(step));
      return;
    }
    const auto script = [hint = shared_kernels_[work.kernel]] { return loop::to_python(*hint); };
    runtime::StepInfo info{.name = name, .refusals = std::move(fused.refusals), .script = script};
    for (const prim::Id id : fused.anchors) {
      if (!graph_[id].is<prim::Contraction>() || graph_[id].origin < 0) continue;
      info.products.push_back(format("{} {}", module_.nodes[graph_[id].origin], prim::describe_product(graph_, id)));
    }
    add_step(std::move(step), std::move(info), sizes);
  }

  /// Tells an update which value it starts as. Only a step that serves nothing else may be skipped for a stand-in.
  void link_update(prim::Id id) {
    const auto* update = graph_[id].as<prim::Update>();
    if (update == nullptr) return;
    const prim::Id start = fusion::storage_of(graph_, graph_[id].inputs[0]);
    module_.values[value_of_[id]].initial = value_of_[start];
    runtime::Value& initial = module_.values[value_of_[start]];
    if (!update->stand_in || initial.source != Source::Kernel || consumers_[start].size() > 1) return;
    const Step& skipped = module_.steps[initial.index];
    if (skipped.outputs.size() > 1) return;
    for (const ValueId input : skipped.inputs) {
      const runtime::Value& value = module_.values[input];
      if (value.source == Source::Input && value.index == update->stand_in) initial.stand_in = input;
    }
  }

  int add_kernel(loop::Graph graph) {
    const auto [entry, is_new] = kernels_.try_emplace(loop::serialize(graph), count_of(kernels_));
    if (is_new) {
      shared_kernels_.push_back(std::make_shared<const loop::Graph>(graph));
      draft_.kernels.push_back(std::move(graph));
    }
    return entry->second;
  }

  int add_instance(runtime::Instance instance) {
    const auto [entry, is_new] = instances_.try_emplace({instance.kernel, instance.sizes}, count_of(instances_));
    if (is_new) module_.instances.push_back(std::move(instance));
    return entry->second;
  }

  void add_step(Step step, runtime::StepInfo info, const std::string& sizes) {
    info.nodes = mapped(step.nodes, [&](int node) { return graph_.origins[node].name; });
    if (dumper_.enabled()) {
      step_text_ += call_text(step, info.name + sizes) + format("    nodes: {}\n", join(info.nodes));
      for (const std::string& refusal : info.refusals) step_text_ += format("    {}\n", refusal);
    }
    module_.steps.push_back(std::move(step));
    draft_.infos.push_back(std::move(info));
  }

  std::string call_text(const Step& step, const std::string& callee) const {
    return format("{} = {}({})\n", values_text(draft_, step.outputs), callee, values_text(draft_, step.inputs));
  }

  static std::vector<int> known(const std::vector<int>& origins) {
    return filtered(origins, [](int origin) { return origin >= 0; });
  }

  const prim::Graph& graph_;
  const Dumper& dumper_;
  const sym::SymbolNames& names_;
  const std::vector<std::vector<prim::Id>> consumers_;

  Draft draft_;
  runtime::Module& module_ = draft_.module;
  sym::ProgramWriter sizes_{module_.sizes};
  std::vector<ValueId> value_of_;      // by primitive
  std::vector<double> nominal_bytes_;  // by value
  std::map<std::string, int> kernels_;
  std::vector<std::shared_ptr<const loop::Graph>> shared_kernels_;
  std::map<std::pair<int, std::vector<int>>, int> instances_;
  std::string constant_text_;
  std::string step_text_;
};

}  // namespace

Draft draft_module(const prim::Graph& graph, std::vector<fusion::KernelOrCall> fused, const Dumper& dumper,
                   const sym::SymbolNames& names) {
  return Drafter(graph, dumper, names).run(std::move(fused));
}

std::string values_text(const Draft& draft, const std::vector<runtime::ValueId>& values) {
  return join(values, ", ",
              [&](ValueId id) { return id == runtime::kNoValue ? "_" : format("%{}", draft.primitives[id]); });
}

}  // namespace symfuse::compiler
