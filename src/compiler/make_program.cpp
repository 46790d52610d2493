#include "compiler/make_program.h"

#include <map>
#include <memory>
#include <utility>

#include "base/algorithm.h"
#include "base/error_context.h"
#include "fusion/fusion.h"
#include "loop/python_dump.h"
#include "loop/serialize.h"

namespace symfuse::compiler {

runtime::Program make_program(prim::Graph graph, const FusionSettings& settings,
                              const runtime::NestedGraphs& nested_graphs) {
  runtime::Program program;
  const auto consumers = prim::consumers_of(graph);
  const auto names_of = [&](const std::vector<int>& origins) {
    return mapped(filtered(origins, [](int origin) { return origin >= 0; }),
                  [&](int origin) { return graph.origins[origin].name; });
  };
  std::map<std::string, int> distinct;
  std::vector<std::shared_ptr<const loop::Graph>> shared;
  for (fusion::Step& step : fusion::fuse(graph, settings)) {
    if (const auto* id = std::get_if<prim::Id>(&step)) {
      const auto& call = *graph[*id].as<prim::Call>();
      const auto describe = [&] { return graph.origins.at(graph[*id].origin).description; };
      const auto make = [&] { return runtime::make_library_step(call.name, *call.attributes, nested_graphs); };
      runtime::CallStep result{*id, with_context(describe, make), std::vector(call.result_count, -1)};
      for (const prim::Id value : consumers[*id]) result.results[graph[value].as<prim::Result>()->index] = value;
      program.steps.emplace_back(std::move(result));
      program.infos.push_back({.name = call.name, .nodes = names_of({graph[*id].origin})});
      continue;
    }
    auto& [group, sizes, constant, refusals] = std::get<fusion::FusedKernel>(step);
    const auto [entry, is_new] = distinct.try_emplace(loop::serialize(group.graph), count_of(distinct));
    const int kernel = entry->second;
    if (is_new) {
      shared.push_back(std::make_shared<const loop::Graph>(group.graph));
      program.kernels.push_back(std::move(group.graph));
    }
    runtime::KernelStep result{kernel, std::move(sizes), std::move(group.inputs), std::move(group.outputs),
                               std::move(group.check_origins)};
    if (constant) {
      program.constant_steps.push_back(std::move(result));
      continue;
    }
    program.steps.emplace_back(std::move(result));
    program.infos.push_back({.name = format("kernel_{}", kernel),
                             .nodes = names_of(group.origins),
                             .refusals = std::move(refusals),
                             .script = [hint = shared[kernel]] { return loop::to_python(*hint); }});
  }
  program.graph = std::move(graph);
  return program;
}

void dump_program(const runtime::Program& program, const Dumper& dumper, const sym::SymbolNames& names) {
  if (!dumper.enabled()) return;
  dumper.write("steps.txt", [&] {
    const auto values = [](const std::vector<prim::Id>& ids) {
      return join(ids, ", ", [](prim::Id id) { return format("%{}", id); });
    };
    const auto line = [&](const runtime::KernelStep& step) {
      return format("{} = kernel_{}{}({})\n", values(step.outputs), step.kernel, sym::to_string(step.sizes, names),
                    values(step.inputs));
    };
    std::string text =
        join(program.constant_steps, "", [&](const runtime::KernelStep& step) { return "once: " + line(step); });
    for (size_t at = 0; at < program.steps.size(); ++at) {
      const auto* kernel = std::get_if<runtime::KernelStep>(&program.steps[at]);
      const runtime::StepInfo& info = program.infos[at];
      text += kernel != nullptr
                  ? line(*kernel)
                  : format("{} = {}({})\n", values(std::get<runtime::CallStep>(program.steps[at]).results), info.name,
                           values(runtime::values_read(program, program.steps[at])));
      text += format("    nodes: {}\n", join(info.nodes));
      for (const std::string& refusal : info.refusals) text += format("    {}\n", refusal);
    }
    return text;
  });
  for (size_t k = 0; k < program.kernels.size(); ++k) {
    dumper.write(format("kernel_{}.py", k), [&] { return loop::to_python(program.kernels[k]); });
  }
}

}  // namespace symfuse::compiler
