#include "runtime/gpu/executable.h"

#include <array>
#include <atomic>
#include <set>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "fusion/roles.h"
#include "primitives/evaluator.h"
#include "runtime/gpu/run.h"
#include "runtime/memory_plan.h"
#include "runtime/values.h"

namespace symfuse::runtime::gpu {
namespace {

using prim::Id;
using schedule::ArrayRef;

/// Kernels read up to this many bytes at once.
constexpr uintptr_t kVectorAlignment = 16;

class GpuExecutable final : public Executable, public Launcher, public std::enable_shared_from_this<GpuExecutable> {
 public:
  GpuExecutable(Device& device, Program program, Kernels kernels, CpuKernels host_kernels,
                std::shared_ptr<ConstantStore> store)
      : device_(device),
        program_(std::move(program)),
        graph_(program_.graph),
        kernels_(std::move(kernels)),
        host_kernels_(std::move(host_kernels)),
        store_(std::move(store)),
        slot_of_(graph_.size(), -1),
        byte_registers_(graph_.size(), -1) {
    const MemoryPlan plan = plan_memory(program_);
    slots_ = plan.slots;
    for (int slot = 0; slot < count_of(slots_); ++slot) {
      for (const Id value : slots_[slot]) slot_of_[value] = slot;
    }
    tables_ = find_size_tables(program_, sizes_);
    const auto constant = prim::find_constant_nodes(graph_);
    const auto note = [&](const std::vector<Id>& values) {
      for (const Id id : values) {
        if (id < 0 || graph_[id].type.form != prim::Form::Tensor || byte_registers_[id] >= 0) continue;
        byte_registers_[id] = sizes_.add(byte_size(graph_[id].type));
        if (constant[id]) constant_ids_.push_back(id);
      }
    };
    for (const Step& step : program_.steps) {
      const auto* kernel = std::get_if<KernelStep>(&step);
      const auto* call = std::get_if<CallStep>(&step);
      note(values_read(program_, step));
      note(kernel != nullptr ? kernel->outputs : call->results);
      size_registers_.push_back(kernel != nullptr ? sizes_.add(kernel->sizes) : std::vector<int>());
      operands_.push_back(exported(call != nullptr ? graph_[call->call].inputs : std::vector<Id>()));
      first_checks_.push_back(count_of(check_origins_));
      if (!is_on_device(step)) continue;
      append(check_origins_, kernel->check_origins);
      read_on_device_.insert(kernel->inputs.begin(), kernel->inputs.end());
    }
    outputs_ = exported(graph_.outputs);
    note(mapped(outputs_, [](const ExportedValue& output) { return output.storage; }));
    for (Id id = 0; id < graph_.size(); ++id) {
      if (const auto* input = graph_[id].as<prim::Input>()) inputs_.emplace_back(id, input->index);
    }
  }

  std::vector<Datum> run(std::span<const Datum> inputs, std::span<const int64_t> symbols,
                         const RunContext& context) const override;

  /// Constants are computed on the host, where variants share them, and the device keeps one copy of each.
  void load(const RunContext& context) const override {
    if (loaded_.load(std::memory_order_acquire)) return;
    device_.check_process();
    const std::lock_guard lock(load_mutex_);
    if (loaded_) return;
    Program once{.graph = graph_, .constant_steps = program_.constant_steps};
    once.graph.outputs = constant_ids_;
    host_constants_ = store_->load(once, host_kernels_, context.threads);
    const auto queue = device_.lease_queue();
    for (const auto& [id, array] : host_constants_.values) {
      if (read_on_device_.contains(id)) device_constants_[id] = device_.constant(array.memory, array.bytes, *queue);
    }
    loaded_.store(true, std::memory_order_release);
  }

  const std::vector<StepInfo>& steps() const override { return program_.infos; }

  size_t const_memory_bytes() const override {
    size_t total = 0;
    for (const Id id : constant_ids_) total += byte_size(graph_[id].type).constant_term();
    return total;
  }

  size_t feature_memory_bytes(std::span<const int64_t> symbols, int /*thread_count*/) const override {
    const auto registers = evaluate_sizes(symbols);
    size_t total = 0;
    for (int slot = 0; slot < count_of(slots_); ++slot) total += slot_bytes(slot, registers);
    return total;
  }

  void use_const_memory(std::span<std::byte> /*buffer*/, const RunContext& /*context*/) override { refuse_memory(); }
  void use_feature_memory(std::span<std::byte> /*buffer*/) override { refuse_memory(); }

  bool has_checks() const override { return !check_origins_.empty(); }
  [[noreturn]] void fail_check(const FaultRecord& fault) const override {
    fail_at(check_origins_.at(fault[0] - 1), {0, fault[1], fault[2]});
  }

