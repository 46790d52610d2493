#include "runtime/modules.h"

namespace symfuse::runtime {
namespace {

class Destined : public ModuleTest {
 protected:
  /// Whether the only output was written straight into the buffer of the only input, which holds 1, 2, 3.
  bool lands_in_its_input(ValueId output, const Floats& expected) {
    const Tensor buffer = tensor_of({1, 2, 3});
    const Data outputs = run(*link({output}), {buffer}, std::array{Destination{&buffer}});
    EXPECT_EQ(floats_of(outputs[0]), expected);
    if (address_of(outputs[0]) == buffer.data()) return true;
    EXPECT_EQ(floats_of(buffer), (Floats{1, 2, 3}));
    return false;
  }
};

TEST_F(Destined, KernelsAndCopiesWriteIntoTheCallersBuffers) {
  const ValueId x = input();
  const ValueId y = apply<reverse>({x});
  const auto executable = link({y, y, x});
  const std::array buffers = {tensor_of({0, 0}), tensor_of({0, 0}), tensor_of({0, 0})};
  const auto destinations = mapped(buffers, [](const Tensor& buffer) { return Destination{&buffer}; });
  const Data outputs = run(*executable, {tensor_of({1, 2})}, destinations);
  EXPECT_EQ(mapped(outputs, address_of), mapped(buffers, address_of));
  // A later run without destinations leaves them alone.
  run(*executable, {tensor_of({3, 4})});
  EXPECT_EQ(mapped(buffers, floats_of), (std::vector<Floats>{{2, 1}, {2, 1}, {1, 2}}));
}

TEST_F(Destined, AnInputThatIsDeadGivesItsBuffer) {
  const ValueId x = input();
  EXPECT_TRUE(lands_in_its_input(apply<reverse>({apply<add>({x, x})}), {6, 4, 2}));
}

TEST_F(Destined, AnInputThatTheKernelReadsDoesNot) {
  EXPECT_FALSE(lands_in_its_input(apply<reverse>({input()}), {3, 2, 1}));
}

TEST_F(Destined, AnInputThatALaterStepReadsDoesNot) {
  const ValueId x = input();
  const ValueId output = apply<reverse>({apply<add>({x, x})});
  apply<reverse>({x});
  EXPECT_FALSE(lands_in_its_input(output, {6, 4, 2}));
}

TEST_F(Destined, AnInputThatIsTheOutputStaysWhereItIs) { EXPECT_TRUE(lands_in_its_input(input(), {1, 2, 3})); }

TEST_F(Destined, AWrongBufferIsRefusedBeforeAnythingIsWritten) {
  const ValueId first = apply<reverse>({input()});
  const auto executable = link({first, apply<reverse>({first})});
  const Tensor fitting = tensor_of({0, 0});
  const Tensor shorter = tensor_of({0});
  EXPECT_EQ(
      failure(*executable, {tensor_of({1, 2})}, std::array{Destination{&fitting, "a"}, Destination{&shorter, "b"}}),
      "INVALID_ARGUMENT node 1: output 'b' is float32 with shape [2], but its buffer is float32 with shape [1]");
  EXPECT_EQ(floats_of(fitting), (Floats{0, 0}));
}

/// Adds 100 to the first element.
void bump(float* const* a, int64_t /*length*/, int64_t k, IndexFault& /*fault*/) {
  if (k == 0) a[1][0] += 100;
}

class Updated : public Destined {
 protected:
  ValueId update(ValueId initial) {
    const ValueId value = apply<bump>({initial});
    module_.values[value].initial = initial;
    module_.values[value].in_place = module_.values[initial].source == Source::Kernel;
    return value;
  }
};

TEST_F(Updated, AChainWorksInTheBufferOfItsInput) {
  EXPECT_TRUE(lands_in_its_input(update(update(input())), {201, 2, 3}));
}

TEST_F(Updated, AnInputThatALaterStepReadsIsCopied) {
  const ValueId x = input();
  const ValueId output = update(x);
  apply<reverse>({x});
  EXPECT_FALSE(lands_in_its_input(output, {101, 2, 3}));
}

TEST_F(Updated, AnUnboundInputAndAConstantAreCopied) {
  const Tensor weights = tensor_of({7, 8});
  const auto executable = link({update(input()), update(literal(weights))});
  const Data inputs{tensor_of({1, 2})};
  for (int k = 0; k < 2; ++k)
    EXPECT_EQ(mapped(run(*executable, inputs), floats_of), (std::vector<Floats>{{101, 2}, {107, 8}}));
}

TEST_F(Updated, AStandInServesOnlyInItsOwnBuffer) {
  const ValueId x = input();
  const ValueId start = apply<reverse>({x});
  module_.values[start].stand_in = x;
  const auto executable = link({update(start)});
  const Tensor buffer = tensor_of({1, 2, 3});
  const Tensor other = tensor_of({0, 0, 0});
  run(*executable, {buffer}, std::array{Destination{&buffer}});
  EXPECT_EQ(floats_of(buffer), (Floats{101, 2, 3}));
  run(*executable, {buffer}, std::array{Destination{&other}});
  EXPECT_EQ(floats_of(other), (Floats{103, 2, 101}));
}

TEST_F(Updated, TheTunerAppliesItOnce) {
  const auto forget = [](const std::string& /*key*/) { return std::optional<std::string>(); };
  backend_ = cpu::make_backend(std::make_shared<cpu::Tuner>(cpu::Tuner::Memory{forget, [](auto&, auto&) {}}));
  EXPECT_TRUE(lands_in_its_input(update(input()), {101, 2, 3}));
}

}  // namespace
}  // namespace symfuse::runtime
