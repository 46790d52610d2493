#include "runtime/cpu_executable.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "runtime/memory_plan.h"
#include "runtime/values.h"

namespace symfuse::runtime {
namespace {

using prim::Id;

/// A kernel at a list of sizes. The layers of a model share few of these, and each is planned once.
struct Setting {
  int kernel = 0;
  std::vector<int> size_registers;
  auto operator<=>(const Setting&) const = default;
};

/// All that one run changes. A frame keeps what it worked out for the last sizes, and is used by one run at a time.
struct Frame {
  std::vector<int64_t> symbols;
  int threads = 0;  // 0 while it is not planned
  std::vector<int64_t> registers;
  std::vector<schedule::Plan> plans;  // by setting
  std::vector<bool> tuned;
  std::vector<int64_t> slot_bytes;
  size_t temporary_bytes = 0;

  std::vector<std::shared_ptr<void>> memory;
  size_t capacity = 0;
  std::byte* temporary = nullptr;
  std::vector<Tensor> tables;
  std::vector<void*> pointers;  // by value
  std::map<Id, Datum> results;  // of calls
  std::vector<void*> arguments;

  size_t feature_bytes() const {
    int64_t total = round_up(static_cast<int64_t>(temporary_bytes), kBufferAlignment);
    for (const int64_t bytes : slot_bytes) {
      if (bytes > sym::kSizeRange.high - total)
        fail(ErrorCode::OutOfMemory, "the intermediate values need over 2^58 bytes");
      total += round_up(bytes, kBufferAlignment);
    }
    return total;
  }
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Program program, CpuKernels kernels, std::shared_ptr<ConstantStore> store, std::shared_ptr<Tuner> tuner)
      : program_(std::move(program)),
        graph_(program_.graph),
        kernels_(std::move(kernels)),
        store_(std::move(store)),
        tuner_(std::move(tuner)),
        memory_plan_(plan_memory(program_)),
        byte_registers_(graph_.size(), -1),
        operands_(program_.steps.size()) {
    tables_ = find_size_tables(program_, sizes_);
    std::map<Setting, int> settings;
    std::vector<bool> from_kernel(graph_.size());
    for (size_t at = 0; at < program_.steps.size(); ++at) {
      const auto* kernel = std::get_if<KernelStep>(&program_.steps[at]);
      const auto* call = std::get_if<CallStep>(&program_.steps[at]);
      for (const Id value : kernel != nullptr ? kernel->outputs : call->results) {
        if (value < 0) continue;
        byte_registers_[value] = sizes_.add(byte_size(graph_[value].type));
        from_kernel[value] = kernel != nullptr;
      }
      if (call != nullptr) {
        for (const Id operand : graph_[call->call].inputs) operands_[at].emplace_back(graph_, operand, sizes_);
        setting_of_.push_back(-1);
        continue;
      }
      const auto [entry, is_new] =
          settings.try_emplace({kernel->kernel, sizes_.add(kernel->sizes)}, count_of(settings));
      if (is_new) settings_.push_back(entry->first);
      setting_of_.push_back(entry->second);
    }
    for (const Id output : graph_.outputs) {
      const ExportedValue& value = outputs_.emplace_back(graph_, output, sizes_);
      written_in_place_.push_back(from_kernel[value.storage]);
      from_kernel[value.storage] = false;
    }
    for (Id id = 0; id < graph_.size(); ++id) {
      if (const auto* input = graph_[id].as<prim::Input>()) inputs_.emplace_back(id, input->index);
    }
  }

