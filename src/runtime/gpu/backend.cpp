#include "runtime/gpu/backend.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "runtime/cpu/kernel.h"
#include "runtime/destinations.h"
#include "runtime/errors.h"
#include "runtime/gpu/kernel.h"
#include "runtime/gpu/plan.h"
#include "runtime/gpu/run.h"

namespace symfuse::runtime::gpu {
namespace {

bool is_on_device(const Module& module, const Step& step) {
  return step.kernel() != nullptr && module.kernels[step.kernel()->kernel].gpu != nullptr;
}

/// How the kernels of a module run at some sizes.
struct Plans {
  std::vector<Plan> on_device;  // both by instance
  std::vector<cpu::Plan> on_host;
  /// Launches run in order, so all kernels share their workspaces.
  std::vector<size_t> workspace_bytes;
  size_t host_temporary_bytes = 0;

  Plans() = default;
  Plans(const Module& module, const Sizes& sizes, int thread_count)
      : on_device(module.instances.size()), on_host(module.instances.size()) {
    for (size_t k = 0; k < module.instances.size(); ++k) {
      const Instance& instance = module.instances[k];
      blaming([&] { return describe_step(module, module.steps[instance.first_step]); },
              [&] { add(k, module.kernels[instance.kernel], sizes[instance.sizes], thread_count); });
    }
  }

  void add(size_t instance, const KernelCode& kernel, std::span<const int64_t> sizes, int thread_count) {
    if (!kernel.gpu) {
      on_host[instance] = cpu::make_plan(kernel.cpu->model, sizes, thread_count);
      host_temporary_bytes = std::max(host_temporary_bytes, cpu::temporary_bytes(on_host[instance]));
      return;
    }
    const Plan& plan = on_device[instance] = make_plan(kernel.gpu->model, sizes);
    workspace_bytes.resize(std::max(workspace_bytes.size(), plan.workspace_bytes.size()));
    for (size_t k = 0; k < plan.workspace_bytes.size(); ++k) {
      const int64_t bytes = plan.workspace_bytes[k];
      if (bytes < 0 || bytes > kMostSize) fail(ErrorCode::OutOfMemory, "a workspace would need {} bytes", bytes);
      workspace_bytes[k] = std::max<size_t>(workspace_bytes[k], bytes);
    }
  }
};

/// A value is copied to the other side when a step there first reads it. Buffers come from the device's pool for each
/// run, and go back once the device has caught up.
class GpuFrame final : public Frame {
 public:
  /// Constants are computed on the host, where modules share them, and the device keeps one copy of each.
  GpuFrame(Device& device, const std::shared_ptr<const Module>& module, const LoadedConstants& constants)
      : device_(device), owner_(module), module_(*module), constants_(constants), places_(module->values.size()) {
    for (const auto& [id, array] : constants.values) places_[id].host = array.data();
    const auto queue = device.lease_queue();
    for (const Step& step : module_.steps) {
      if (!is_on_device(module_, step)) continue;
      for (const ValueId id : step.inputs) {
        if (!module_.values[id].is_constant() || places_[id].device) continue;
        const LoadedConstants::Array& array = constants.values.at(id);
        const Buffer buffer = blaming([&] { return describe_step(module_, step); },
                                      [&] { return device.constant(array.memory, array.bytes, *queue); });
        places_[id].device = buffer.get();
        device_constants_.push_back(buffer);
      }
    }
  }

  void resize(const Sizes& sizes, int thread_count) override {
    sizes_ = &sizes;
    plans_ = Plans(module_, sizes, thread_count);
  }

  void begin(const RunContext& context) override {
    context_ = &context;
    run_ = static_cast<DeviceRun*>(&context.run);
    run_->wait();  // so that the memory of earlier modules is free again
    slots_.resize(module_.slots.size());
    workspaces_.resize(plans_.workspace_bytes.size());
  }

  void end() override {
    for (ValueId id = 0; id < count_of(places_); ++id) {
      if (!module_.values[id].is_constant()) release({&id, 1});
    }
    for (const auto* buffers : {&slots_, &workspaces_, &device_constants_}) {
      for (const Buffer& buffer : *buffers) run_->retire(buffer);
    }
    run_->retire(std::move(library_workspace_));
    library_workspace_bytes_ = 0;
    slots_.clear();
    workspaces_.clear();
  }

