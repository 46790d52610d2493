#include "runtime/activation.h"

#include <algorithm>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/scalar.h"
#include "runtime/errors.h"

namespace symfuse::runtime {
namespace {

using Source = Value::Source;

}  // namespace

LinkedModule::LinkedModule(const Module& module, const std::function<LibraryStep(const LibraryWork&)>& link,
                           std::vector<StepInfo> infos)
    : module(module), infos(std::move(infos)), functions(module.steps.size()), last_read(module.values.size(), -1) {
  for (int at = 0; at < count_of(module.steps); ++at) {
    const Step& step = module.steps[at];
    for (const ValueId value : step.inputs) last_read[value] = at;
    if (const LibraryWork* work = step.library()) {
      functions[at] = blaming([&] { return describe_step(module, step); }, [&] { return link(*work); });
    }
  }
  for (const ShapedValue& output : module.outputs) {
    const bool is_first = std::exchange(last_read[output.value], count_of(module.steps)) < count_of(module.steps);
    written_by_kernel.push_back(is_first && module.values[output.value].source == Source::Kernel);
  }
  for (ValueId id = 0; id < count_of(module.values); ++id) {
    if (module.values[id].source == Source::Input) inputs.push_back(id);
    if (module.values[id].source == Source::Library) library_results.push_back(id);
  }
}

Activation::Activation(const LinkedModule& linked, std::unique_ptr<Frame> frame)
    : linked_(linked),
      module_(linked.module),
      sizes_(module_),
      frame_(std::move(frame)),
      results_(linked.library_results.empty() ? 0 : module_.values.size()) {
  for (const SizeTable& table : module_.size_tables) {
    size_tables_.emplace_back(module_.values[table.value].dtype, std::vector<int64_t>{count_of(table.elements)});
  }
}

void Activation::Ending::operator()(Activation* activation) const {
  activation->frame_->end();
  for (const ValueId value : activation->linked_.library_results) activation->results_[value] = {};
}

std::vector<Datum> Activation::run(std::span<const Datum> inputs, std::span<const int64_t> symbols,
                                   const RunContext& context, Destinations destinations) {
  resize(symbols, context.threads.thread_count());
  for (size_t k = 0; k < destinations.size(); ++k) check(module_.outputs[k], destinations[k]);
  const auto destination_of = [&](size_t k) {
    return k < destinations.size() && fits(module_.outputs[k], destinations[k].tensor) ? destinations[k].tensor
                                                                                       : nullptr;
  };

  frame_->begin(context);
  const std::unique_ptr<Activation, Ending> ending(this);
  inputs_ = inputs;
  if (!destinations.empty()) is_skipped_.assign(module_.steps.size(), 0);
  for (const ValueId value : linked_.inputs) {
    if (const auto* tensor = std::get_if<Tensor>(&inputs[module_.values[value].index])) frame_->bind(value, *tensor);
  }
  for (size_t k = 0; k < size_tables_.size(); ++k) frame_->bind(module_.size_tables[k].value, size_tables_[k]);

  std::vector<Datum> outputs;
  outputs.reserve(module_.outputs.size());
  for (size_t k = 0; k < module_.outputs.size(); ++k) {
    if (linked_.written_by_kernel[k]) {
      outputs.emplace_back(place(module_.outputs[k], destination_of(k)));
    } else {
      outputs.emplace_back();
    }
  }
  for (int at = 0; at < count_of(module_.steps); ++at) {
    if (!destinations.empty() && is_skipped_[at] != 0) continue;
    context.pass_checkpoint();
    context.profile == nullptr ? run_step(at, context) : profile_step(at, context);
  }
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!linked_.written_by_kernel[k]) outputs[k] = hand_over(module_.outputs[k], destination_of(k));
  }
  return outputs;
}

