#include "runtime/constant_store.h"

#include <cstring>
#include <set>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/memory.h"
#include "runtime/cpu/kernel.h"
#include "runtime/destinations.h"
#include "runtime/errors.h"

namespace symfuse::runtime {
namespace {

using Array = LoadedConstants::Array;

/// Null unless the step runs a kernel on the CPU.
const cpu::Kernel* host_kernel(const Module& module, const Step& step) {
  const KernelWork* work = step.kernel();
  return work == nullptr || module.kernels[work->kernel].gpu ? nullptr : module.kernels[work->kernel].cpu.get();
}

std::vector<ValueId> data_read(const std::vector<cpu::GroupModel>& groups, const Step& step) {
  std::vector<ValueId> values;
  for (const cpu::GroupModel& group : groups) {
    for (const ArrayRef array : group.inputs) {
      if (array.kind == ArrayRef::Kind::Data) add_unique(values, step.inputs[array.index]);
    }
  }
  return values;
}

/// Those of its inputs that a kernel reads when it runs, rather than only when it packs.
std::vector<ValueId> read_in_runs(const cpu::Kernel& kernel, const Step& step) {
  std::vector<ValueId> values;
  for (const cpu::CaseModel& each : kernel.model.cases) append(values, data_read(each.groups, step));
  return values;
}

std::vector<Array> packed_arrays(const cpu::Kernel& kernel) {
  return mapped(kernel.model.constant_bytes, [](int64_t bytes) { return Array{nullptr, static_cast<size_t>(bytes)}; });
}

}  // namespace

LoadedConstants list_constants(const Module& module) {
  LoadedConstants list;
  std::vector<ValueId> read = mapped(module.outputs, [](const ShapedValue& output) { return output.value; });
  for (const Step& step : module.steps) {
    const cpu::Kernel* kernel = host_kernel(module, step);
    append(read, kernel != nullptr ? read_in_runs(*kernel, step) : step.inputs);
    list.packed.push_back(kernel != nullptr ? packed_arrays(*kernel) : std::vector<Array>());
  }
  for (const Value& value : module.values) {
    if (value.source == Value::Source::Kernel && value.initial != kNoValue) read.push_back(value.initial);
  }
  for (const ValueId id : read) {
    if (module.values[id].is_constant()) list.values[id].bytes = module.values[id].constant_bytes;
  }
  return list;
}

class ConstantStore::Loader {
 public:
  Loader(ConstantStore& store, const Module& module, ThreadPool& threads)
      : store_(store), module_(module), threads_(threads), result_(list_constants(module)) {}

  LoadedConstants run() {
    for (const Step& step : module_.constant_steps) {
      const Identity whole = identify_call(step, step.inputs);
      for (size_t k = 0; k < step.outputs.size(); ++k)
        identity_[step.outputs[k]] = store_.identify(format("{}>{}", whole, k));
    }
    const auto missing = find_packed();
    // Only what a missing array is made from has to be computed, and it is let go after its last use.
    std::vector<const Step*> to_compute;
    for (const auto& [id, array] : result_.values) ++uses_[id];
    for (const int step : missing) count_uses(data_read(kernel_of(step_at(step)).model.packing, step_at(step)));
    for (auto step = module_.constant_steps.rbegin(); step != module_.constant_steps.rend(); ++step) {
      if (!any_of(step->outputs, [&](ValueId id) { return uses_.contains(id) && !find_value(id); })) continue;
      to_compute.insert(to_compute.begin(), &*step);
      count_uses(step->inputs);
    }
    for (const Step* step : to_compute) compute(*step);
    for (const int step : missing) pack(step_at(step), result_.packed[step]);
    for (auto& [id, array] : result_.values) array.memory = find_value(id);
    move_tables();
    for (const auto& [identity, memory] : made_) store_.arrays_[identity] = memory;
    return std::move(result_);
  }

 private:
  const Step& step_at(int step) const { return module_.steps[step]; }
  const cpu::Kernel& kernel_of(const Step& step) const { return *module_.kernels[step.kernel()->kernel].cpu; }

  void count_uses(const std::vector<ValueId>& values) {
    for (const ValueId id : values) ++uses_[id];
  }

  bool is_literal(ValueId id) const { return module_.values[id].source == Value::Source::Literal; }
  const Tensor& literal(ValueId id) const { return module_.literals[module_.values[id].index]; }
  Identity identity_of(ValueId id) { return is_literal(id) ? store_.identify(literal(id)) : identity_.at(id); }