  void bind(ValueId value, const Tensor& tensor) override {
    // In a chain of updates that changes sides, only those on the side of the output can lie in it.
    const bool is_made = module_.values[value].source == Value::Source::Kernel;
    if (is_made && belongs_on_device(value) == (tensor.placement() == Placement::Host)) return;
    if (tensor.placement() == Placement::Host) {
      places_[value].host = tensor.data();
    } else {
      put_on_device(value, tensor.data(), tensor.owner());
    }
  }

  Tensor allocate(ValueId value, std::vector<int64_t> shape) override {
    const DType dtype = module_.values[value].dtype;
    if (!belongs_on_device(value)) return context_->allocate(dtype, std::move(shape));
    const Buffer buffer = device_.allocate(sizes_->bytes_of(value));
    return {dtype, std::move(shape), buffer.get(), buffer, device_.location()};
  }

  /// Never the host's memory, where the run takes a feed to be unchanged once it has copied it.
  bool can_write(ValueId value, const Tensor& tensor) const override {
    return tensor.placement() == placement() && belongs_on_device(value) && is_aligned(tensor.data());
  }

  void copy(ValueId value, const Tensor& to) override {
    if (to.placement() == Placement::Host) return copy_on_host(to, on_host(value));
    if (to.byte_size() > 0) queue().copy(to.data(), places_[value].device.value(), to.byte_size());
    run_->retire(to.owner());
  }

  void* on_host(ValueId value) override {
    Place& place = places_[value];
    if (place.host) return *place.host;
    const DType dtype = module_.values[value].dtype;
    const auto count = static_cast<int64_t>(sizes_->bytes_of(value) / element_size(dtype));
    Datum copy = Tensor(dtype, {count}, place.device.value(), nullptr, device_.location());
    run_->move_to_host(copy, *context_);
    place.host_memory = std::get<Tensor>(copy).owner();
    return place.host.emplace(std::get<Tensor>(copy).data());
  }

  void release(std::span<const ValueId> values) override {
    for (const ValueId value : values) run_->retire(std::exchange(places_[value], {}).device_memory);
  }

  void run_kernel(int step) override { is_on_device(module_, module_.steps[step]) ? launch(step) : run_on_host(step); }

  std::string describe(int step) const override {
    if (!is_on_device(module_, module_.steps[step])) return "on the host";
    return gpu::describe(plans_.on_device[module_.steps[step].kernel()->instance]);
  }

 private:
  /// An empty tensor may be at a null address.
  struct Place {
    std::optional<void*> host;
    std::optional<void*> device;
    std::shared_ptr<const void> host_memory;
    std::shared_ptr<const void> device_memory;
  };

  Placement placement() const { return device_.properties().placement; }
  Queue& queue() { return run_->queue_for(owner_); }

  /// Kernels read and write up to 16 bytes at once. An OpenCL buffer is no address, and always aligned.
  bool is_aligned(void* buffer) const {
    return placement() != Placement::Cuda || reinterpret_cast<uintptr_t>(buffer) % 16 == 0;
  }

  bool belongs_on_device(ValueId id) const {
    const Value& value = module_.values[id];
    if (value.source == Value::Source::Kernel) return is_on_device(module_, module_.steps[value.index]);
    return !places_[id].host;
  }

  void put_on_device(ValueId value, void* buffer, std::shared_ptr<const void> owner) {
    places_[value].device = buffer;
    run_->retire(std::exchange(places_[value].device_memory, std::move(owner)));
  }

  void* on_device(ValueId value) {
    const Place& place = places_[value];
    const size_t bytes = sizes_->bytes_of(value);
    if (!place.device) {
      const Buffer buffer = run_->upload(place.host.value(), bytes);
      put_on_device(value, buffer.get(), buffer);
    } else if (!is_aligned(*place.device)) {
      const Buffer buffer = device_.allocate(bytes);
      if (bytes > 0) queue().copy(buffer.get(), *place.device, bytes);
      put_on_device(value, buffer.get(), buffer);
    }
    return *place.device;
  }

