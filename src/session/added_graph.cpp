#include "session/added_graph.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/algorithm.h"
#include "base/error_stage.h"
#include "base/float_mode.h"
#include "base/log.h"
#include "jit/feeds.h"
#include "jit/report.h"
#include "session/run_checkpoint.h"

namespace symfuse {
namespace {

constexpr size_t kMostIdleBytes = size_t{512} << 20;

/// Compiling from hints failed, perhaps only because some of them were made up.
class DefaultHintsError : public Error {
 public:
  using Error::Error;
};

const char* mode_name(RunGraphMode mode) {
  constexpr std::array kNames = {"UNSET", "SYNC", "ASYNC", "STREAM"};
  return kNames.at(static_cast<size_t>(mode));
}

void check_buffer(std::span<std::byte> buffer, size_t needed, std::string_view what) {
  if (buffer.size() < needed) {
    fail(ErrorCode::InvalidArgument, "the {} needs {} bytes, but the buffer has {}", what, needed, buffer.size());
  }
  if (reinterpret_cast<uintptr_t>(buffer.data()) % kBufferAlignment != 0) {
    fail(ErrorCode::InvalidArgument, "the buffer for the {} must be aligned to {} bytes", what, kBufferAlignment);
  }
}

/// Inside a run, sequences share their tensors with each other and with inputs and constants. The caller's must not.
void unshare(Datum& output) {
  auto* sequence = std::get_if<Sequence>(&output);
  if (sequence == nullptr) return;
  for (Tensor& tensor : *sequence) {
    if (tensor.owner().use_count() != 1) tensor = Tensor::copy_of(tensor.view());
  }
}

StepProfile public_form(const runtime::Profile::Event& event) {
  const runtime::StepInfo& step = event.step;
  return {step.name, step.nodes,  step.refusals, event.schedule, event.begin,
          event.end, step.script, step.code,     step.products};
}

}  // namespace

AddedGraph::AddedGraph(jit::Engine::Setup setup, std::shared_ptr<ThreadPool> threads)
    : threads_(std::move(threads)), buffers_(kMostIdleBytes), engine_(std::move(setup)) {}

void AddedGraph::compile_first_point(std::span<const Datum> given) {
  jit::ExecutionPoint& point = engine_.main();
  const auto examples = jit::make_examples(engine_.model(), point.part(), point.needs(), engine_.settings(), given);
  std::vector<Error> errors;
  for (const auto& candidate : examples.candidates) {
    try {
      jit::SymbolValues symbols;
      point.variant_for(candidate, symbols);
      return;
    } catch (const Error& error) {
      if (examples.defaulted.empty() || error.code() == ErrorCode::Internal) throw;
      errors.push_back(error);
    }
  }
  throw DefaultHintsError(
      errors.front().code(),
      format("cannot compile with default hints for '{}'; set {} and {}, or compile from real inputs: {}",
             join(examples.defaulted, "', '"), kHintShapeOption, kHintValueOption, errors.front().what()));
}

void AddedGraph::compile(std::span<const Datum> inputs) {
  const auto lacks_data = [](const Datum& input) {
    const auto* sequence = std::get_if<Sequence>(&input);
    return sequence != nullptr ? any_of(*sequence, jit::lacks_data) : jit::lacks_data(input);
  };
  const bool is_partial = any_of(inputs, lacks_data);
  jit::check_feeds(engine_.model(), engine_.main().part(), inputs, false, is_partial ? nullptr : &engine_.backend());
  if (is_partial) return compile_first_point(inputs);
  const std::shared_lock lock(memory_mutex_);
  const auto run = engine_.backend().start_run(inputs);
  const FloatModeScope float_mode(FloatMode::of_this_thread(engine_.settings().denormals_as_zero));
  RunCheckpoint checkpoint(nullptr, true);
  runtime::RunContext compiling = context(*run);
  compiling.checkpoint = &checkpoint;
  engine_.main().compile_all(inputs, compiling);
  run->wait();
}

void AddedGraph::load() {
  try {
    if (!engine_.main().last_compiled()) compile_first_point({});
  } catch (const DefaultHintsError& error) {
    log_info("graph {} will be loaded by its first run: {}", engine_.setup().graph_id, error.what());
  }
  const std::shared_lock lock(memory_mutex_);
  for (const auto& used : jit::variants_last_used(engine_)) used.variant->executable().load(*threads_);
}

Outputs AddedGraph::run(std::span<const Datum> inputs, const RunOptions& options) {
  jit::check_feeds(engine_.model(), engine_.main().part(), inputs, true, &engine_.backend());
  const BoundOutputs bound = bind(inputs, options);
  std::shared_lock lock(memory_mutex_, std::defer_lock);
  if (!engine_.settings().autofuse) lock.lock();
  runtime::Profile profile;
  const auto run = engine_.backend().start_run(inputs);
  RunCheckpoint checkpoint(options.terminate.get(),
                           lock.owns_lock() || engine_.backend().placement() != Placement::Host);
  runtime::RunContext running = context(*run, options.profile != nullptr ? &profile : nullptr);
  running.checkpoint = &checkpoint;
  Outputs outputs = at_stage(ErrorStage::Running, [&] {
    if (options.terminate) checkpoint.pass();
    Outputs fetched = fetch(inputs, options, bound.destinations(), running);
    finish(fetched, bound, running);
    return fetched;
  });
  if (options.profile != nullptr) *options.profile = mapped(profile.events, public_form);
  return outputs;
}

std::function<Outputs()> AddedGraph::start(std::span<const Datum> inputs) {
  jit::check_feeds(engine_.model(), engine_.main().part(), inputs, true, &engine_.backend());
  auto run = engine_.backend().start_run(inputs);
  Outputs outputs = fetch(inputs, {}, {}, context(*run));
  run->flush();
  return [this, run = std::move(run), outputs = std::move(outputs)]() mutable {
    finish(outputs, {}, context(*run));
    return std::move(outputs);
  };
}

BoundOutputs AddedGraph::bind(std::span<const Datum> inputs, const RunOptions& options) const {
  if (options.output_buffers.empty()) return {};
  std::vector<std::string_view> names(options.outputs.begin(), options.outputs.end());
  if (names.empty()) {
    for (const graph::ValueId id : engine_.main().part().outputs) names.emplace_back(engine_.model().values[id].name);
  }
  return {options.output_buffers, names, inputs, engine_.backend()};
}

void AddedGraph::finish(Outputs& outputs, const BoundOutputs& bound, const runtime::RunContext& context) {
  context.run.wait();
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (bound.takes(k, outputs[k])) continue;
    context.run.deliver(outputs[k], bound.location(k), context);
    unshare(outputs[k]);
  }
  // Last, since a buffer may be the memory of an input that a sequence shared until now.
  output_copy_bytes_.store(bound.fill(outputs, context.run), std::memory_order_relaxed);
  const runtime::Run::Traffic traffic = context.run.traffic();
  host_to_device_bytes_.store(traffic.feed_bytes, std::memory_order_relaxed);
  host_step_bytes_.store(traffic.host_step_bytes, std::memory_order_relaxed);
}