void Activation::repeat(std::span<const int64_t> symbols, const RunContext& context,
                        const std::function<void(const Iteration&)>& loop) {
  resize(symbols, context.threads.thread_count());
  frame_->begin(context);
  const std::unique_ptr<Activation, Ending> ending(this);
  for (size_t k = 0; k < size_tables_.size(); ++k) frame_->bind(module_.size_tables[k].value, size_tables_[k]);
  // A frame on the host takes only the address, and a tensor with no shape needs no memory.
  const auto at = [](void* data) { return Tensor(DType::UInt8, {}, data, nullptr); };
  loop([&](std::span<void* const> inputs, std::span<void* const> outputs) {
    for (const ValueId value : linked_.inputs) frame_->bind(value, at(inputs[module_.values[value].index]));
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (linked_.written_by_kernel[k]) frame_->bind(module_.outputs[k].value, at(outputs[k]));
    }
    for (int step = 0; step < count_of(module_.steps); ++step) frame_->run_kernel(step);
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (linked_.written_by_kernel[k]) continue;
      const ValueId value = module_.outputs[k].value;
      std::copy_n(static_cast<char*>(frame_->on_host(value)), sizes_.bytes_of(value), static_cast<char*>(outputs[k]));
    }
  });
}

void Activation::resize(std::span<const int64_t> symbols, int thread_count) {
  if (thread_count == thread_count_ && std::ranges::equal(symbols, symbols_)) return;
  thread_count_ = 0;
  symbols_.assign(symbols.begin(), symbols.end());
  sizes_.evaluate(symbols);
  for (size_t k = 0; k < size_tables_.size(); ++k) {
    const std::vector<int>& elements = module_.size_tables[k].elements;
    for (int at = 0; at < count_of(elements); ++at) {
      store_scalar(size_tables_[k].data(), at, size_tables_[k].dtype(), sizes_[elements[at]]);
    }
  }
  frame_->resize(sizes_, thread_count);
  thread_count_ = thread_count;
}

bool Activation::fits(const ShapedValue& output, const Tensor* destination) const {
  const Value& value = module_.values[output.value];
  return destination != nullptr && value.kind == DatumKind::Tensor && destination->dtype() == value.dtype &&
         std::ranges::equal(destination->shape(), output.shape, {}, {}, [&](int at) { return sizes_[at]; });
}

/// Before any step, so that a wrong destination leaves all others as they were.
void Activation::check(const ShapedValue& output, const Destination& destination) const {
  const Value& value = module_.values[output.value];
  if (destination.is_entangled && value.initial != kNoValue) {
    const Value& initial = module_.values[value.initial];
    if (initial.source == Source::Input || initial.stand_in != kNoValue) {
      fail(ErrorCode::InvalidArgument,
           "{}: the buffer of output '{}' overlaps an input in part; it must be the one that it updates, or lie apart",
           describe_node(module_, value.node), destination.name);
    }
  }
  if (destination.tensor == nullptr || destination.is_optional || value.kind != DatumKind::Tensor) return;
  if (fits(output, destination.tensor)) return;
  blaming([&] { return describe_node(module_, value.node); },
          [&] { check_fit(destination, value.dtype, sizes_[output.shape]); });
}

/// Whether the destination can be written from this step on. It may be the buffer of an input that is dead by then, or
/// of the one that the step updates, if no later step reads that.
bool Activation::can_write(ValueId value, const Tensor* destination, int step, ValueId updated) const {
  if (destination == nullptr || !frame_->can_write(value, *destination)) return false;
  return all_of(linked_.inputs, [&](ValueId input) {
    const Value& about = module_.values[input];
    const Datum& given = inputs_[about.index];
    // The tensors of a sequence live on in the results of the steps that read it.
    if (about.kind == DatumKind::Tensor && linked_.last_read[input] < step) return true;
    if (input == updated && linked_.last_read[input] == step && is_same_buffer(*destination, std::get<Tensor>(given)))
      return true;
    return !overlaps(*destination, given);
  });
}

/// Gives memory to an output that a kernel writes, and to the values that updates turn into it in place.
Tensor Activation::place(const ShapedValue& output, const Tensor* destination) {
  ValueId first = output.value;
  while (module_.values[first].in_place) first = module_.values[first].initial;
  const Value& start = module_.values[first];
  const bool has_stand_in =
      start.stand_in != kNoValue && destination != nullptr && frame_->can_write(first, *destination) &&
      is_same_buffer(*destination, std::get<Tensor>(inputs_[module_.values[start.stand_in].index]));
  const bool is_direct =
      can_write(output.value, destination, start.index, has_stand_in ? start.stand_in : start.initial);
  if (is_direct && has_stand_in) is_skipped_[start.index] = 1;
  Tensor tensor = is_direct ? *destination : allocate(output);
  for (ValueId value = output.value;; value = module_.values[value].initial) {
    frame_->bind(value, tensor);
    if (!module_.values[value].in_place) return tensor;
  }
}

