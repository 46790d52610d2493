#include "codegen/gpu/kernel_source.h"

#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "codegen/disk_cache.h"
#include "codegen/gpu/forms.h"
#include "codegen/gpu/scalars.h"
#include "loop/queries.h"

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
    // An output that starts as an input may be the very same array.
    const auto starts_as_it = [&](const loop::Node& other) { return loop::initial_of(other) == data->index; };
    const bool may_alias =
        data != nullptr ? any_of(group.hint.nodes, starts_as_it) : loop::initial_of(node).has_value();
    list[data != nullptr ? data->index : group.inputs.size() + node.as<loop::Output>()->index] =
        format("GLOBAL {}{}* {}{}", data != nullptr ? "const " : "", memory_type(node.dtype),
               may_alias ? "" : "RESTRICT ", writer.array_name(id));
  }
  list.emplace_back("GLOBAL long* fault");
  for (size_t k = 0; k < group.sizes.size(); ++k) list.push_back(format("long s{}", k));
  return join(list) + ", long team_size, long first_check";
}

/// Of a group without inner loops.
void store_in_slots(BodyWriter& writer, std::span<Scope> slots) {
  const std::vector<NodeId> stores = writer.stores_by_loop().at({});
  writer.prefetch(writer.inputs_of(stores), slots);
  for (Scope& scope : slots) {
    for (const NodeId id : stores) writer.store(id, scope);
  }
}

void write_strip(BodyWriter& writer, const Group& group, const Variant& variant) {
  writer.line("const long position = (BLOCK * {} + THREAD) * {};", kBlock, variant.width);
  writer.line("const long columns = {0}, strips = ({1} + {2} - 1) / {2};", writer.count(group.columns),
              writer.count(group.rows), variant.steps);
  writer.line("const long band = quotient(position, columns), batch = quotient(band, strips);");
  Scope scope = writer.slot(group.batch, "batch", 1, {});
  writer.line("if (!{}) return;", scope.guard);
  scope = writer.slot(group.columns, "position - band * columns", variant.width, scope);
  for (NodeId id = 0; id < group.hint.size(); ++id) {
    if (!group.hint[id].is_array() && !contains(writer.varying(id), group.rows.front())) writer.value(id, scope);
  }
  auto slots = mapped(iota_range(0, variant.steps), [&](int k) {
    return writer.slot(group.rows, format("(band - batch * strips) * {} + {}", variant.steps, k), 1, scope);
  });
  store_in_slots(writer, slots);
}

void write_lane(BodyWriter& writer, const Group& group, const Variant& variant) {
  auto slots = mapped(iota_range(0, variant.steps), [&](int k) {
    const string position = format("((BLOCK * {} + {}) * {} + THREAD) * {}", variant.steps, k, kBlock, variant.width);
    return writer.slot(group.outer, position, variant.width, {});
  });
  if (variant.steps > 1) return store_in_slots(writer, slots);
  Scope& scope = slots.front();
  writer.line("if (!{}) return;", std::exchange(scope.guard, {}));
  for (const auto& pass : group.passes) writer.finish_totals(pass, writer.reduce(pass, nullptr, scope), scope);
  writer.store_all(scope);
}

/// From the parameter list on.
string function_of(const Group& group, const Variant& variant) {
  BodyWriter writer(group);
  // All checks were made by earlier launches, so every thread sees the same. The stores are guarded one by one: after
  // an early return and a barrier, PoCL lets idle threads store too.
  if (loop::updates_an_array(group.hint)) writer.line("const int checks_passed = fault[0] == 0;");
  switch (variant.form) {
    case Form::Lane: write_lane(writer, group, variant); break;
    case Form::Strip: write_strip(writer, group, variant); break;
    case Form::Team:
    case Form::Row: write_team(writer, group, variant); break;
    case Form::Transpose: write_transpose(writer, group); break;
    case Form::Product: write_product(writer, group); break;
    case Form::Attention: write_attention(writer, group, variant); break;
    case Form::Scan: write_scan(writer, group); break;
    case Form::Select: write_selection(writer, group); break;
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