 private:
  class Frame;

  /// All that follows from the sizes of a run.
  struct Sized {
    std::vector<int64_t> symbols;
    std::vector<int64_t> registers;
    std::vector<schedule::gpu::Plan> plans;  // by step
  };

  std::vector<int64_t> sizes_of_step(size_t at, const std::vector<int64_t>& registers) const {
    return mapped(size_registers_[at], [&](int size) { return registers[size]; });
  }

  std::shared_ptr<const Sized> sized_for(std::span<const int64_t> symbols) const {
    {
      const std::lock_guard lock(sized_mutex_);
      if (last_sized_ && std::ranges::equal(last_sized_->symbols, symbols)) return last_sized_;
    }
    auto sized = std::make_shared<Sized>(Sized{{symbols.begin(), symbols.end()}, evaluate_sizes(symbols)});
    sized->plans.resize(program_.steps.size());
    for (size_t at = 0; at < program_.steps.size(); ++at) {
      if (!is_on_device(program_.steps[at])) continue;
      const Kernel& kernel = *kernels_[std::get<KernelStep>(program_.steps[at]).kernel];
      sized->plans[at] = schedule::gpu::make_plan(kernel.schedule, sizes_of_step(at, sized->registers));
    }
    const std::lock_guard lock(sized_mutex_);
    return last_sized_ = std::move(sized);
  }

  [[noreturn]] void fail_at(int origin, const IndexFault& fault) const {
    fail(ErrorCode::InvalidArgument, "{}: {}", graph_.origins[origin].description, describe(fault));
  }

  [[noreturn]] static void refuse_memory() {
    fail(ErrorCode::Unsupported, "a graph on a device cannot keep its values in the caller's host memory");
  }

  std::vector<ExportedValue> exported(const std::vector<Id>& values) {
    return mapped(values, [&](Id id) { return ExportedValue(graph_, id, sizes_); });
  }

  bool is_on_device(const Step& step) const {
    const auto* kernel = std::get_if<KernelStep>(&step);
    return kernel != nullptr && kernels_[kernel->kernel]->refusal.empty();
  }

  std::vector<int64_t> evaluate_sizes(std::span<const int64_t> symbols) const {
    std::vector<int64_t> registers(sizes_.register_count());
    sizes_.run_checked(symbols, registers.data());
    return registers;
  }

  size_t slot_bytes(int slot, const std::vector<int64_t>& registers) const {
    return std::ranges::max(mapped(slots_[slot], [&](Id value) { return registers[byte_registers_[value]]; }));
  }

  Device& device_;
  Program program_;
  const prim::Graph& graph_;
  Kernels kernels_;
  CpuKernels host_kernels_;
  std::shared_ptr<ConstantStore> store_;

  std::vector<std::vector<Id>> slots_;
  std::vector<int> slot_of_;  // by value
  sym::Program sizes_;
  std::vector<int> byte_registers_;  // by value
  std::vector<SizeTable> tables_;
  std::vector<std::vector<int>> size_registers_;      // by step
  std::vector<std::vector<ExportedValue>> operands_;  // by step
  std::vector<int> first_checks_;                     // by step: where its checks start in `check_origins_`
  std::vector<int> check_origins_;
  std::vector<ExportedValue> outputs_;
  std::vector<std::pair<Id, int>> inputs_;
  std::vector<Id> constant_ids_;
  std::set<Id> read_on_device_;

  mutable std::mutex load_mutex_;
  mutable std::atomic<bool> loaded_ = false;
  mutable LoadedConstants host_constants_;
  mutable std::map<Id, Buffer> device_constants_;
  mutable std::mutex sized_mutex_;
  mutable std::shared_ptr<const Sized> last_sized_;
};

/// One run. A value is copied to the other side when a step there first reads it.
class GpuExecutable::Frame {
 public:
  Frame(const GpuExecutable& plan, std::span<const Datum> inputs, std::span<const int64_t> symbols,
        const RunContext& context)
      : plan_(plan),
        context_(context),
        run_(*context.device),
        launcher_(plan.shared_from_this()),
        sized_(plan.sized_for(symbols)),
        registers_(sized_->registers),
        slots_(plan.slots_.size()) {
    run_.wait();  // so that the memory of earlier executables is free again
    for (const auto& [id, array] : plan.host_constants_.values) values_[id].host = array.data();
    for (const auto& [id, buffer] : plan.device_constants_) values_[id].device = buffer.get();
    for (const auto& [id, index] : plan.inputs_) hold(id, inputs[index]);
    for (const SizeTable& table : plan.tables_) {
      const Tensor numbers(table.dtype, {count_of(table.registers)});
      for (int k = 0; k < count_of(table.registers); ++k) {
        store_scalar(numbers.data(), k, table.dtype, registers_[table.registers[k]]);
      }
      hold(table.value, numbers);
    }
  }
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;

