#pragma once

#include <string>

/// NVIDIA's compiler, which needs no driver and no device.
namespace symfuse::runtime::gpu {

/// Compiles CUDA source for a compute capability such as 80.
std::string compile_cuda(const std::string& source, int architecture);
std::string nvrtc_version();
/// Where it was loaded from. NVIDIA's other libraries are installed nearby.
std::string nvrtc_folder();

}  // namespace symfuse::runtime::gpu
