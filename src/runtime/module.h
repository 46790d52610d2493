#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/attributes.h"
#include "base/guard_program.h"
#include "base/signature.h"
#include "base/size_program.h"

namespace symfuse::runtime {

namespace cpu {
struct Kernel;
}
namespace gpu {
struct Kernel;
}

using ValueId = int;  // a position in `Module::values`
constexpr ValueId kNoValue = -1;

/// Something that lies in memory. Its sizes go by their registers: the results of the program `Module::sizes`.
struct Value {
  enum class Source : uint8_t {
    None,      // it is an omitted operand
    Input,     // `index` says which
    Literal,   // `index` is its position in `Module::literals`
    Computed,  // once, by a constant step
    Sizes,     // `index` is its position in `Module::size_tables`
    Kernel,    // `index` is the step
    Library,   // likewise
  };

  Source source = Source::None;
  int index = 0;
  DatumKind kind = DatumKind::None;
  DType dtype = DType::Undefined;
  int bytes = -1;             // the register of a tensor's size
  size_t constant_bytes = 0;  // the same, of a constant
  int slot = -1;              // of a kernel's result, unless it lies in an output of the module
  int node = -1;              // that it comes from, in `Module::nodes`
  /// Of an update: the value that it starts as, and of which its kernel rewrites only some elements.
  ValueId initial = kNoValue;
  /// Whether it lies in the memory of `initial`, which a kernel made and no later step reads.
  bool in_place = false;
  /// An input that takes its place in a run where it would lie in that input's buffer. Its step is then skipped.
  ValueId stand_in = kNoValue;

  bool is_constant() const { return source == Source::Literal || source == Source::Computed; }
};

/// A value under a shape, as it leaves generated code for a library step or the caller.
struct ShapedValue {
  ValueId value = kNoValue;
  std::vector<int> shape;  // registers
};

/// A tensor of sizes that steps read from memory.
struct SizeTable {
  ValueId value = kNoValue;
  std::vector<int> elements;  // registers
};

/// A kernel at a list of sizes. The layers of a model share few of these, and each is planned once for a shape.
struct Instance {
  int kernel = 0;
  std::vector<int> sizes;  // a register for each size variable
  int first_step = 0;
};

struct KernelWork {
  int kernel = 0;       // a position in `Module::kernels`
  int instance = -1;    // none in a constant step, which has no sizes
  int first_check = 0;  // where its index checks start in `Module::checks`
};

struct Module;

/// A call of the function that runtime/library.h knows by this name, or the loop of runtime/recurrence.h.
struct LibraryWork {
  std::string name;
  std::shared_ptr<const Attributes> attributes;
  std::vector<ShapedValue> operands;
  std::vector<std::shared_ptr<const Module>> cells;  // of a recurrence, by direction; they run on the CPU
};

/// One thing that a run does: it launches a kernel, or calls a library function.
struct Step {
  std::variant<KernelWork, LibraryWork> work;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;   // `kNoValue` for a library result that nothing reads
  std::vector<int> nodes;         // that it computes, in `Module::nodes`
  std::vector<ValueId> released;  // what no later step reads, constants and the module's outputs aside

  const KernelWork* kernel() const { return std::get_if<KernelWork>(&work); }
  const LibraryWork* library() const { return std::get_if<LibraryWork>(&work); }
};

/// A kernel's code and launch model for each side that runs it. A step runs on the GPU if its kernel is there, and a
/// constant step always on the CPU.
struct KernelCode {
  std::shared_ptr<const cpu::Kernel> cpu;
  std::shared_ptr<const gpu::Kernel> gpu;
};

/// The inputs that a module serves.
struct Guards {
  std::vector<InputSignature> inputs;
  std::vector<SymbolSource> symbols;
  GuardProgram conditions;  // on the symbols
};

/// A compiled graph: what the compiler ends in, and all that the runtime knows of it. It is plain data, with no IR.
struct Module {
  Guards guards;
  SizeProgram sizes;            // over the symbols
  std::vector<int> size_nodes;  // by register: the first node that needs it

  std::vector<Value> values;
  std::vector<Tensor> literals;
  std::vector<SizeTable> size_tables;
  /// Values with disjoint lifetimes share a slot, which in each run is as large as the largest of them.
  std::vector<std::vector<ValueId>> slots;
  std::vector<ShapedValue> outputs;  // may repeat, and may be inputs or constants

  std::vector<KernelCode> kernels;
  std::vector<Instance> instances;
  std::vector<Step> constant_steps;  // run once, in this order
  std::vector<Step> steps;

  std::vector<std::string> nodes;  // as errors name them, such as "node 'up' (Resize)"
  std::vector<int> checks;         // the node of each index check
};

}  // namespace symfuse::runtime
