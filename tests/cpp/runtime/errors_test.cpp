// Every error of a run names its node, and the next run works.
#include <new>

#include "runtime/modules.h"

namespace symfuse::runtime {
namespace {

class RunErrors : public ModuleTest {
 protected:
  /// The input's length times this factor.
  int scaled_length(int64_t factor, int node) {
    return add_size({.opcode = Opcode::Multiply, .operands = {kLength, add_size({.immediate = factor})}}, node);
  }

  /// Of three reversals, the second claims this many bytes for each element.
  std::string failure_with_bytes(int64_t factor) {
    const ValueId middle = apply<reverse>({apply<reverse>({input()})});
    module_.values[middle].bytes = scaled_length(factor, 1);
    const auto executable = link({apply<reverse>({middle})});
    std::string text = failure(*executable, {tensor_of({1, 2, 3, 4})});
    EXPECT_EQ(floats_of(run(*executable, {tensor_of({})})[0]), Floats());
    return text;
  }
};

TEST_F(RunErrors, ASizeThatOverflows) {
  EXPECT_EQ(failure_with_bytes(INT64_MAX),
            "OUT_OF_MEMORY node 1: a size overflows 64 bits when the symbolic sizes are [4]");
}

TEST_F(RunErrors, ANegativeSize) {
  EXPECT_EQ(failure_with_bytes(-4), "INVALID_ARGUMENT node 1: its result has a negative size");
}

TEST_F(RunErrors, ASizeThatNoTensorCanHave) {
  EXPECT_EQ(failure_with_bytes(kMostSize), "OUT_OF_MEMORY node 1: its result would need 1152921504606846976 bytes");
}

TEST_F(RunErrors, AnIntermediateThatDoesNotFit) {
  EXPECT_TRUE(failure_with_bytes(int64_t{1} << 50).starts_with("OUT_OF_MEMORY node 1: cannot allocate"));
}

TEST_F(RunErrors, AWorkspaceThatDoesNotFit) {
  cpu::Kernel kernel = kernel_of<reverse>(1);
  kernel.model.cases[0].workspaces = {{{.immediate = int64_t{1} << 50}}};
  kernel.model.cases[0].workspace_bytes = {0};
  const auto executable = link({apply<reverse>({kernel_step(kernel, {apply<reverse>({input()})})})});
  EXPECT_TRUE(failure(*executable, {tensor_of({1})}).starts_with("OUT_OF_MEMORY node 1: cannot allocate"));
}

TEST_F(RunErrors, AnIndexOutOfRange) {
  const ValueId x = input();
  const auto executable = link({apply<gather>({apply<reverse>({x}), x})});
  EXPECT_EQ(failure(*executable, {tensor_of({0, 7})}),
            "INVALID_ARGUMENT node 1: the index 7 is out of range for a size of 2");
  EXPECT_EQ(floats_of(run(*executable, {tensor_of({0, 1})})[0]), (Floats{1, 0}));
}

TEST_F(RunErrors, ALibraryStepThatRunsOutOfMemory) {
  const auto exhaust = [](std::span<const Datum> /*operands*/) -> Data { throw std::bad_alloc(); };
  EXPECT_EQ(failure(*link({call(exhaust, input())}), {tensor_of({1})}), "OUT_OF_MEMORY node 0: out of memory");
}

TEST_F(RunErrors, ALibraryResultOfAnotherSize) {
  const auto wrong = [](std::span<const Datum> /*operands*/) { return Data{tensor_of({1, 2})}; };
  EXPECT_EQ(failure(*link({call(wrong, input())}), {tensor_of({1})}),
            "INVALID_GRAPH node 0: result 0 does not have the type and size that the graph implies");
}

}  // namespace
}  // namespace symfuse::runtime
