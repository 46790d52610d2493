#include <atomic>
#include <cstdlib>
#include <new>
#include <numeric>
#include <thread>

#include "runtime/modules.h"

namespace {
thread_local int allocation_count = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++allocation_count;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace symfuse::runtime {
namespace {

using Interpreter = ModuleTest;

Floats ramp(int64_t length) {
  Floats elements(length);
  std::iota(elements.begin(), elements.end(), 0.0F);
  return elements;
}

TEST_F(Interpreter, RunsStepsAtChangingSizesFromManyThreads) {
  const ValueId x = input();
  const auto executable = link({apply<add>({apply<reverse>({x}), x})});
  const auto work = [&] {
    for (const int64_t length : {5, 0, 100000, 1, 5}) {
      EXPECT_EQ(floats_of(run(*executable, {tensor_of(ramp(length))})[0]), Floats(length, length - 1));
    }
  };
  std::thread other(work);
  work();
  other.join();
  EXPECT_EQ(executable->feature_memory_bytes(std::array{int64_t{1024}}, 2), 4096);
}

TEST_F(Interpreter, OutputsShareMemoryWithNothing) {
  const Tensor weights = tensor_of({7, 8});
  const ValueId x = input();
  const ValueId y = apply<reverse>({x});
  const Data inputs{tensor_of({1, 2})};
  const Data outputs = run(*link({y, y, x, literal(weights)}), inputs);
  EXPECT_EQ(mapped(outputs, floats_of), (std::vector<Floats>{{2, 1}, {2, 1}, {1, 2}, {7, 8}}));
  EXPECT_NE(address_of(outputs[0]), address_of(outputs[1]));
  EXPECT_NE(address_of(outputs[2]), address_of(inputs[0]));
  EXPECT_NE(address_of(outputs[3]), weights.data());
}

TEST_F(Interpreter, ASteadyRunAllocatesOnlyItsOutputs) {
  const ValueId x = input();
  ValueId sum = x;
  for (int k = 0; k < 20; ++k) sum = apply<add>({sum, x});
  const auto executable = link({sum});
  const Data inputs{tensor_of({1, 2})};
  run(*executable, inputs);
  const auto allocations_of = [](const auto& action) {
    const int before = allocation_count;
    action();
    return allocation_count - before;
  };
  const int for_outputs = allocations_of([&] { Data(1)[0] = Tensor(DType::Float32, {2}); });
  EXPECT_GT(for_outputs, 0);
  EXPECT_LE(allocations_of([&] { run(*executable, inputs); }), for_outputs);
}

TEST_F(Interpreter, ALibraryResultIsReleasedAfterItsLastUse) {
  std::weak_ptr<const void> memory;
  const auto make = [&](std::span<const Datum> operands) {
    const Tensor copy = tensor_of(floats_of(operands[0]));
    memory = copy.owner();
    return Data{copy};
  };
  const auto look = [&](std::span<const Datum> /*operands*/) { return Data{tensor_of({memory.expired() ? 1.0F : 0})}; };
  const ValueId made = call(make, input());
  const ValueId read = apply<reverse>({made});
  module_.steps.back().released = {made};
  EXPECT_EQ(floats_of(run(*link({call(look, read)}), {tensor_of({5})})[0]), Floats{1});
}

std::atomic<int> packings = 0;

void pack_doubled(const KernelCall* call, int64_t /*begin*/, int64_t /*end*/, void* /*scratch*/) {
  ++packings;
  for (const int k : {0, 1}) static_cast<float*>(call->arrays[1])[k] = 2 * static_cast<float*>(call->arrays[0])[k];
}

TEST_F(Interpreter, WeightsArePackedOnceForAllRunsAndModules) {
  constexpr ArrayRef kPacked{ArrayRef::Kind::Constant, 0};
  cpu::Kernel kernel = kernel_of<add>(2);
  kernel.model.cases[0].groups[0].inputs[1] = kPacked;
  kernel.model.constant_bytes = {8};
  kernel.model.packing = {{.inputs = {{ArrayRef::Kind::Data, 1}},
                           .outputs = {kPacked},
                           .extents = {{{.immediate = 1}}},
                           .scratch = {{{.immediate = 0}}}}};
  kernel.code.packing = {pack_doubled};
  const ValueId y = kernel_step(kernel, {input(), literal(tensor_of({10, 20}))});
  const std::array executables = {link({y}), link({y})};
  packings = 0;
  for (const int k : {0, 0, 1}) EXPECT_EQ(floats_of(run(*executables[k], {tensor_of({1, 2})})[0]), (Floats{21, 42}));
  EXPECT_EQ(packings, 1);
}

TEST_F(Interpreter, GuardsRefuseOrFail) {
  input();
  module_.guards.conditions = {{{{.opcode = Opcode::Symbol}, {.immediate = 3}, {.immediate = 1}}},
                               {{GuardKind::Assertion, 0, Relation::LessEqual, 1, "node 0", "n <= 3", "it must fit"},
                                {GuardKind::Expectation, 0, Relation::NotEqual, 2}}};
  SymbolValues symbols;
  EXPECT_TRUE(accepts(module_.guards, Data{tensor_of({1, 2})}, symbols));
  EXPECT_EQ(symbols.values()[0], 2);
  EXPECT_FALSE(accepts(module_.guards, Data{tensor_of({1})}, symbols));
  EXPECT_FALSE(accepts(module_.guards, Data{Tensor(DType::Int32, {2})}, symbols));
  EXPECT_FALSE(accepts(module_.guards, {}, symbols));
  EXPECT_EQ(failure(*link({}), {tensor_of(ramp(4))}),
            "INVALID_ARGUMENT node 0: it must fit: expected n <= 3, but got 4 and 3");
}

}  // namespace
}  // namespace symfuse::runtime
