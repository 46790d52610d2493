#pragma once

#include <string>
#include <vector>

namespace symfuse::runtime::gpu {

/// NVIDIA's compiler, for one card. It needs no driver and no device.
class Nvrtc {
 public:
  static constexpr int kNewestMajor = 13;
  static constexpr int kOldestMajor = 12;

  /// Whether there is one whose code a driver of this major version loads.
  static bool is_installed(int driver_major);
  /// The newest such one that compiles for a compute capability such as 80. If there is none, the error says why.
  explicit Nvrtc(int architecture, int driver_major = kNewestMajor);

  std::string compile(const std::string& source) const;
  int major_version() const { return major_; }
  /// All that its code depends on, beside the source.
  std::string identity() const;
  /// Where it was loaded from. NVIDIA's other libraries are installed nearby.
  std::string folder() const;

 private:
  void* library_ = nullptr;
  int major_ = 0;
  std::vector<std::string> flags_;
};

}  // namespace symfuse::runtime::gpu