Summary AddedGraph::summary() const {
  Summary result = jit::summarize(engine_);
  result.host_to_device_bytes = host_to_device_bytes_;
  result.host_step_bytes = host_step_bytes_;
  result.output_copy_bytes = output_copy_bytes_;
  return result;
}

Outputs AddedGraph::fetch(std::span<const Datum> inputs, const RunOptions& options, runtime::Destinations destinations,
                          const runtime::RunContext& context) {
  std::optional<FloatModeScope> float_mode;
  if (engine_.settings().denormals_as_zero) float_mode.emplace(FloatMode::of_this_thread(true));
  jit::ExecutionPoint& main = engine_.main();
  const std::vector<graph::ValueId>& declared = main.part().outputs;
  const std::vector<std::string>& names = options.outputs;
  const auto name_of = [&](graph::ValueId id) -> const std::string& { return engine_.model().values[id].name; };
  if (names.empty() || std::ranges::equal(names, declared, {}, {}, name_of)) {
    return main.run(inputs, context, destinations);
  }

  const auto values = mapped(names, [&](const std::string& name) { return value_named(name); });
  const auto run_alone = [&] { return engine_.fetching(values)->run(inputs, context, destinations); };
  if (options.only_named_outputs) return run_alone();
  std::vector<int> positions;
  for (const graph::ValueId value : values) {
    const int position = index_of(declared, value);
    if (position < 0 || contains(positions, position)) return run_alone();
    positions.push_back(position);
  }
  std::vector<runtime::Destination> by_position(destinations.empty() ? 0 : declared.size());
  for (size_t k = 0; k < destinations.size(); ++k) by_position[positions[k]] = destinations[k];
  Outputs all = main.run(inputs, context, by_position);
  return mapped(positions, [&](int position) { return std::move(all[position]); });
}

