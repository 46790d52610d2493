#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "runtime/constant_store.h"
#include "runtime/library.h"
#include "runtime/sizes.h"

/// What the interpreter asks of a kind of processor. The interpreter evaluates sizes, walks the steps, calls the
/// library and hands over outputs. A back end gives values their memory and launches kernels.
namespace symfuse::runtime {

/// What all modules share in one run of a graph. They take tensors from the host or the device, leave each result on
/// the side that made it, and return without waiting for the device.
class Run {
 public:
  /// The bytes that have crossed between the host and the device.
  struct Traffic {
    int64_t feed_bytes = 0;
    int64_t host_step_bytes = 0;  // all others, but for those of `deliver`
  };

  virtual ~Run() = default;

  /// Lets the device start on all the work so far.
  virtual void flush() = 0;
  /// Lets the device catch up, and reports the first check that failed there.
  virtual void wait() = 0;
  /// Replaces a tensor on the device by a copy on the host, and leaves any other value alone.
  virtual void move_to_host(Datum& datum, const RunContext& context) = 0;
  /// Between tensors of one type and size, each on either side. It is done when it returns.
  virtual void copy(const Tensor& to, const Tensor& from) = 0;
  /// After `wait`, puts one of the caller's outputs where it is wanted, or else on the device if any feed was.
  virtual void deliver(Datum& output, std::optional<Location> wanted, const RunContext& context) = 0;
  virtual Traffic traffic() const = 0;
};

/// Where the values of a module lie, and how its kernels are launched at the present sizes. A frame serves one run at a
/// time, and is kept for later ones. Steps go by their positions in `Module::steps`.
class Frame {
 public:
  virtual ~Frame() = default;

  /// Plans for new sizes, which stay as they are until the next call.
  virtual void resize(const Sizes& sizes, int thread_count) = 0;
  /// The calls below come between these two. `end` comes after an error too, and must not throw.
  virtual void begin(const RunContext& context) = 0;
  virtual void end() = 0;

  /// The value lies in this tensor, or its kernel is to write it there. The tensor lasts until the value is released.
  virtual void bind(ValueId value, const Tensor& tensor) = 0;
  /// A new tensor on the side where the value lies or will be made.
  virtual Tensor allocate(ValueId value, std::vector<int64_t> shape) = 0;
  /// Whether the caller's tensor would do as well as one from `allocate`.
  virtual bool can_write(ValueId value, const Tensor& tensor) const = 0;
  /// Into a tensor that `allocate` gave, or `can_write` allows.
  virtual void copy(ValueId value, const Tensor& to) = 0;
  /// Its elements, copied to the host if they are not there.
  virtual void* on_host(ValueId value) = 0;
  virtual void release(std::span<const ValueId> values) = 0;

  /// An update first gets a copy of the value that it starts as, unless the two lie in the same memory.
  virtual void run_kernel(int step) = 0;
  /// For a profile: where and how the step ran.
  virtual std::string describe(int step) const = 0;
};

/// One serves all modules of a graph. Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Of the tensors that its kernels read and write.
  virtual Location location() const = 0;
  Placement placement() const { return location().placement; }
  /// Refuses a caller's tensor at that location which kernels could not use.
  virtual void check_tensor(const Tensor& tensor) const = 0;

  /// The feeds must not change while the run lasts, but by the run itself.
  virtual std::shared_ptr<Run> start_run(std::span<const Datum> feeds) const = 0;
  /// The constants outlive the frame. If `feature_memory` is not empty, it is host memory for the intermediates.
  virtual std::unique_ptr<Frame> make_frame(const std::shared_ptr<const Module>& module,
                                            const LoadedConstants& constants,
                                            std::span<std::byte> feature_memory) const = 0;
  /// What a frame needs for its slots, and for the workspaces and scratch of its kernels.
  virtual size_t feature_bytes(const Module& module, const Sizes& sizes, int thread_count) const = 0;
};

}  // namespace symfuse::runtime
