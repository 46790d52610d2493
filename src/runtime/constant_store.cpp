#include "runtime/constant_store.h"

#include <cstring>
#include <set>

#include "base/algorithm.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/memory.h"
#include "fusion/roles.h"
#include "primitives/evaluator.h"
#include "runtime/memory_plan.h"

namespace symfuse::runtime {
namespace {

using Array = LoadedConstants::Array;
using prim::Id;

std::vector<Id> data_read(const std::vector<schedule::Group>& groups, const KernelStep& step) {
  std::vector<Id> values;
  for (const schedule::Group& group : groups) {
    for (const schedule::ArrayRef array : group.inputs) {
      if (array.kind == schedule::ArrayRef::Kind::Data) add_unique(values, step.inputs[array.index]);
    }
  }
  return values;
}

/// Those of its inputs that a kernel reads when it runs, rather than only when it packs.
std::vector<Id> read_in_runs(const CpuKernel& kernel, const KernelStep& step) {
  std::vector<Id> values;
  for (const schedule::Case& each : kernel.schedule().cases) append(values, data_read(each.groups, step));
  return values;
}

size_t static_bytes(const prim::Node& node) {
  const auto shape = sym::static_shape(node.shape());
  ensure(shape.has_value(), "a constant has a fixed shape");
  return checked_element_count(shape.value_or(std::vector<int64_t>())) * element_size(node.type.dtype);
}

std::vector<Array> packed_arrays(const CpuKernel& kernel) {
  return mapped(kernel.schedule().constant_bytes,
                [](int64_t bytes) { return Array{nullptr, static_cast<size_t>(bytes)}; });
}

}  // namespace

LoadedConstants list_constants(const Program& program, const CpuKernels& kernels) {
  const prim::Graph& graph = program.graph;
  const auto constant = prim::find_constant_nodes(graph);
  LoadedConstants list;
  std::vector<Id> read = mapped(graph.outputs, [&](Id output) { return fusion::storage_of(graph, output); });
  for (const Step& step : program.steps) {
    const auto* call = std::get_if<KernelStep>(&step);
    append(read, call != nullptr ? read_in_runs(*kernels[call->kernel], *call) : values_read(program, step));
    list.packed.push_back(call != nullptr ? packed_arrays(*kernels[call->kernel]) : std::vector<Array>());
  }
  for (const Id id : read) {
    if (constant[id] && graph[id].type.form == prim::Form::Tensor) list.values[id].bytes = static_bytes(graph[id]);
  }
  return list;
}

class ConstantStore::Loader {
 public:
  Loader(ConstantStore& store, const Program& program, const CpuKernels& kernels, ThreadPool& threads)
      : store_(store),
        program_(program),
        graph_(program.graph),
        kernels_(kernels),
        threads_(threads),
        result_(list_constants(program, kernels)) {}

  LoadedConstants run() {
    for (const KernelStep& step : program_.constant_steps) {
      const Identity whole = identify_call(step, step.inputs);
      for (size_t k = 0; k < step.outputs.size(); ++k)
        identity_[step.outputs[k]] = store_.identify(format("{}>{}", whole, k));
    }
    const auto missing = find_packed();
    // Only what a missing array is made from has to be computed, and it is let go after its last use.
    std::vector<const KernelStep*> to_compute;
    for (const auto& [id, array] : result_.values) ++uses_[id];
    for (const int step : missing) count_uses(data_read(kernel_of(step_at(step)).schedule().packing, step_at(step)));
    for (auto step = program_.constant_steps.rbegin(); step != program_.constant_steps.rend(); ++step) {
      if (!any_of(step->outputs, [&](Id id) { return uses_.contains(id) && !find_value(id); })) continue;
      to_compute.insert(to_compute.begin(), &*step);
      count_uses(step->inputs);
    }
    for (const KernelStep* step : to_compute) compute(*step);
    for (const int step : missing) pack(step_at(step), result_.packed[step]);
    for (auto& [id, array] : result_.values) array.memory = find_value(id);
    move_tables();
    for (const auto& [identity, memory] : made_) store_.arrays_[identity] = memory;
    return std::move(result_);
  }

 private:
  const KernelStep& step_at(int step) const { return std::get<KernelStep>(program_.steps[step]); }
  const CpuKernel& kernel_of(const KernelStep& step) const { return *kernels_[step.kernel]; }

  void count_uses(const std::vector<Id>& values) {
    for (const Id id : values) ++uses_[id];
  }

  /// The memory of a constant that the graph itself holds.
  const Tensor& literal(Id id) {
    if (const auto* constant = graph_[id].as<prim::Constant>()) return constant->tensor;
    const auto& elements = graph_[id].as<prim::Symbolic>()->elements;
    return literals_.try_emplace(id, prim::to_tensor(graph_[id].type.dtype, {count_of(elements)}, elements))
        .first->second;
  }

  bool is_literal(Id id) const { return graph_[id].is<prim::Constant, prim::Symbolic>(); }
  Identity identity_of(Id id) { return is_literal(id) ? store_.identify(literal(id)) : identity_.at(id); }

  Identity identify_call(const KernelStep& step, const std::vector<Id>& inputs) {
    return store_.identify(kernel_of(step).key() +
                           join(inputs, "", [&](Id id) { return format(",{}", identity_of(id)); }));
  }

  std::shared_ptr<const void> find(Identity identity) const {
    if (const auto made = made_.find(identity); made != made_.end()) return made->second.lock();
    const auto stored = store_.arrays_.find(identity);
    return stored == store_.arrays_.end() ? nullptr : stored->second.lock();
  }