  std::vector<Datum> run(std::span<const Datum> inputs, std::span<const int64_t> symbols,
                         const RunContext& context) const override {
    load(context);
    std::unique_lock turn(feature_mutex_, std::defer_lock);
    if (!feature_memory_.empty()) turn.lock();
    const std::unique_ptr<Frame, FrameReturn> frame(take_frame(), {this});
    if (frame->threads != context.threads.thread_count() || !std::ranges::equal(frame->symbols, symbols)) {
      frame->threads = 0;
      plan(*frame, symbols, context.threads.thread_count());
      place(*frame);
      frame->threads = context.threads.thread_count();
    }
    for (const auto& [id, index] : inputs_) {
      if (const auto* tensor = std::get_if<Tensor>(&inputs[index])) frame->pointers[id] = tensor->data();
    }
    std::vector<Datum> outputs(outputs_.size());
    for (size_t k = 0; k < outputs_.size(); ++k) {
      if (!written_in_place_[k]) continue;
      frame->pointers[outputs_[k].storage] =
          outputs[k].emplace<Tensor>(context.allocate(outputs_[k].dtype, outputs_[k].shape(frame->registers))).data();
    }
    for (size_t at = 0; at < program_.steps.size(); ++at) run_step(at, *frame, inputs, context);
    for (size_t k = 0; k < outputs_.size(); ++k) {
      if (!written_in_place_[k]) outputs[k] = hand_over(outputs_[k], *frame, inputs, context);
    }
    return outputs;
  }

  void load(const RunContext& context) const override {
    if (loaded_.load(std::memory_order_acquire)) return;
    const std::lock_guard lock(load_mutex_);
    if (loaded_) return;
    constants_ = store_->load(program_, kernels_, context.threads);
    loaded_.store(true, std::memory_order_release);
  }

  const std::vector<StepInfo>& steps() const override { return program_.infos; }

  size_t const_memory_bytes() const override {
    LoadedConstants list = list_constants(program_, kernels_);
    size_t total = 0;
    for_each_array(list, [&](const LoadedConstants::Array& array) { total += aligned(array.bytes); });
    return total;
  }

  size_t feature_memory_bytes(std::span<const int64_t> symbols, int thread_count) const override {
    Frame frame;
    plan(frame, symbols, thread_count);
    return frame.feature_bytes();
  }

  void use_const_memory(std::span<std::byte> buffer, const RunContext& context) override {
    // From the store again: the buffer given before may be gone, or be this very one.
    constants_ = store_->load(program_, kernels_, context.threads);
    std::byte* next = buffer.data();
    for_each_array(constants_, [&](LoadedConstants::Array& array) {
      if (array.bytes > 0) std::memcpy(next, array.data(), array.bytes);
      array.memory = std::shared_ptr<const void>(std::shared_ptr<const void>(), next);
      next += aligned(array.bytes);
    });
    loaded_ = true;
    idle_frames_.clear();
  }

  void use_feature_memory(std::span<std::byte> buffer) override {
    feature_memory_ = buffer;
    idle_frames_.clear();
  }

 private:
  struct FrameReturn {
    const CpuExecutable* home;
    void operator()(Frame* frame) const {
      frame->results.clear();
      const std::lock_guard lock(home->frames_mutex_);
      home->idle_frames_.emplace_back(frame);
    }
  };

  static size_t aligned(size_t bytes) { return round_up(static_cast<int64_t>(bytes), kBufferAlignment); }

  /// Strings are objects, and stay where they are.
  void for_each_array(LoadedConstants& constants, const std::function<void(LoadedConstants::Array&)>& visit) const {
    for (auto& [id, array] : constants.values) {
      if (graph_[id].type.dtype != DType::String) visit(array);
    }
    for (auto& arrays : constants.packed) std::for_each(arrays.begin(), arrays.end(), visit);
  }

  Frame* take_frame() const {
    {
      const std::lock_guard lock(frames_mutex_);
      if (!idle_frames_.empty()) {
        Frame* frame = idle_frames_.back().release();
        idle_frames_.pop_back();
        return frame;
      }
    }
    auto frame = std::make_unique<Frame>();
    frame->pointers.resize(graph_.size());
    for (const auto& [id, array] : constants_.values) frame->pointers[id] = array.data();
    for (const SizeTable& table : tables_) {
      frame->pointers[table.value] =
          frame->tables.emplace_back(table.dtype, std::vector<int64_t>{count_of(table.registers)}).data();
    }
    return frame.release();
  }

  static std::vector<int64_t> sizes_of(const Setting& setting, const Frame& frame) {
    return mapped(setting.size_registers, [&](int at) { return frame.registers[at]; });
  }