  Identity identify_call(const Step& step, const std::vector<ValueId>& inputs) {
    return store_.identify(kernel_of(step).key +
                           join(inputs, "", [&](ValueId id) { return format(",{}", identity_of(id)); }));
  }

  std::shared_ptr<const void> find(Identity identity) const {
    if (const auto made = made_.find(identity); made != made_.end()) return made->second.lock();
    const auto stored = store_.arrays_.find(identity);
    return stored == store_.arrays_.end() ? nullptr : stored->second.lock();
  }

  std::shared_ptr<const void> find_value(ValueId id) {
    if (is_literal(id)) return {literal(id).owner(), literal(id).data()};
    auto& memory = computed_[id];
    if (!memory) memory = find(identity_.at(id));
    return memory;
  }

  /// Gives memory to arrays that the store lacks, in one block so that small ones get huge pages too.
  std::span<char> allocate(const std::vector<std::pair<Array*, Identity>>& arrays) {
    std::map<Identity, size_t> offsets;
    size_t total = 0;
    for (const auto& [array, identity] : arrays) {
      if (offsets.try_emplace(identity, total).second)
        total += round_up(static_cast<int64_t>(array->bytes), kBufferAlignment);
    }
    const auto block = allocate_buffer(total);
    for (const auto& [array, identity] : arrays) {
      array->memory = std::shared_ptr<const void>(block, static_cast<char*>(block.get()) + offsets[identity]);
      made_[identity] = array->memory;
    }
    return {static_cast<char*>(block.get()), total};
  }

  /// Copies gathered tables out of the model's file, whose small pages cost each row a miss of the TLB.
  void move_tables() {
    constexpr size_t kMostTableBytes = size_t{1} << 30;
    std::set<ValueId> tables;
    for (const Step& step : module_.steps) {
      const cpu::Kernel* kernel = host_kernel(module_, step);
      if (kernel == nullptr) continue;
      for (const int input : kernel->model.tables) tables.insert(step.inputs[input]);
    }
    std::vector<std::pair<Array*, Identity>> missing;
    std::vector<ValueId> to_copy;
    for (const ValueId id : tables) {
      if (!is_literal(id) || !result_.values.contains(id) || literal(id).byte_size() > kMostTableBytes) continue;
      const Identity identity = store_.identify(format("table {}", identity_of(id)));
      Array& array = result_.values[id];
      array.memory = find(identity);
      if (array.memory) continue;
      missing.emplace_back(&array, identity);
      to_copy.push_back(id);
    }
    allocate(missing);
    for (const ValueId id : to_copy) {
      std::memcpy(result_.values[id].data(), literal(id).data(), literal(id).byte_size());
      release_mapped_pages(literal(id));
    }
  }

  /// Gives memory to every packed array, and returns the steps that still have to fill theirs.
  std::vector<int> find_packed() {
    std::vector<int> missing;
    std::vector<std::pair<Array*, Identity>> arrays;
    std::set<Identity> claimed;
    for (int step = 0; step < count_of(module_.steps); ++step) {
      if (result_.packed[step].empty()) continue;
      const Step& call = step_at(step);
      const Identity whole = identify_call(call, data_read(kernel_of(call).model.packing, call));
      for (size_t k = 0; k < result_.packed[step].size(); ++k) {
        Array& array = result_.packed[step][k];
        const Identity identity = store_.identify(format("{}#{}", whole, k));
        array.memory = find(identity);
        if (array.memory) continue;
        arrays.emplace_back(&array, identity);
        if (claimed.insert(identity).second) add_unique(missing, step);
      }
    }
    const auto bytes = [&](int step) { return std::ranges::max(kernel_of(step_at(step)).model.constant_bytes); };
    if (missing.empty()) return missing;
    blaming([&] { return describe_step(module_, step_at(std::ranges::max(missing, {}, bytes))); },
            [&] { untouched_ = allocate(arrays); });
    return missing;
  }

  std::vector<void*> pointers_to(const Step& step, const std::vector<ValueId>& read) {
    return mapped(step.inputs,
                  [&](ValueId id) { return contains(read, id) ? const_cast<void*>(find_value(id).get()) : nullptr; });
  }

  void finish_uses(const std::vector<ValueId>& values) {
    for (const ValueId id : values) {
      if (--uses_[id] > 0) continue;
      computed_.erase(id);
      if (is_literal(id)) release_mapped_pages(literal(id));
    }
  }