  /// Of a value that a kernel is about to write.
  void* place_on_device(ValueId value) {
    const int slot = module_.values[value].slot;
    if (places_[value].device) return *places_[value].device;
    if (slot < 0) {
      const Buffer buffer = device_.allocate(sizes_->bytes_of(value));
      put_on_device(value, buffer.get(), buffer);
      return buffer.get();
    }
    if (!slots_[slot]) slots_[slot] = device_.allocate(sizes_->slot_bytes(slot));
    return places_[value].device.emplace(slots_[slot].get());
  }

  void* place_on_host(ValueId value) {
    Place& place = places_[value];
    if (place.host) return *place.host;
    const auto memory = context_->buffers.take(sizes_->bytes_of(value));
    place.host_memory = memory;
    return place.host.emplace(memory.get());
  }

  void* workspace(int index) {
    if (!workspaces_[index]) workspaces_[index] = device_.allocate(plans_.workspace_bytes[index]);
    return workspaces_[index].get();
  }

  void* library_workspace(size_t bytes) {
    if (bytes > library_workspace_bytes_) {
      run_->retire(std::exchange(library_workspace_, device_.allocate(bytes)));
      library_workspace_bytes_ = bytes;
    }
    return library_workspace_.get();
  }

  void* transposed_constant(ValueId id, const Matrices& shape) {
    void*& buffer = transposed_constants_[{id, shape}];
    if (buffer != nullptr) return buffer;
    const size_t bytes = element_size(module_.values[id].dtype) * shape.count * shape.rows * shape.columns;
    const Buffer copy = device_.constant(constants_.values.at(id).memory, bytes, queue(), shape);
    return buffer = device_constants_.emplace_back(copy).get();
  }

  /// Whether the library takes it. Filters may be channels last only if the input is, which is then the faster way.
  bool convolve(const Step& step, const GroupModel& group, const Convolution& shape, std::span<void* const> buffers) {
    const auto& [input, filters, output] = group.gemm.value().accesses;
    const ArrayRef source = group.inputs[filters.array];
    const ValueId id = source.kind == ArrayRef::Kind::Data ? step.inputs[source.index] : kNoValue;
    const Matrices matrices = shape.filter_matrices();
    for (const bool channels_last : {shape.input_is_channels_last, false}) {
      const bool reorders =
          channels_last != shape.filters_are_channels_last && matrices.rows > 1 && matrices.columns > 1;
      if (reorders && (id == kNoValue || !module_.values[id].is_constant())) continue;
      ConvolutionCall call{shape, {buffers[input.array], buffers[filters.array], buffers.back()}, run_->allows_tf32()};
      call.convolution.filters_are_channels_last = channels_last;
      const auto bytes = queue().prepare(call);
      if (!bytes) continue;
      if (reorders) call.buffers[1] = transposed_constant(id, matrices);
      call.workspace = library_workspace(*bytes);
      queue().convolve(call);
      return true;
    }
    return false;
  }

  void launch(int at) {
    const Step& step = module_.steps[at];
    const KernelWork& work = *step.kernel();
    const Kernel& kernel = *module_.kernels[work.kernel].gpu;
    Plan& plan = plans_.on_device[work.instance];
    const auto outputs = mapped(step.outputs, [&](ValueId value) { return place_on_device(value); });
    for (size_t k = 0; k < outputs.size(); ++k) {
      const ValueId initial = module_.values[step.outputs[k]].initial;
      if (initial == kNoValue || sizes_->bytes_of(initial) == 0) continue;
      if (void* from = on_device(initial); from != outputs[k])
        queue().copy(outputs[k], from, sizes_->bytes_of(initial));
    }
    const CaseModel& chosen = kernel.model.cases[plan.case_index];
    const auto buffer_of = [&](ArrayRef array) {
      if (array.kind == ArrayRef::Kind::Data) return on_device(step.inputs[array.index]);
      if (array.kind == ArrayRef::Kind::Output) return outputs[array.index];
      return workspace(array.index);
    };
    for (size_t k = 0; k < plan.launches.size(); ++k) {
      const GroupModel& group = chosen.groups[k];
      Launch& launch = plan.launches[k];
      if (launch.blocks == 0) continue;
      auto buffers = mapped(group.inputs, buffer_of);
      append(buffers, mapped(group.outputs, buffer_of));
      if (const auto& gemm = launch.gemm) {
        queue().multiply(
            {*gemm, {buffers[gemm->a.array], buffers[gemm->b.array], buffers.back()}, run_->allows_tf32()});
        continue;
      }
      if (launch.convolution && convolve(step, group, *launch.convolution, buffers)) continue;
      launch.convolution.reset();
      buffers.push_back(queue().fault_buffer());
      auto numbers = launch.sizes;
      append(numbers, std::array{launch.lanes, work.first_check});
      queue().launch({kernel.functions[plan.case_index][k].at(index_of(group.variants, launch.variant)), launch.blocks,
                      std::max(launch.lanes / kBlock, 1), std::move(buffers), std::move(numbers)});
    }
  }

