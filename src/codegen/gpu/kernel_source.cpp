#include "codegen/gpu/kernel_source.h"

#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "codegen/disk_cache.h"
#include "codegen/gpu/forms.h"
#include "codegen/gpu/scalars.h"

namespace symfuse::codegen::gpu {
namespace {

using namespace schedule::gpu;
using std::string;

string parameters(const BodyWriter& writer, const Group& group) {
  std::vector<string> list(group.inputs.size() + group.outputs.size());
  for (size_t k = 0; k < list.size(); ++k) list[k] = format("GLOBAL const uchar* unused{}", k);
  for (NodeId id = 0; id < group.hint.size(); ++id) {
    const loop::Node& node = group.hint[id];
    if (!node.is_array()) continue;
    const auto* data = node.as<loop::Data>();
    list[data != nullptr ? data->index : group.inputs.size() + node.as<loop::Output>()->index] = format(
        "GLOBAL {}{}* RESTRICT {}", data != nullptr ? "const " : "", memory_type(node.dtype), writer.array_name(id));
  }
  list.emplace_back("GLOBAL long* fault");
  for (size_t k = 0; k < group.sizes.size(); ++k) list.push_back(format("long s{}", k));
  return join(list) + ", long team_size, long first_check";
}

void write_lane(BodyWriter& writer, const Group& group, const Variant& variant) {
  auto slots = mapped(iota_range(0, variant.steps), [&](int k) {
    const string position = format("((BLOCK * {} + {}) * {} + THREAD) * {}", variant.steps, k, kBlock, variant.width);
    return writer.slot(group.outer, position, variant.width, {});
  });
  if (variant.steps > 1) {
    const std::vector<NodeId> stores = writer.stores_by_loop().at({});
    writer.prefetch(writer.inputs_of(stores), slots);
    for (Scope& scope : slots) {
      for (const NodeId id : stores) writer.store(id, scope);
    }
    return;
  }
  Scope& scope = slots.front();
  writer.line("if (!{}) return;", std::exchange(scope.guard, {}));
  for (const auto& pass : group.passes) writer.finish_totals(pass, writer.reduce(pass, nullptr, scope), scope);
  writer.store_all(scope);
}

/// From the parameter list on.
string function_of(const Group& group, const Variant& variant) {
  BodyWriter writer(group);
  switch (variant.form) {
    case Form::Lane: write_lane(writer, group, variant); break;
    case Form::Team:
    case Form::Row: write_team(writer, group, variant); break;
    case Form::Transpose: write_transpose(writer, group); break;
    case Form::Product: write_product(writer, group); break;
    case Form::Library: fail(ErrorCode::Internal, "a call of the library has no source");
  }
  return format("({}) {{\n{}}}\n", parameters(writer, group), writer.text());
}

}  // namespace

std::vector<KernelSource> sources_of(const Schedule& schedule) {
  std::vector<KernelSource> sources;
  for (size_t index = 0; index < schedule.cases.size(); ++index) {
    const std::vector<Group>& groups = schedule.cases[index].groups;
    for (size_t group = 0; group < groups.size(); ++group) {
      for (size_t k = 0; k < groups[group].variants.size(); ++k) {
        const Variant& variant = groups[group].variants[k];
        if (variant.form == Form::Library) continue;
        const string function = function_of(groups[group], variant);
        const string name = format("{}_{}", name_of(variant), content_hash(function));
        sources.push_back({index, group, k, name, format("KERNEL({}) {}{}\n", kBlock, name, function)});
      }
    }
  }
  return sources;
}

}  // namespace symfuse::codegen::gpu
