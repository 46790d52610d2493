#pragma once

#include <span>
#include <string_view>

namespace symfuse::codegen::cpu {

struct PrebuiltObject {
  std::string_view key;  // as in the disk cache
  std::string_view code;
};

/// The shared routines that were compiled when symfuse was built, since nearly every model needs them. The program in
/// `prebuild/` writes this function.
std::span<const PrebuiltObject> prebuilt_objects();

}  // namespace symfuse::codegen::cpu