graph::ValueId AddedGraph::value_named(const std::string& name) {
  const graph::Model& model = engine_.model();
  std::call_once(names_indexed_, [&] {
    // Of two values with one name, an output wins.
    const auto add = [&](const std::vector<graph::ValueId>& values) {
      for (const graph::ValueId id : values) {
        if (id != graph::kNoValue) values_by_name_.emplace(model.values[id].name, id);
      }
    };
    add(model.main_graph().outputs);
    add(model.main_graph().inputs);
    for (const graph::NodeId id : model.main_graph().nodes) add(model.nodes[id].outputs);
    for (const graph::NodeId id : model.main_graph().nodes) add(model.nodes[id].inputs);
  });
  if (const auto found = values_by_name_.find(name); found != values_by_name_.end()) return found->second;
  fail(ErrorCode::InvalidArgument, "the model has no value named '{}'; its outputs are '{}'", name,
       join(model.main_graph().outputs, "', '", [&](graph::ValueId id) { return model.values[id].name; }));
}

Outputs AddedGraph::run_reference(std::span<const Datum> inputs) {
  jit::check_feeds(engine_.model(), engine_.main().part(), inputs);
  jit::Engine::Setup setup = engine_.setup();
  setup.reference = true;
  const jit::Engine reference(std::move(setup));
  return reference.main().run(inputs, context(*reference.backend().start_run(inputs)), {});
}

void AddedGraph::claim_mode(RunGraphMode mode) {
  RunGraphMode fixed = mode_;
  if (fixed == RunGraphMode::Unset && mode_.compare_exchange_strong(fixed, mode)) return;
  if (fixed == mode) return;
  fail(ErrorCode::Unsupported, "the run mode of graph {} is {}, so it cannot run in the mode {}",
       engine_.setup().graph_id, mode_name(fixed), mode_name(mode));
}

std::shared_ptr<const jit::Variant> AddedGraph::static_variant(std::string_view action) {
  if (engine_.settings().autofuse) {
    fail(ErrorCode::Unsupported, "cannot {}: the JIT executor manages memory itself unless enable_autofuse is false",
         action);
  }
  if (!engine_.main().last_compiled()) compile_first_point({});
  auto variant = engine_.main().last_used();
  if (variant->has_symbols() || variant->next() || !variant->nested().empty()) {
    fail(ErrorCode::Unsupported, "cannot {}: the graph is not static, so its sizes may change between runs", action);
  }
  return variant;
}

void AddedGraph::use_const_memory(std::span<std::byte> buffer) {
  const auto variant = static_variant("set the constant memory");
  check_buffer(buffer, variant->executable().const_memory_bytes(), "constant memory");
  const std::unique_lock lock(memory_mutex_);
  variant->executable().use_const_memory(buffer, *threads_);
}

void AddedGraph::use_feature_memory(std::span<std::byte> buffer) {
  const auto variant = static_variant("update the feature memory");
  check_buffer(buffer, variant->executable().feature_memory_bytes({}, threads_->thread_count()), "feature memory");
  const std::unique_lock lock(memory_mutex_);
  variant->executable().use_feature_memory(buffer);
}

}  // namespace symfuse
