#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace llvm {
class Module;
}

/// The layers of a model often have code that differs only in sizes, strides and offsets. Such code is compiled once,
/// and reads the numbers that differ from a table. It does the same arithmetic, so no result depends on the sharing.
namespace symfuse::codegen::cpu {

/// The array of int64 that shared code reads. It is all zeros in the object file.
constexpr const char* kParameterTable = "parameters";

/// A module as it was emitted, taken apart.
struct Outline {
  /// A hash of all but the numbers. Empty if the module holds something that is not known to be compared in full.
  std::string form;
  std::vector<int64_t> numbers;
  size_t instructions = 0;
};

Outline outline_of(const llvm::Module& module);

/// Makes a module serve all these outlines, which have its form, and gives the parameter table of each. What is equal
/// in all of them stays a constant, and so does whatever follows from that.
std::vector<std::vector<int64_t>> share_among(llvm::Module& module, std::span<const Outline* const> outlines);

}  // namespace symfuse::codegen::cpu