  ~Frame() { run_.retire(std::move(held_)); }

  std::vector<Datum> run() {
    for (size_t at = 0; at < plan_.program_.steps.size(); ++at) {
      context_.pass_checkpoint();
      if (context_.profile == nullptr) {
        run_step(at);
        continue;
      }
      const auto begin = Profile::Clock::now();
      const int64_t copied = run_.host_step_bytes();
      run_step(at);
      run_.wait();
      std::string schedule = plan_.is_on_device(plan_.program_.steps[at]) ? describe(sized_->plans[at]) : "on the host";
      if (run_.host_step_bytes() > copied)
        schedule += format(", after copying {} bytes", run_.host_step_bytes() - copied);
      context_.profile->events.push_back({plan_.program_.infos[at], schedule, begin, Profile::Clock::now()});
    }
    return mapped(plan_.outputs_, [&](const ExportedValue& output) { return hand_over(output); });
  }

 private:
  struct Value {
    std::optional<void*> host;
    std::optional<void*> device;
    Datum datum;
    Buffer own;  // of an output, until it is handed over
  };

  size_t bytes_of(Id id) const { return registers_[plan_.byte_registers_[id]]; }
  Queue& queue() { return run_.queue_for(launcher_); }
  void* keep(const Buffer& buffer) {
    held_.push_back(buffer);
    return buffer.get();
  }

  void hold(Id id, Datum datum) {
    Value& value = values_[id];
    if (const auto* tensor = std::get_if<Tensor>(&datum)) {
      (tensor->placement() == Placement::Host ? value.host : value.device) = tensor->data();
      if (tensor->placement() != Placement::Host) held_.push_back(tensor->owner());
    }
    value.datum = std::move(datum);
  }

  void* on_device(Id id) {
    Value& value = values_[id];
    if (!value.device) value.device = keep(run_.upload(value.host.value(), bytes_of(id)));
    const bool is_address = run_.device().properties().placement == Placement::Cuda;
    if (is_address && reinterpret_cast<uintptr_t>(*value.device) % kVectorAlignment != 0) {
      value.device = copy_on_device(id).get();
    }
    return *value.device;
  }

  Buffer copy_on_device(Id id) {
    Buffer buffer = run_.device().allocate(bytes_of(id));
    keep(buffer);
    if (bytes_of(id) > 0) queue().copy(buffer.get(), values_[id].device.value(), bytes_of(id));
    return buffer;
  }

  void* on_host(Id id) {
    Value& value = values_[id];
    if (value.host) return *value.host;
    const DType dtype = plan_.graph_[id].type.dtype;
    Datum copy = Tensor(dtype, {static_cast<int64_t>(bytes_of(id) / element_size(dtype))}, value.device.value(),
                        nullptr, run_.device().properties().placement);
    run_.move_to_host(copy, context_);
    hold(id, std::move(copy));
    return *value.host;
  }

  void run_step(size_t at) {
    const Step& step = plan_.program_.steps[at];
    if (plan_.is_on_device(step)) return launch(std::get<KernelStep>(step), sized_->plans[at], plan_.first_checks_[at]);
    if (const auto* kernel = std::get_if<KernelStep>(&step)) {
      return run_on_host(*kernel, plan_.sizes_of_step(at, registers_));
    }
    const auto& call = std::get<CallStep>(step);
    const auto operands = mapped(plan_.operands_[at], [&](const ExportedValue& value) { return borrow(value); });
    auto results = run_call(plan_.program_, call, operands, plan_.byte_registers_, registers_, context_);
    for (size_t k = 0; k < call.results.size(); ++k) {
      if (call.results[k] >= 0) hold(call.results[k], std::move(results[k]));
    }
  }

  void* place(Id id) {
    const int slot = plan_.slot_of_[id];
    Buffer& buffer = slot >= 0 ? slots_[slot] : values_[id].own;
    if (!buffer) keep(buffer = run_.device().allocate(slot >= 0 ? plan_.slot_bytes(slot, registers_) : bytes_of(id)));
    return values_[id].device.emplace(buffer.get());
  }

  /// Launches run in order, so all kernels share their workspaces.
  void* workspace(size_t index, size_t bytes) {
    if (workspaces_.size() <= index) workspaces_.resize(index + 1);
    auto& [buffer, capacity] = workspaces_[index];
    if (buffer == nullptr || capacity < bytes) buffer = keep(run_.device().allocate(capacity = bytes));
    return buffer;
  }

