#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/target.h"

namespace llvm {
class Module;
}

namespace symfuse::codegen::cpu {

/// Fills an empty module, whose triple and data layout are set. Its functions get the target's features afterwards.
using ModuleBuilder = std::function<void(llvm::Module&)>;

enum class Effort : uint8_t {
  Least,  // for code that runs once, and briefly
  Quick,  // for the groups of kernels, which are many, and whose loops are plain
  Full,   // for the shared routines, which use every register
};

/// Calls the function on such a module, and compiles nothing.
void with_module(const Target& target, const ModuleBuilder& use);

/// Optimizes the module with a short pass list and gives an object file. Any target can be compiled on any host.
/// Thread-safe, and the same module always gives the same bytes.
std::string compile_object(const Target& target, const ModuleBuilder& build, Effort effort = Effort::Quick);
/// The same as assembly text.
std::string compile_assembly(const Target& target, const ModuleBuilder& build, Effort effort = Effort::Quick);

/// An object file in executable memory, which is freed with it. It may call libm, memcpy and memset, and the helper
/// that `emit_elementwise` uses.
class LoadedObject {
 public:
  /// The parameters fill the table of code that is shared; see shared_code.h.
  explicit LoadedObject(std::string_view object, std::span<const int64_t> parameters = {});
  ~LoadedObject();
  LoadedObject(const LoadedObject&) = delete;
  LoadedObject& operator=(const LoadedObject&) = delete;

  void* address_of(std::string_view function) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace symfuse::codegen::cpu