  void plan(Frame& frame, std::span<const int64_t> symbols, int threads) const {
    frame.symbols.assign(symbols.begin(), symbols.end());
    frame.registers.resize(sizes_.register_count());
    sizes_.run_checked(symbols, frame.registers.data());
    frame.slot_bytes.assign(memory_plan_.slots.size(), 0);
    for (size_t slot = 0; slot < memory_plan_.slots.size(); ++slot) {
      for (const Id value : memory_plan_.slots[slot]) {
        frame.slot_bytes[slot] = std::max(frame.slot_bytes[slot], frame.registers[byte_registers_[value]]);
      }
    }
    frame.plans.clear();
    frame.temporary_bytes = 0;
    for (const Setting& setting : settings_) {
      frame.plans.push_back(kernels_[setting.kernel]->cost_model().plan(sizes_of(setting, frame), threads));
      frame.temporary_bytes = std::max(frame.temporary_bytes, temporary_bytes(frame.plans.back()));
    }
    frame.tuned.assign(settings_.size(), false);
  }

  /// The frame's block of memory. It grows with headroom, and shrinks after an unusually large run.
  std::byte* reserve(Frame& frame, size_t bytes) const {
    constexpr size_t kAlwaysKept = size_t{256} << 20;
    if (!feature_memory_.empty() && bytes <= feature_memory_.size()) return feature_memory_.data();
    if (frame.memory.empty() || bytes > frame.capacity || frame.capacity > std::max(kAlwaysKept, 8 * bytes)) {
      frame.memory.clear();
      frame.capacity = bytes < kAlwaysKept ? bytes + bytes / 4 : bytes;
      frame.memory.push_back(allocate_buffer(frame.capacity));
    }
    return static_cast<std::byte*>(frame.memory.front().get());
  }

  void place(Frame& frame) const {
    const bool guarded = guard_pages_enabled() && feature_memory_.empty();
    if (guarded) frame.memory.clear();
    std::byte* next = guarded ? nullptr : reserve(frame, frame.feature_bytes());
    const auto take = [&](size_t bytes) {
      if (guarded) return static_cast<std::byte*>(frame.memory.emplace_back(allocate_buffer(bytes)).get());
      return std::exchange(next, next + aligned(bytes));
    };
    frame.temporary = take(frame.temporary_bytes);
    for (size_t slot = 0; slot < memory_plan_.slots.size(); ++slot) {
      std::byte* start = take(frame.slot_bytes[slot]);
      for (const Id value : memory_plan_.slots[slot]) frame.pointers[value] = start;
    }
    for (const SizeTable& table : tables_) {
      for (int k = 0; k < count_of(table.registers); ++k) {
        store_scalar(frame.pointers[table.value], k, table.dtype, frame.registers[table.registers[k]]);
      }
    }
  }

  void run_step(size_t at, Frame& frame, std::span<const Datum> inputs, const RunContext& context) const {
    context.pass_checkpoint();
    const auto begin = context.profile != nullptr ? Profile::Clock::now() : Profile::Clock::time_point();
    const auto* kernel = std::get_if<KernelStep>(&program_.steps[at]);
    if (kernel != nullptr) {
      run_kernel(at, *kernel, frame, context);
    } else {
      run_library_step(at, frame, inputs, context);
    }
    for (const Id value : memory_plan_.released[at]) frame.results.erase(value);
    if (context.profile == nullptr) return;
    const auto end = Profile::Clock::now();
    const std::string schedule =
        kernel == nullptr ? "" : kernels_[kernel->kernel]->cost_model().describe(frame.plans[setting_of_[at]]);
    context.profile->events.push_back({program_.infos[at], schedule, begin, end});
  }

  void run_kernel(size_t at, const KernelStep& step, Frame& frame, const RunContext& context) const {
    std::vector<void*>& arguments = frame.arguments;
    arguments.clear();
    for (const Id value : step.inputs) arguments.push_back(frame.pointers[value]);
    for (const Id value : step.outputs) arguments.push_back(frame.pointers[value]);
    for (const LoadedConstants::Array& array : constants_.packed[at]) arguments.push_back(array.data());
    const std::span<void* const> all = arguments;
    const KernelArrays arrays{all.first(step.inputs.size()), all.subspan(step.inputs.size(), step.outputs.size()),
                              all.last(constants_.packed[at].size())};
    const CpuKernel& kernel = *kernels_[step.kernel];
    const int setting = setting_of_[at];
    schedule::Plan& plan = frame.plans[setting];
    if (tuner_ && !frame.tuned[setting]) {
      plan = tuner_->plan(kernel, sizes_of(settings_[setting], frame), arrays, context.threads);
      frame.tuned[setting] = true;
    }
    // A tuned plan may need more than was set aside.
    const auto larger =
        tuner_ && temporary_bytes(plan) > frame.temporary_bytes ? context.buffers.take(temporary_bytes(plan)) : nullptr;
    const IndexFault fault =
        kernel.run(plan, arrays, larger ? static_cast<std::byte*>(larger.get()) : frame.temporary, context.threads);
    if (fault.label >= 0) {
      fail(ErrorCode::InvalidArgument, "{}: {}", graph_.origins[step.check_origins[fault.label]].description,
           describe(fault));
    }
  }

