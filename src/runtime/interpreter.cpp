#include "runtime/interpreter.h"

#include <atomic>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/algorithm.h"
#include "base/error.h"
#include "runtime/activation.h"
#include "runtime/cpu/backend.h"
#include "runtime/errors.h"
#include "runtime/recurrence.h"
#include "runtime/shared_steps.h"

namespace symfuse::runtime {
namespace {

size_t aligned(size_t bytes) { return round_up(static_cast<int64_t>(bytes), kBufferAlignment); }

class Interpreter final : public Executable {
 public:
  Interpreter(Module module, Linkage linkage)
      : module_(std::make_shared<const Module>(std::move(module))),
        backend_(std::move(linkage.backend)),
        store_(std::move(linkage.constants)),
        linked_(*module_, [&](const LibraryWork& work) { return link(work, linkage); }, std::move(linkage.infos)) {}

  ~Interpreter() override { drop_activations(); }

  const Guards& guards() const override { return module_->guards; }

  std::vector<Datum> run(std::span<const Datum> inputs, std::span<const int64_t> symbols, const RunContext& context,
                         Destinations destinations) const override {
    load(context.threads);
    std::unique_lock turn(feature_mutex_, std::defer_lock);
    if (!feature_memory_.empty()) turn.lock();
    return take_activation()->run(inputs, symbols, context, destinations);
  }

  void repeat(std::span<const int64_t> symbols, const RunContext& context,
              const std::function<void(const Iteration&)>& loop) const override {
    load(context.threads);
    take_activation()->repeat(symbols, context, loop);
  }

  void load(ThreadPool& threads) const override {
    if (loaded_.load(std::memory_order_acquire)) return;
    const std::lock_guard lock(load_mutex_);
    if (loaded_) return;
    constants_ = store_->load(*module_, threads);
    for (const auto& cell : cells_) cell->load(threads);
    take_activation();  // whose frame copies the constants to a device
    loaded_.store(true, std::memory_order_release);
  }

  const std::vector<StepInfo>& steps() const override { return linked_.infos; }

  size_t const_memory_bytes() const override {
    LoadedConstants list = list_constants(*module_);
    size_t total = 0;
    for_each_array(list, [&](const LoadedConstants::Array& array) { total += aligned(array.bytes); });
    for (const auto& cell : cells_) total += cell->const_memory_bytes();
    return total;
  }

  size_t feature_memory_bytes(std::span<const int64_t> symbols, int thread_count) const override {
    Sizes sizes(*module_);
    sizes.evaluate(symbols);
    return backend_->feature_bytes(*module_, sizes, thread_count);
  }

  void use_const_memory(std::span<std::byte> buffer, ThreadPool& threads) override {
    require_host();
    drop_activations();
    // From the store again: the buffer given before may be gone, or be this very one.
    constants_ = store_->load(*module_, threads);
    std::byte* next = buffer.data();
    for_each_array(constants_, [&](LoadedConstants::Array& array) {
      if (array.bytes > 0) std::memcpy(next, array.data(), array.bytes);
      array.memory = std::shared_ptr<const void>(std::shared_ptr<const void>(), next);
      next += aligned(array.bytes);
    });
    for (const auto& cell : cells_) {
      cell->use_const_memory({next, cell->const_memory_bytes()}, threads);
      next += cell->const_memory_bytes();
    }
    loaded_ = true;
  }

  void use_feature_memory(std::span<std::byte> buffer) override {
    require_host();
    feature_memory_ = buffer;
    drop_activations();
  }

 private:
  struct Return {
    const Interpreter* home;
    void operator()(Activation* activation) const {
      if (Activation* none = nullptr; home->spare_.compare_exchange_strong(none, activation)) return;
      const std::lock_guard lock(home->idle_mutex_);
      home->idle_.emplace_back(activation);
    }
  };

  LibraryStep link(const LibraryWork& work, const Linkage& linkage) {
    if (work.attributes->has("shared_as")) return linkage.shared_steps->step(work.name, *work.attributes);
    if (work.cells.empty()) return make_library_step(work.name, *work.attributes, linkage.nested_graphs);
    const auto cells =
        mapped(work.cells, [&](const auto& cell) { return make_interpreter(*cell, {cpu::make_backend(), store_}); });
    append(cells_, cells);
    return make_recurrence(*work.attributes, cells);
  }

  std::unique_ptr<Activation, Return> take_activation() const {
    if (Activation* spare = spare_.exchange(nullptr)) return {spare, {this}};
    if (const std::lock_guard lock(idle_mutex_); !idle_.empty()) {
      Activation* activation = idle_.back().release();
      idle_.pop_back();
      return {activation, {this}};
    }
    return {new Activation(linked_, backend_->make_frame(module_, constants_, feature_memory_)), {this}};
  }

  void drop_activations() {
    delete spare_.exchange(nullptr);
    idle_.clear();
  }

  /// Strings are objects, and stay where they are.
  void for_each_array(LoadedConstants& constants, const std::function<void(LoadedConstants::Array&)>& visit) const {
    for (auto& [id, array] : constants.values) {
      if (module_->values[id].dtype != DType::String) visit(array);
    }
    for (auto& arrays : constants.packed) std::for_each(arrays.begin(), arrays.end(), visit);
  }

  void require_host() const {
    if (backend_->placement() == Placement::Host) return;
    fail(ErrorCode::Unsupported, "a graph on a device cannot keep its values in the caller's host memory");
  }

  const std::shared_ptr<const Module> module_;
  const std::shared_ptr<const Backend> backend_;
  const std::shared_ptr<ConstantStore> store_;
  std::vector<std::shared_ptr<Executable>> cells_;  // of all its recurrences
  const LinkedModule linked_;

  mutable std::mutex load_mutex_;
  mutable std::atomic<bool> loaded_ = false;
  mutable LoadedConstants constants_;
  mutable std::atomic<Activation*> spare_ = nullptr;  // an idle one, owned, that is taken without the mutex
  mutable std::mutex idle_mutex_;
  mutable std::vector<std::unique_ptr<Activation>> idle_;
  mutable std::mutex feature_mutex_;
  std::span<std::byte> feature_memory_;
};

}  // namespace

std::shared_ptr<Executable> make_interpreter(Module module, Linkage linkage) {
  return std::make_shared<Interpreter>(std::move(module), std::move(linkage));
}

}  // namespace symfuse::runtime