  /// Threads that pack one array would wait for the same fresh huge page, so each first takes pages of its own. They go
  /// only a little ahead, since the model's own pages are let go as packing proceeds.
  void touch_pages_of(const Array& array) {
    const auto start = reinterpret_cast<uintptr_t>(untouched_.data());
    const auto end = reinterpret_cast<uintptr_t>(array.data()) + array.bytes;
    if (end <= start || end - start > untouched_.size()) return;
    constexpr auto kPage = static_cast<int64_t>(kHugePage);
    const int64_t bytes =
        std::min(round_up(static_cast<int64_t>(end - start), kPage * threads_.thread_count()), std::ssize(untouched_));
    threads_.for_each(ceil_div(bytes, kPage), threads_.thread_count(),
                      [pages = untouched_.data()](int64_t first, int64_t last, int /*worker*/) {
                        for (int64_t page = first; page < last; ++page) pages[page * kPage] = 0;
                      });
    untouched_ = untouched_.subspan(bytes);
  }

  void pack(const Step& step, const std::vector<Array>& arrays) {
    for (const Array& array : arrays) touch_pages_of(array);
    const auto read = data_read(kernel_of(step).model.packing, step);
    const auto targets = mapped(arrays, [](const Array& array) { return array.data(); });
    blaming([&] { return describe_step(module_, step); },
            [&] { cpu::pack(kernel_of(step), {pointers_to(step, read), {}, targets}, threads_); });
    finish_uses(read);
  }

  void compute(const Step& step) {
    const IndexFault fault = blaming([&] { return describe_step(module_, step); }, [&] { return run_kernel(step); });
    if (fault.label >= 0) fail_check(module_, step.kernel()->first_check, fault);
    finish_uses(step.inputs);
  }

  IndexFault run_kernel(const Step& step) {
    const cpu::Kernel& kernel = kernel_of(step);
    const auto outputs = mapped(step.outputs, [&](ValueId id) {
      const Value& value = module_.values[id];
      const auto memory = allocate_buffer(value.constant_bytes);
      if (value.initial != kNoValue)
        start_update(memory.get(), find_value(value.initial).get(), value.constant_bytes, threads_);
      made_[identity_.at(id)] = computed_[id] = memory;
      return memory.get();
    });
    const auto packed = mapped(packed_arrays(kernel), [](const Array& array) { return allocate_buffer(array.bytes); });
    const auto constants = mapped(packed, [](const auto& memory) { return memory.get(); });
    const auto inputs = pointers_to(step, step.inputs);
    cpu::pack(kernel, {inputs, {}, constants}, threads_);
    const cpu::Plan plan = cpu::make_plan(kernel.model, {}, threads_.thread_count());
    const auto temporary = allocate_buffer(cpu::temporary_bytes(plan));
    return cpu::run(kernel, plan, {inputs, outputs, constants}, static_cast<std::byte*>(temporary.get()), threads_);
  }

  ConstantStore& store_;
  const Module& module_;
  ThreadPool& threads_;
  LoadedConstants result_;
  std::span<char> untouched_;  // the end of the block that is being packed
  std::map<ValueId, Identity> identity_;
  std::map<ValueId, std::shared_ptr<const void>> computed_;
  std::map<ValueId, int> uses_;
  std::map<Identity, std::weak_ptr<const void>> made_;  // published only once all is filled
};

ConstantStore::Identity ConstantStore::identify(const std::string& description) {
  const auto [entry, is_new] = identities_.try_emplace(description, next_identity_);
  if (is_new) ++next_identity_;
  return entry->second;
}

ConstantStore::Identity ConstantStore::identify(const Tensor& tensor) {
  // Small constants are folded anew for each variant, so they go by their contents.
  constexpr size_t kMostByContents = 2048;
  if (tensor.byte_size() <= kMostByContents) {
    return identify("=" + std::string(static_cast<const char*>(tensor.data()), tensor.byte_size()));
  }
  auto& [owner, identity] = tensors_[{tensor.data(), tensor.byte_size()}];
  if (owner.expired()) {
    owner = tensor.owner();
    identity = next_identity_++;
  }
  return identity;
}

LoadedConstants ConstantStore::load(const Module& module, ThreadPool& threads) {
  const std::lock_guard lock(mutex_);
  std::erase_if(arrays_, [](const auto& entry) { return entry.second.expired(); });
  std::erase_if(tensors_, [](const auto& entry) { return entry.second.first.expired(); });
  return Loader(*this, module, threads).run();
}

}  // namespace symfuse::runtime
