// For the program beside this file, and for builds that cannot run it.
#include "codegen/cpu/prebuilt.h"

std::span<const symfuse::codegen::cpu::PrebuiltObject> symfuse::codegen::cpu::prebuilt_objects() { return {}; }
