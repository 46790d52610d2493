#pragma once

#include <cstdint>

namespace symfuse {

/// How a thread's processor rounds, and whether it takes denormal numbers as zero.
class FloatMode {
 public:
  /// That of IEEE 754: rounding to nearest, with denormals.
  FloatMode();
  static FloatMode of_this_thread(bool add_denormals_as_zero = false);

  /// Gives the calling thread this mode. It costs next to nothing if the thread has it already.
  void adopt() const;

 private:
  explicit FloatMode(uint32_t control) : control_(control) {}

  uint32_t control_;
};

/// Holds the calling thread in a mode, and then puts its own back.
class FloatModeScope {
 public:
  explicit FloatModeScope(FloatMode mode) { mode.adopt(); }
  ~FloatModeScope() { before_.adopt(); }
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;

 private:
  FloatMode before_ = FloatMode::of_this_thread();
};

}  // namespace symfuse