Tensor Activation::allocate(const ShapedValue& output) {
  return blaming([&] { return describe_node(module_, module_.values[output.value].node); },
                 [&] { return frame_->allocate(output.value, sizes_[output.shape]); });
}

void Activation::run_step(int at, const RunContext& context) {
  const Step& step = module_.steps[at];
  const LibraryWork* library = step.library();
  std::vector<Datum> operands;
  try {
    if (library == nullptr) {
      frame_->run_kernel(at);
    } else {
      operands = mapped(library->operands, [&](const ShapedValue& operand) { return borrow(operand); });
    }
  } catch (const Error& error) {
    // A failed check names its own node, which on a device may belong to an earlier step.
    if (error.code() == ErrorCode::InvalidArgument) throw;
    rethrow_about(describe_step(module_, step));
  } catch (const std::exception&) {
    rethrow_about(describe_step(module_, step));
  }
  if (library != nullptr) {
    blaming([&] { return describe_step(module_, step); }, [&] { call_library(at, operands, context); });
  }
  if (step.released.empty()) return;
  frame_->release(step.released);
  if (results_.empty()) return;
  for (const ValueId value : step.released) results_[value] = {};
}

void Activation::profile_step(int at, const RunContext& context) {
  const auto begin = Profile::Clock::now();
  const int64_t before = context.run.traffic().host_step_bytes;
  run_step(at, context);
  context.run.wait();
  const auto end = Profile::Clock::now();
  const int64_t copied = context.run.traffic().host_step_bytes - before;
  const std::string schedule = frame_->describe(at) + (copied > 0 ? format(", after copying {} bytes", copied) : "");
  context.profile->events.push_back({linked_.infos[at], schedule, begin, end});
}

void Activation::call_library(int at, const std::vector<Datum>& operands, const RunContext& context) {
  const std::vector<ValueId>& outputs = module_.steps[at].outputs;
  std::vector<Datum> results = linked_.functions[at](operands, context);
  ensure(results.size() >= outputs.size(), "a library step gives all its results");
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (outputs[k] == kNoValue) continue;
    const Value& value = module_.values[outputs[k]];
    const auto* tensor = std::get_if<Tensor>(&(results_[outputs[k]] = std::move(results[k])));
    if (value.kind != DatumKind::Tensor) continue;
    if (tensor == nullptr || tensor->dtype() != value.dtype || tensor->byte_size() != sizes_.bytes_of(outputs[k])) {
      fail(ErrorCode::InvalidGraph, "result {} does not have the type and size that the graph implies", k);
    }
    frame_->bind(outputs[k], *tensor);
  }
}

Datum Activation::borrow(const ShapedValue& shaped) {
  const Value& value = module_.values[shaped.value];
  if (value.kind == DatumKind::None) return {};
  if (value.kind == DatumKind::Tensor) {
    return Tensor(value.dtype, sizes_[shaped.shape], frame_->on_host(shaped.value), nullptr);
  }
  return value.source == Source::Input ? inputs_[value.index] : results_[shaped.value];
}

/// An output that no kernel wrote in place: a library result as it is, unless something else holds it, or a copy.
Datum Activation::hand_over(const ShapedValue& output, const Tensor* destination) {
  const Value& value = module_.values[output.value];
  const auto* made = value.source == Source::Library ? std::get_if<Tensor>(&results_[output.value]) : nullptr;
  if (made != nullptr && made->owner().use_count() == 1) {
    return value.kind == DatumKind::Tensor ? made->reshaped(sizes_[output.shape]) : *made;
  }
  if (value.kind == DatumKind::Tensor) {
    if (destination != nullptr && value.source == Source::Input &&
        is_same_buffer(*destination, std::get<Tensor>(inputs_[value.index]))) {
      return *destination;
    }
    Tensor copy = can_write(output.value, destination, count_of(module_.steps)) ? *destination : allocate(output);
    blaming([&] { return describe_node(module_, value.node); }, [&] { frame_->copy(output.value, copy); });
    return copy;
  }
  Datum datum = borrow(output);
  blaming([&] { return describe_node(module_, value.node); },
          [&] {
            if (auto* tensor = std::get_if<Tensor>(&datum)) *tensor = Tensor::copy_of(tensor->view());
            if (auto* sequence = std::get_if<Sequence>(&datum))
              *sequence = mapped(*sequence, std::mem_fn(&Tensor::owned));
          });
  return datum;
}

}  // namespace symfuse::runtime
