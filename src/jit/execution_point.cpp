#include "jit/execution_point.h"

#include <algorithm>
#include <utility>

#include "base/algorithm.h"
#include "base/float_mode.h"
#include "jit/engine.h"
#include "runtime/backend.h"

namespace symfuse::jit {
namespace {

/// So many variants are specialized to their inputs. Later ones take a general form wherever a guard has failed.
constexpr int kSpecializedVariants = 4;
/// That many compilations of one point are more than general forms can mend.
constexpr int kStormCompilations = 12;

std::string part_text(const graph::Model& model, const ops::Part& part) {
  const auto names = [&](const std::vector<graph::ValueId>& values) {
    return join(values, ", ", [&](graph::ValueId id) { return id == graph::kNoValue ? "" : model.values[id].name; });
  };
  std::string text = format("inputs: {}\n", names(mapped(part.inputs, [](const auto& input) { return input.value; })));
  for (const ops::PartNode& item : part.nodes) {
    text += format("{} = {} of {}\n", names(ops::values_written(model, item)), describe(model.nodes[item.node]),
                   names(ops::values_read(model, item)));
  }
  return text + format("outputs: {}\n", names(part.outputs));
}

/// Those of the outputs that a variant finishes, but for the buffers of inputs that the points after it still read.
std::vector<runtime::Destination> destinations_before_cut(const ops::Lowered& plan, std::span<const Datum> inputs,
                                                          const std::vector<int>& unfinished,
                                                          runtime::Destinations destinations) {
  std::vector<runtime::Destination> usable;
  for (size_t k = 0; k < unfinished.size() && !destinations.empty(); ++k) {
    if (!plan.outputs[k]) continue;
    const runtime::Destination& destination = destinations[unfinished[k]];
    const auto is_read_later = [&](const ops::Handover& source) {
      return !source.from_result && runtime::overlaps(*destination.tensor, input_at(inputs, source.index));
    };
    const bool is_usable = destination.tensor != nullptr && !any_of(plan.handovers, is_read_later);
    usable.push_back(is_usable ? destination : runtime::Destination());
  }
  return usable;
}

}  // namespace

ExecutionPoint::ExecutionPoint(Engine& engine, ops::Part part, Kind kind)
    : engine_(engine), part_(std::move(part)), kind_(kind) {
  if (kind == Kind::First) find_needs({});
}

void ExecutionPoint::find_needs(std::span<const Datum> examples) {
  std::call_once(has_needs_, [&] { needs_ = ops::find_needs(engine_.model(), part_, examples); });
}

std::span<const Datum> ExecutionPoint::placed(std::span<const Datum> inputs, std::vector<Datum>& storage,
                                              const runtime::RunContext& context) {
  for (size_t k = 0; k < inputs.size(); ++k) {
    const auto* tensor = std::get_if<Tensor>(&inputs[k]);
    if (tensor == nullptr || tensor->placement() == Placement::Host) continue;
    find_needs(inputs);
    if (needs_[k] == ops::Need::Nothing) continue;
    if (inputs.data() != storage.data()) inputs = storage = {inputs.begin(), inputs.end()};
    context.run.move_to_host(storage[k], context);
  }
  return inputs;
}

std::vector<Datum> ExecutionPoint::run(std::span<const Datum> inputs, const runtime::RunContext& context,
                                       runtime::Destinations destinations) {
  std::vector<Datum> outputs = follow(inputs, context, destinations, false);
  if (kind_ == Kind::Nested) {
    for (Datum& output : outputs) context.run.move_to_host(output, context);
  }
  return outputs;
}

void ExecutionPoint::compile_all(std::span<const Datum> inputs, const runtime::RunContext& context) {
  follow(inputs, context, {}, true);
}

std::vector<Datum> ExecutionPoint::follow(std::span<const Datum> inputs, const runtime::RunContext& context,
                                          runtime::Destinations destinations, bool compile_only) {
  std::vector<Datum> handed_over;
  inputs = placed(inputs, handed_over, context);
  SymbolValues symbols;
  std::shared_ptr<const Variant> variant = variant_for(inputs, symbols);
  if (!variant->next() && !compile_only)
    return variant->executable().run(inputs, symbols.values(), context, destinations);

  std::vector<Datum> outputs(part_.outputs.size());
  std::vector<int> unfinished = iota_range(0, count_of(outputs));
  while (!compile_only || variant->next() || !variant->nested().empty()) {
    const ops::Lowered& plan = variant->lowered();
    std::vector<Datum> results = variant->executable().run(
        inputs, symbols.values(), context, destinations_before_cut(plan, inputs, unfinished, destinations));
    handed_over = mapped(plan.handovers, [&](const ops::Handover& source) {
      return source.from_result ? results[source.index] : input_at(inputs, source.index);
    });
    inputs = handed_over;
    size_t finished = 0;
    for (size_t k = 0; k < unfinished.size(); ++k) {
      if (plan.outputs[k]) {
        outputs[unfinished[k]] = std::move(results[finished++]);
      } else {
        unfinished[k - finished] = unfinished[k];
      }
    }
    unfinished.resize(unfinished.size() - finished);
    if (!variant->next()) break;
    inputs = variant->next()->placed(inputs, handed_over, context);
    variant = variant->next()->variant_for(inputs, symbols);
  }
  return outputs;
}

std::shared_ptr<const ExecutionPoint::Variants> ExecutionPoint::variants() const {
  const std::lock_guard lock(variants_mutex_);
  return variants_;
}

std::shared_ptr<const Variant> ExecutionPoint::find(std::span<const Datum> inputs, SymbolValues& symbols) {
  const auto cached = variants();
  // The oldest are the most specialized.
  for (auto entry = cached->rbegin(); entry != cached->rend(); ++entry) {
    const auto& variant = *entry;
    if (!variant->accepts(inputs, symbols)) continue;
    variant->touch(clock_, symbols.values());
    return variant;
  }
  return nullptr;
}

std::shared_ptr<const Variant> ExecutionPoint::variant_for(std::span<const Datum> inputs, SymbolValues& symbols) {
  if (auto variant = find(inputs, symbols)) return variant;
  const std::lock_guard lock(compiling_);
  if (auto variant = find(inputs, symbols)) return variant;
  auto variant = compile(inputs);
  ensure(variant->accepts(inputs, symbols), "a variant serves the inputs that it was compiled for");
  variant->touch(clock_, symbols.values());
  // A reference variant holds its inputs as constants, and so serves one run only.
  if (!engine_.lowering_options().reference) publish(variant);
  return variant;
}

std::shared_ptr<const Variant> ExecutionPoint::compile(std::span<const Datum> inputs) {
  const FloatModeScope standard{FloatMode()};  // What is compiled also serves callers in other modes.
  const graph::Model& model = engine_.model();
  find_needs(inputs);
  const auto earlier = variants();
  for (const auto& variant : *earlier) variant->note_failures(inputs, failures_);
  sym::ShapeEnv env;
  if (compilations_ >= kSpecializedVariants) env.set_failures(failures_);
  ops::Lowered lowered = ops::lower(model, part_, needs_, inputs, env, engine_.lowering_options());

  if (!number_) number_ = engine_.count_point(kind_);
  const Dumper dumper = engine_.next_dumper(*number_);
  dumper.write("onnx.txt", [&] { return part_text(model, part_); });
  std::map<int, std::shared_ptr<ExecutionPoint>> nested;
  for (auto& [graph, part] : lowered.nested) nested[graph] = engine_.point_for(std::move(part), Kind::Nested);
  auto executable = engine_.build(
      std::move(lowered.graph), compiler::make_guards(std::move(lowered.signature), env), env,
      [nested](GraphId graph) { return nested.at(graph.index); }, dumper);
  std::shared_ptr<ExecutionPoint> next;
  if (lowered.remainder) {
    next = engine_.point_for(std::move(*lowered.remainder), kind_ == Kind::Nested ? Kind::Nested : Kind::Remainder);
  }
  auto variant = std::make_shared<Variant>(std::move(lowered), env, std::move(executable), std::move(next),
                                           mapped(nested, [](const auto& entry) { return entry.second; }));
  dumper.write("guards.txt", [&] { return join(variant->describe_guards(model, part_), "\n") + "\n"; });

  const auto previous = last_used();
  std::string reason = previous ? previous->refusal(inputs, model, part_) : "";
  if (++compilations_ == kStormCompilations && previous) engine_.warn_of_storm(compilations_, reason);
  engine_.count_compilation(std::move(reason));
  return variant;
}

void ExecutionPoint::publish(std::shared_ptr<const Variant> variant) {
  // The old list, and with it an evicted variant, is freed outside the lock.
  const auto before = variants();
  Variants updated = *before;
  if (count_of(updated) >= engine_.settings().most_variants) {
    updated.erase(std::ranges::min_element(updated, {}, &Variant::last_use));
  }
  updated.insert(updated.begin(), std::move(variant));
  auto list = std::make_shared<const Variants>(std::move(updated));
  const std::lock_guard lock(variants_mutex_);
  variants_ = std::move(list);
}

std::shared_ptr<const Variant> ExecutionPoint::last_compiled() const {
  const auto cached = variants();
  return cached->empty() ? nullptr : cached->front();
}

std::shared_ptr<const Variant> ExecutionPoint::last_used() const {
  const auto cached = variants();
  return cached->empty() ? nullptr : *std::ranges::max_element(*cached, {}, &Variant::last_use);
}

}  // namespace symfuse::jit