  void run_on_host(int at) {
    const Step& step = module_.steps[at];
    const KernelWork& work = *step.kernel();
    const cpu::Plan& plan = plans_.on_host[work.instance];
    // A constant that the kernel reads only in packed form is not loaded.
    const auto inputs = mapped(step.inputs, [&](ValueId value) {
      return module_.values[value].is_constant() ? places_[value].host.value_or(nullptr) : on_host(value);
    });
    const auto outputs = mapped(step.outputs, [&](ValueId value) { return place_on_host(value); });
    for (size_t k = 0; k < outputs.size(); ++k) {
      const ValueId initial = module_.values[step.outputs[k]].initial;
      if (initial != kNoValue) start_update(outputs[k], on_host(initial), sizes_->bytes_of(initial), context_->threads);
    }
    const auto packed = mapped(constants_.packed[at], [](const LoadedConstants::Array& array) { return array.data(); });
    const auto temporary = context_->buffers.take(cpu::temporary_bytes(plan));
    const IndexFault fault = cpu::run(*module_.kernels[work.kernel].cpu, plan, {inputs, outputs, packed},
                                      static_cast<std::byte*>(temporary.get()), context_->threads);
    if (fault.label >= 0) fail_check(module_, work.first_check, fault);
  }

  Device& device_;
  std::shared_ptr<const Module> owner_;
  const Module& module_;
  const LoadedConstants& constants_;
  std::vector<Buffer> device_constants_;
  std::map<std::pair<ValueId, Matrices>, void*> transposed_constants_;  // among those

  const Sizes* sizes_ = nullptr;
  Plans plans_;

  const RunContext* context_ = nullptr;
  DeviceRun* run_ = nullptr;
  std::vector<Place> places_;  // by value
  std::vector<Buffer> slots_;
  std::vector<Buffer> workspaces_;
  Buffer library_workspace_;
  size_t library_workspace_bytes_ = 0;
};

class GpuBackend final : public Backend {
 public:
  GpuBackend(Device& device, RunSettings settings) : device_(device), settings_(settings) {}

  Location location() const override { return device_.location(); }

  void check_tensor(const Tensor& tensor) const override {
    device_.check_process();
    if (tensor.data() != nullptr && tensor.element_count() > 0) device_.check_tensor(tensor);
  }

  std::shared_ptr<Run> start_run(std::span<const Datum> feeds) const override {
    return std::make_shared<DeviceRun>(device_, feeds, settings_);
  }

  std::unique_ptr<Frame> make_frame(const std::shared_ptr<const Module>& module, const LoadedConstants& constants,
                                    std::span<std::byte> /*feature_memory*/) const override {
    return std::make_unique<GpuFrame>(device_, module, constants);
  }

  size_t feature_bytes(const Module& module, const Sizes& sizes, int thread_count) const override {
    const Plans plans(module, sizes, thread_count);
    return std::accumulate(plans.workspace_bytes.begin(), plans.workspace_bytes.end(),
                           sizes.total_slot_bytes() + plans.host_temporary_bytes);
  }

 private:
  Device& device_;
  RunSettings settings_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(Device& device, RunSettings settings) {
  return std::make_shared<GpuBackend>(device, settings);
}

}  // namespace symfuse::runtime::gpu