  void run_library_step(size_t at, Frame& frame, std::span<const Datum> inputs, const RunContext& context) const {
    const auto& step = std::get<CallStep>(program_.steps[at]);
    const auto operands =
        mapped(operands_[at], [&](const ExportedValue& value) { return borrow(value, frame, inputs); });
    std::vector<Datum> results = run_call(program_, step, operands, byte_registers_, frame.registers, context);
    for (size_t k = 0; k < step.results.size(); ++k) {
      const Id value = step.results[k];
      if (value < 0) continue;
      if (const auto* tensor = std::get_if<Tensor>(&results[k])) frame.pointers[value] = tensor->data();
      frame.results[value] = std::move(results[k]);
    }
  }

  Datum borrow(const ExportedValue& value, const Frame& frame, std::span<const Datum> inputs) const {
    if (value.form == prim::Form::None) return {};
    if (value.form == prim::Form::Tensor)
      return Tensor(value.dtype, value.shape(frame.registers), frame.pointers[value.storage], nullptr);
    const auto* input = graph_[value.storage].as<prim::Input>();
    return input != nullptr ? inputs[input->index] : frame.results.at(value.storage);
  }

  /// An output that no kernel wrote in place: a call's result as it is, unless something else holds it, or a copy.
  Datum hand_over(const ExportedValue& value, const Frame& frame, std::span<const Datum> inputs,
                  const RunContext& context) const {
    const auto result = frame.results.find(value.storage);
    const auto* made = result == frame.results.end() ? nullptr : std::get_if<Tensor>(&result->second);
    if (made != nullptr && made->owner().use_count() == 1) {
      return value.form == prim::Form::Tensor ? made->reshaped(value.shape(frame.registers)) : *made;
    }
    Datum datum = borrow(value, frame, inputs);
    if (auto* tensor = std::get_if<Tensor>(&datum)) return pooled_copy(tensor->view(), context);
    if (auto* sequence = std::get_if<Sequence>(&datum)) {
      for (Tensor& element : *sequence) element = element.owned();
    }
    return datum;
  }

  Program program_;
  const prim::Graph& graph_;
  CpuKernels kernels_;
  std::shared_ptr<ConstantStore> store_;
  std::shared_ptr<Tuner> tuner_;
  MemoryPlan memory_plan_;

  sym::Program sizes_;
  std::vector<int> byte_registers_;  // by value
  std::vector<SizeTable> tables_;
  std::vector<Setting> settings_;
  std::vector<int> setting_of_;                       // by step
  std::vector<std::vector<ExportedValue>> operands_;  // by step
  std::vector<ExportedValue> outputs_;
  std::vector<bool> written_in_place_;  // by output
  std::vector<std::pair<Id, int>> inputs_;

  mutable std::mutex load_mutex_;
  mutable std::atomic<bool> loaded_ = false;
  mutable LoadedConstants constants_;
  mutable std::mutex frames_mutex_;
  mutable std::vector<std::unique_ptr<Frame>> idle_frames_;
  mutable std::mutex feature_mutex_;
  std::span<std::byte> feature_memory_;
};

}  // namespace

std::shared_ptr<Executable> make_cpu_executable(Program program, CpuKernels kernels,
                                                std::shared_ptr<ConstantStore> constants,
                                                std::shared_ptr<Tuner> tuner) {
  return std::make_shared<CpuExecutable>(std::move(program), std::move(kernels), std::move(constants),
                                         std::move(tuner));
}

}  // namespace symfuse::runtime