  void launch(const KernelStep& step, const schedule::gpu::Plan& chosen, int first_check) {
    const Kernel& kernel = *plan_.kernels_[step.kernel];
    const auto outputs = mapped(step.outputs, [&](Id id) { return place(id); });
    const auto buffer_of = [&](ArrayRef array) {
      if (array.kind == ArrayRef::Kind::Data) return on_device(step.inputs[array.index]);
      if (array.kind == ArrayRef::Kind::Output) return outputs[array.index];
      return workspace(array.index, chosen.workspace_bytes[array.index]);
    };
    for (size_t k = 0; k < chosen.launches.size(); ++k) {
      const auto& group = kernel.schedule.cases[chosen.case_index].groups[k];
      const auto& launch = chosen.launches[k];
      if (launch.blocks == 0) continue;
      auto buffers = mapped(group.inputs, buffer_of);
      append(buffers, mapped(group.outputs, buffer_of));
      if (const auto& gemm = launch.gemm) {
        queue().multiply({*gemm, {buffers[gemm->a.array], buffers[gemm->b.array], buffers.back()}, run_.allows_tf32()});
        continue;
      }
      buffers.push_back(queue().fault_buffer());
      auto numbers = launch.sizes;
      append(numbers, std::array{launch.lanes, first_check});
      queue().launch({kernel.functions[chosen.case_index][k].at(index_of(group.variants, launch.variant)),
                      launch.blocks, std::max(launch.lanes / schedule::gpu::kBlock, 1), std::move(buffers),
                      std::move(numbers)});
    }
  }

  void run_on_host(const KernelStep& step, const std::vector<int64_t>& sizes) {
    const CpuKernel& kernel = *plan_.host_kernels_[step.kernel];
    const auto take = [&](size_t bytes) { return keep(context_.buffers.take(bytes)); };
    const auto inputs = mapped(step.inputs, [&](Id id) { return on_host(id); });
    const auto outputs = mapped(step.outputs, [&](Id id) { return values_[id].host.emplace(take(bytes_of(id))); });
    const auto packed = mapped(kernel.schedule().constant_bytes, take);
    const auto chosen = kernel.cost_model().plan(sizes, context_.threads.thread_count());
    kernel.pack({inputs, outputs, packed}, context_.threads);
    const IndexFault fault = kernel.run(chosen, {inputs, outputs, packed},
                                        static_cast<std::byte*>(take(temporary_bytes(chosen))), context_.threads);
    if (fault.label >= 0) plan_.fail_at(step.check_origins[fault.label], fault);
  }

  Datum borrow(const ExportedValue& exported) {
    if (exported.form == prim::Form::Tensor) {
      return Tensor(exported.dtype, exported.shape(registers_), on_host(exported.storage), nullptr);
    }
    return exported.form == prim::Form::None ? Datum() : values_[exported.storage].datum;
  }

  Datum hand_over(const ExportedValue& output) {
    Value& value = values_[output.storage];
    if (output.form == prim::Form::Tensor && !value.host) {
      const Buffer buffer = value.own ? std::exchange(value.own, nullptr) : copy_on_device(output.storage);
      return Tensor(output.dtype, output.shape(registers_), buffer.get(), buffer, run_.device().properties().placement);
    }
    Datum datum = borrow(output);
    run_.move_to_host(datum, context_);
    if (auto* sequence = std::get_if<Sequence>(&datum)) return mapped(*sequence, std::mem_fn(&Tensor::owned));
    const auto* tensor = std::get_if<Tensor>(&datum);
    return tensor != nullptr ? Datum(pooled_copy(tensor->view(), context_)) : datum;
  }

  const GpuExecutable& plan_;
  const RunContext& context_;
  Run& run_;
  std::shared_ptr<const Launcher> launcher_;
  std::shared_ptr<const Sized> sized_;
  const std::vector<int64_t>& registers_;
  std::unordered_map<Id, Value> values_;
  std::vector<Buffer> slots_;
  std::vector<std::pair<void*, size_t>> workspaces_;
  std::vector<std::shared_ptr<const void>> held_;
};

std::vector<Datum> GpuExecutable::run(std::span<const Datum> inputs, std::span<const int64_t> symbols,
                                      const RunContext& context) const {
  ensure(context.device != nullptr, "a run on a device has a queue");
  load(context);
  return Frame(*this, inputs, symbols, context).run();
}

}  // namespace

std::shared_ptr<Executable> make_executable(Device& device, Program program, Kernels on_device, CpuKernels on_host,
                                            std::shared_ptr<ConstantStore> constants) {
  return std::make_shared<GpuExecutable>(device, std::move(program), std::move(on_device), std::move(on_host),
                                         std::move(constants));
}

}  // namespace symfuse::runtime::gpu