  std::shared_ptr<const void> find_value(Id id) {
    if (is_literal(id)) return {literal(id).owner(), literal(id).data()};
    auto& memory = computed_[id];
    if (!memory) memory = find(identity_.at(id));
    return memory;
  }

  /// Gives memory to arrays that the store lacks, in one block so that small ones get huge pages too.
  void allocate(const std::vector<std::pair<Array*, Identity>>& arrays) {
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
  }

  /// Copies gathered tables out of the model's file, whose small pages cost each row a miss of the TLB.
  void move_tables() {
    constexpr size_t kMostTableBytes = size_t{1} << 30;
    std::set<Id> tables;
    for (const Step& step : program_.steps) {
      const auto* call = std::get_if<KernelStep>(&step);
      if (call == nullptr) continue;
      for (const int input : kernel_of(*call).schedule().tables) tables.insert(call->inputs[input]);
    }
    std::vector<std::pair<Array*, Identity>> missing;
    std::vector<Id> to_copy;
    for (const Id id : tables) {
      if (!graph_[id].is<prim::Constant>() || !result_.values.contains(id) || literal(id).byte_size() > kMostTableBytes)
        continue;
      const Identity identity = store_.identify(format("table {}", identity_of(id)));
      Array& array = result_.values[id];
      array.memory = find(identity);
      if (array.memory) continue;
      missing.emplace_back(&array, identity);
      to_copy.push_back(id);
    }
    allocate(missing);
    for (const Id id : to_copy) {
      std::memcpy(result_.values[id].data(), literal(id).data(), literal(id).byte_size());
      release_mapped_pages(literal(id));
    }
  }

  /// Gives memory to every packed array, and returns the steps that still have to fill theirs.
  std::vector<int> find_packed() {
    std::vector<int> missing;
    std::vector<std::pair<Array*, Identity>> arrays;
    std::set<Identity> claimed;
    for (int step = 0; step < count_of(program_.steps); ++step) {
      if (result_.packed[step].empty()) continue;
      const KernelStep& call = step_at(step);
      const Identity whole = identify_call(call, data_read(kernel_of(call).schedule().packing, call));
      for (size_t k = 0; k < result_.packed[step].size(); ++k) {
        Array& array = result_.packed[step][k];
        const Identity identity = store_.identify(format("{}#{}", whole, k));
        array.memory = find(identity);
        if (array.memory) continue;
        arrays.emplace_back(&array, identity);
        if (claimed.insert(identity).second) add_unique(missing, step);
      }
    }
    allocate(arrays);
    return missing;
  }

  std::vector<void*> pointers_to(const KernelStep& step, const std::vector<Id>& read) {
    return mapped(step.inputs,
                  [&](Id id) { return contains(read, id) ? const_cast<void*>(find_value(id).get()) : nullptr; });
  }

  void finish_uses(const std::vector<Id>& values) {
    for (const Id id : values) {
      if (--uses_[id] > 0) continue;
      computed_.erase(id);
      if (const auto* constant = graph_[id].as<prim::Constant>()) release_mapped_pages(constant->tensor);
    }
  }

  void pack(const KernelStep& step, const std::vector<Array>& arrays) {
    const auto read = data_read(kernel_of(step).schedule().packing, step);
    const auto targets = mapped(arrays, [](const Array& array) { return array.data(); });
    kernel_of(step).pack({pointers_to(step, read), {}, targets}, threads_);
    finish_uses(read);
  }

  void compute(const KernelStep& step) {
    const CpuKernel& kernel = kernel_of(step);
    const auto outputs = mapped(step.outputs, [&](Id id) {
      const auto memory = allocate_buffer(static_bytes(graph_[id]));
      made_[identity_.at(id)] = computed_[id] = memory;
      return memory.get();
    });
    const auto packed = mapped(packed_arrays(kernel), [](const Array& array) { return allocate_buffer(array.bytes); });
    const auto constants = mapped(packed, [](const auto& memory) { return memory.get(); });
    const auto inputs = pointers_to(step, step.inputs);
    kernel.pack({inputs, {}, constants}, threads_);
    const schedule::Plan plan = kernel.cost_model().plan({}, threads_.thread_count());
    const auto temporary = allocate_buffer(temporary_bytes(plan));
    const IndexFault fault =
        kernel.run(plan, {inputs, outputs, constants}, static_cast<std::byte*>(temporary.get()), threads_);
    if (fault.label >= 0) {
      fail(ErrorCode::InvalidArgument, "{}: {}", graph_.origins[step.check_origins[fault.label]].description,
           describe(fault));
    }
    finish_uses(step.inputs);
  }

  ConstantStore& store_;
  const Program& program_;
  const prim::Graph& graph_;
  const CpuKernels& kernels_;
  ThreadPool& threads_;
  LoadedConstants result_;
  std::map<Id, Identity> identity_;
  std::map<Id, Tensor> literals_;
  std::map<Id, std::shared_ptr<const void>> computed_;
  std::map<Id, int> uses_;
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

LoadedConstants ConstantStore::load(const Program& program, const CpuKernels& kernels, ThreadPool& threads) {
  const std::lock_guard lock(mutex_);
  std::erase_if(arrays_, [](const auto& entry) { return entry.second.expired(); });
  std::erase_if(tensors_, [](const auto& entry) { return entry.second.first.expired(); });
  return Loader(*this, program, kernels, threads).run();
}

}  // namespace symfuse::runtime
