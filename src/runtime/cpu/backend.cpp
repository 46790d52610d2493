#include "runtime/cpu/backend.h"

#include <algorithm>
#include <utility>

#include "base/algorithm.h"
#include "runtime/destinations.h"
#include "runtime/errors.h"

namespace symfuse::runtime::cpu {
namespace {

size_t aligned(size_t bytes) { return round_up(static_cast<int64_t>(bytes), kBufferAlignment); }

/// All is on the host, and done by the time that a call returns.
class HostRun final : public Run {
 public:
  void flush() override {}
  void wait() override {}
  void move_to_host(Datum& /*datum*/, const RunContext& /*context*/) override {}
  void copy(const Tensor& to, const Tensor& from) override { copy_on_host(to, from.data()); }
  void deliver(Datum& /*output*/, std::optional<Location> /*wanted*/, const RunContext& /*context*/) override {}
  Traffic traffic() const override { return {}; }
};

/// How the kernels of a module run at some sizes.
struct Plans {
  /// A plan, and what it was made for.
  struct Made {
    std::vector<int64_t> sizes;
    Plan plan;
    size_t temporary_bytes = 0;
  };

  std::vector<std::shared_ptr<const Made>> by_instance;
  size_t temporary_bytes = 0;  // the most that one needs
  int hungriest_step = -1;
  int thread_count = 0;

  /// A decoder has new sizes for each token, but most of its kernels keep theirs, and its layers have the same.
  void update(const Module& module, const Sizes& sizes, int threads) {
    if (std::exchange(thread_count, threads) != threads) by_instance.assign(module.instances.size(), nullptr);
    temporary_bytes = 0;
    hungriest_step = -1;
    std::vector<std::shared_ptr<const Made>> by_kernel(module.kernels.size());
    for (size_t k = 0; k < module.instances.size(); ++k) {
      const Instance& instance = module.instances[k];
      const auto serves = [&](const std::shared_ptr<const Made>& made) {
        return made && std::ranges::equal(made->sizes, instance.sizes, {}, {}, [&](int at) { return sizes[at]; });
      };
      const auto make = [&] {
        Made made{.sizes = sizes[instance.sizes]};
        made.plan = make_plan(module.kernels[instance.kernel].cpu->model, made.sizes, threads);
        made.temporary_bytes = cpu::temporary_bytes(made.plan);
        return std::make_shared<const Made>(std::move(made));
      };
      if (!serves(by_instance[k])) {
        auto& last = by_kernel[instance.kernel];
        if (!serves(last))
          last = blaming([&] { return describe_step(module, module.steps[instance.first_step]); }, make);
        by_instance[k] = last;
      }
      if (by_instance[k]->temporary_bytes <= temporary_bytes) continue;
      temporary_bytes = by_instance[k]->temporary_bytes;
      hungriest_step = instance.first_step;
    }
  }

  size_t feature_bytes(const Sizes& sizes) const { return aligned(temporary_bytes) + sizes.total_slot_bytes(); }
};

/// The slots and the kernels' temporaries lie in one block, which is laid out again when the sizes change.
class CpuFrame final : public Frame {
 public:
  CpuFrame(const Module& module, const LoadedConstants& constants, std::span<std::byte> feature_memory, Tuner* tuner)
      : module_(module),
        constants_(constants),
        feature_memory_(feature_memory),
        tuner_(tuner),
        pointers_(module.values.size()) {
    for (const auto& [id, array] : constants.values) pointers_[id] = array.data();
  }

  void resize(const Sizes& sizes, int thread_count) override {
    sizes_ = &sizes;
    plans_.update(module_, sizes, thread_count);
    if (tuner_ != nullptr) tuned_.assign(module_.instances.size(), std::nullopt);
    blaming([&] { return hungriest(); }, [&] { lay_out(); });
  }

  void begin(const RunContext& context) override { context_ = &context; }
  void end() override {}

  void bind(ValueId value, const Tensor& tensor) override { pointers_[value] = tensor.data(); }
  Tensor allocate(ValueId value, std::vector<int64_t> shape) override {
    const DType dtype = module_.values[value].dtype;
    if (dtype == DType::String) return {dtype, std::move(shape)};
    auto buffer = context_->buffers.take(sizes_->bytes_of(value));
    void* data = buffer.get();
    return {dtype, std::move(shape), data, std::move(buffer)};
  }
  bool can_write(ValueId /*value*/, const Tensor& tensor) const override {
    return tensor.placement() == Placement::Host;
  }
  void copy(ValueId value, const Tensor& to) override { copy_on_host(to, pointers_[value]); }
  void* on_host(ValueId value) override { return pointers_[value]; }
  void release(std::span<const ValueId> /*values*/) override {}

  void run_kernel(int step) override {
    const KernelWork& work = *module_.steps[step].kernel();
    const Kernel& kernel = *module_.kernels[work.kernel].cpu;
    const KernelArrays arrays = arrays_of(step);
    bool updates = false;
    for (const ValueId value : module_.steps[step].outputs) {
      const ValueId initial = module_.values[value].initial;
      if (initial == kNoValue) continue;
      start_update(pointers_[value], pointers_[initial], sizes_->bytes_of(value), context_->threads);
      updates = true;
    }
    std::shared_ptr<void> larger;
    // The tuner runs a kernel many times, and an update must happen once.
    if (tuner_ != nullptr && !updates) {
      std::optional<Plan>& plan = tuned_[work.instance];
      if (!plan) plan = tuner_->plan(kernel, plans_.by_instance[work.instance]->sizes, arrays, context_->threads);
      // A tuned plan may need more than was set aside.
      if (temporary_bytes(*plan) > plans_.temporary_bytes) larger = context_->buffers.take(temporary_bytes(*plan));
    }
    const IndexFault fault = run(kernel, plan_of(work.instance), arrays,
                                 larger ? static_cast<std::byte*>(larger.get()) : temporary_, context_->threads);
    if (fault.label >= 0) fail_check(module_, work.first_check, fault);
  }

  std::string describe(int step) const override {
    const KernelWork* work = module_.steps[step].kernel();
    if (work == nullptr) return "";
    return cpu::describe(module_.kernels[work->kernel].cpu->model, plan_of(work->instance));
  }

 private:
  const Plan& plan_of(int instance) const {
    if (tuner_ == nullptr) return plans_.by_instance[instance]->plan;
    const std::optional<Plan>& tuned = tuned_[instance];
    return tuned ? *tuned : plans_.by_instance[instance]->plan;
  }

  /// Who takes most of the block.
  std::string hungriest() const {
    const ValueId value = sizes_->largest_value();
    if (value != kNoValue && sizes_->bytes_of(value) >= plans_.temporary_bytes) {
      return describe_node(module_, module_.values[value].node);
    }
    return plans_.hungriest_step < 0 ? describe_node(module_, -1)
                                     : describe_step(module_, module_.steps[plans_.hungriest_step]);
  }

  /// The block grows with headroom, and shrinks after an unusually large run.
  std::byte* reserve(size_t bytes) {
    constexpr size_t kAlwaysKept = size_t{256} << 20;
    if (!feature_memory_.empty() && bytes <= feature_memory_.size()) return feature_memory_.data();
    if (memory_.empty() || bytes > capacity_ || capacity_ > std::max(kAlwaysKept, 8 * bytes)) {
      memory_.clear();
      capacity_ = bytes < kAlwaysKept ? bytes + bytes / 4 : bytes;
      memory_.push_back(allocate_buffer(capacity_));
    }
    return static_cast<std::byte*>(memory_.front().get());
  }

  void lay_out() {
    const bool guarded = guard_pages_enabled() && feature_memory_.empty();
    if (guarded) memory_.clear();
    std::byte* next = guarded ? nullptr : reserve(plans_.feature_bytes(*sizes_));
    const auto take = [&](size_t bytes) {
      if (guarded) return static_cast<std::byte*>(memory_.emplace_back(allocate_buffer(bytes)).get());
      return std::exchange(next, next + aligned(bytes));
    };
    temporary_ = take(plans_.temporary_bytes);
    for (int slot = 0; slot < count_of(module_.slots); ++slot) {
      std::byte* start = take(sizes_->slot_bytes(slot));
      for (const ValueId value : module_.slots[slot]) pointers_[value] = start;
    }
  }

  KernelArrays arrays_of(int at) {
    const Step& step = module_.steps[at];
    arguments_.clear();
    for (const ValueId value : step.inputs) arguments_.push_back(pointers_[value]);
    for (const ValueId value : step.outputs) arguments_.push_back(pointers_[value]);
    for (const LoadedConstants::Array& array : constants_.packed[at]) arguments_.push_back(array.data());
    const std::span<void* const> all = arguments_;
    return {all.first(step.inputs.size()), all.subspan(step.inputs.size(), step.outputs.size()),
            all.last(constants_.packed[at].size())};
  }

  const Module& module_;
  const LoadedConstants& constants_;
  std::span<std::byte> feature_memory_;
  Tuner* tuner_;

  const Sizes* sizes_ = nullptr;
  Plans plans_;
  std::vector<std::optional<Plan>> tuned_;  // by instance
  std::vector<std::shared_ptr<void>> memory_;
  size_t capacity_ = 0;
  std::byte* temporary_ = nullptr;

  const RunContext* context_ = nullptr;
  std::vector<void*> pointers_;  // by value
  std::vector<void*> arguments_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(std::shared_ptr<Tuner> tuner) : tuner_(std::move(tuner)) {}

  Location location() const override { return {}; }
  void check_tensor(const Tensor& /*tensor*/) const override {}

  /// It has no state, so all runs share one that nobody owns.
  std::shared_ptr<Run> start_run(std::span<const Datum> /*feeds*/) const override {
    return {std::shared_ptr<Run>(), &run_};
  }

  std::unique_ptr<Frame> make_frame(const std::shared_ptr<const Module>& module, const LoadedConstants& constants,
                                    std::span<std::byte> feature_memory) const override {
    return std::make_unique<CpuFrame>(*module, constants, feature_memory, tuner_.get());
  }

  size_t feature_bytes(const Module& module, const Sizes& sizes, int thread_count) const override {
    Plans plans;
    plans.update(module, sizes, thread_count);
    return plans.feature_bytes(sizes);
  }

 private:
  std::shared_ptr<Tuner> tuner_;
  mutable HostRun run_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(std::shared_ptr<Tuner> tuner) {
  return std::make_shared<CpuBackend>(std::move(tuner));
}

}  // namespace symfuse::runtime::cpu
