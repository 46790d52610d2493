// Programs written against release 0.1.0 keep compiling. Members may be added to the ends of its structs and enums.
#include <gtest/gtest.h>

#include <concepts>

#include "symfuse/symfuse.h"

namespace symfuse {
namespace {

using std::string;
using std::vector;
using Shape = vector<int64_t>;
using Texts = vector<string>;
using Time = std::chrono::steady_clock::time_point;

/// Compiles only if one overload has exactly this signature.
template <typename Signature, typename Class>
constexpr bool has(Signature Class::* /*member*/) {
  return true;
}
template <typename Signature>
constexpr bool has(Signature* /*function*/) {
  return true;
}

template <typename Enum>
constexpr bool count_from_zero(std::initializer_list<Enum> values) {
  int next = 0;
  for (const Enum value : values) {
    if (static_cast<int>(value) != next++) return false;
  }
  return true;
}

using enum DType;
static_assert(count_from_zero({Undefined,      Float32,    UInt8,          Int8,       UInt16,    Int16,
                               Int32,          Int64,      String,         Bool,       Float16,   Float64,
                               UInt32,         UInt64,     Complex64,      Complex128, BFloat16,  Float8E4M3FN,
                               Float8E4M3FNUZ, Float8E5M2, Float8E5M2FNUZ, UInt4,      Int4,      Float4E2M1,
                               Float8E8M0,     UInt2,      Int2,           Float6E2M3, Float6E3M2}));
static_assert(count_from_zero({ErrorCode::InvalidArgument, ErrorCode::InvalidGraph, ErrorCode::NotFound,
                               ErrorCode::Unsupported, ErrorCode::OutOfMemory, ErrorCode::DeviceError,
                               ErrorCode::Internal}));
static_assert(count_from_zero({Placement::Host, Placement::Cuda, Placement::OpenCL}));
static_assert(count_from_zero({RunGraphMode::Unset, RunGraphMode::Sync, RunGraphMode::Async, RunGraphMode::Stream}));

static_assert(has<std::string_view(DType)>(&to_string) && has<const char*(ErrorCode)>(&to_string));
static_assert(has<size_t(DType)>(&element_size));
static_assert(std::derived_from<Error, std::runtime_error> && std::constructible_from<Error, ErrorCode, string>);
static_assert(has<ErrorCode() const>(&Error::code));

static_assert(std::same_as<Options, std::map<string, string>>);
static_assert(std::same_as<Sequence, vector<Tensor>> && std::same_as<Outputs, vector<Datum>>);
static_assert(std::same_as<std::variant_alternative_t<0, Datum>, std::monostate>);
static_assert(std::same_as<std::variant_alternative_t<1, Datum>, Tensor>);
static_assert(std::same_as<std::variant_alternative_t<2, Datum>, Sequence>);
static_assert(std::same_as<RunCallback, std::function<void(Outputs, std::exception_ptr)>>);

static_assert(std::semiregular<Tensor> && std::constructible_from<Tensor, DType, Shape>);
static_assert(std::constructible_from<Tensor, DType, Shape, void*, std::shared_ptr<const void>>);
static_assert(std::constructible_from<Tensor, DType, Shape, void*, std::shared_ptr<const void>, Placement>);
static_assert(has<Tensor(const TensorView&)>(&Tensor::copy_of) && has<Tensor(const TensorView&)>(&Tensor::borrow));
static_assert(has<DType() const>(&Tensor::dtype) && has<const Shape&() const>(&Tensor::shape));
static_assert(has<int() const>(&Tensor::rank) && has<int64_t() const>(&Tensor::element_count));
static_assert(has<size_t() const>(&Tensor::byte_size) && has<Placement() const>(&Tensor::placement));
static_assert(has<const std::shared_ptr<const void>&() const>(&Tensor::owner) && has<void*() const>(&Tensor::data));
static_assert(has<std::span<float>() const>(&Tensor::elements<float>) && has<TensorView() const>(&Tensor::view));
static_assert(has<Tensor(Shape) const>(&Tensor::reshaped) && has<Tensor() const>(&Tensor::owned));

static_assert(std::semiregular<Inputs> && has<std::span<const Datum>() const>(&Inputs::values));
static_assert(std::convertible_to<vector<Datum>, Inputs> && std::convertible_to<vector<Tensor>, Inputs>);
static_assert(std::convertible_to<vector<TensorView>, Inputs>);
static_assert(std::convertible_to<std::initializer_list<Tensor>, Inputs>);
static_assert(std::convertible_to<std::initializer_list<TensorView>, Inputs>);
static_assert(std::copyable<Stream> && has<void() const>(&Stream::synchronize));

static_assert(std::default_initializable<Session> && std::constructible_from<Session, Options>);
static_assert(std::constructible_from<Session, Options, std::string_view>);
static_assert(has<Texts()>(&Session::available_devices));
static_assert(has<void(uint32_t, const string&, const Options&)>(&Session::add_graph));
static_assert(has<void(uint32_t, std::string_view, const Options&)>(&Session::add_graph_from_bytes));
static_assert(has<void(uint32_t)>(&Session::remove_graph) && has<void(uint32_t)>(&Session::load_graph));
static_assert(has<void(uint32_t), Session>(&Session::compile_graph));
static_assert(has<void(uint32_t, const Inputs&), Session>(&Session::compile_graph));
static_assert(has<Outputs(uint32_t, const Inputs&)>(&Session::run_graph));
static_assert(has<void(uint32_t, Inputs, RunCallback)>(&Session::run_graph_async));
static_assert(has<void(uint32_t, const Stream&, Inputs, RunCallback)>(&Session::run_graph_with_stream_async));
static_assert(has<Stream()>(&Session::create_stream));
static_assert(has<RunGraphMode(uint32_t) const>(&Session::get_run_graph_mode));
static_assert(has<void(uint32_t, RunGraphMode)>(&Session::set_run_graph_mode));
static_assert(has<Outputs(uint32_t, std::span<const Datum>, const RunOptions&)>(&Session::run));
static_assert(has<void(uint32_t, Inputs, RunCallback, RunOptions)>(&Session::run_async));
static_assert(has<void(uint32_t, std::span<std::byte>)>(&Session::set_graph_const_memory_base));
static_assert(has<void(uint32_t, std::span<std::byte>)>(&Session::update_graph_feature_memory_base));
static_assert(has<GraphInfo(uint32_t) const>(&Session::graph_info) && has<Summary(uint32_t) const>(&Session::summary));
static_assert(has<vector<NodeInfo>(uint32_t) const>(&Session::graph_nodes));

/// The arguments that had defaults may still be left out.
template <typename S>
concept HasDefaults = requires(S& session, std::span<const Datum> inputs) {
  session.add_graph(1, "model.onnx");
  session.add_graph_from_bytes(1, "");
  session.run(1, inputs);
  session.run_async(1, Inputs(), RunCallback());
};
static_assert(HasDefaults<Session>);

static_assert(has<DType>(&TensorView::dtype) && has<std::span<const int64_t>>(&TensorView::shape));
static_assert(has<const void*>(&TensorView::data) && has<Placement>(&TensorView::placement));
static_assert(has<Texts>(&RunOptions::outputs) && has<vector<StepProfile>*>(&RunOptions::profile));
static_assert(has<int64_t>(&DimensionInfo::size) && has<string>(&DimensionInfo::name));
static_assert(has<string>(&ValueInfo::name) && has<DType>(&ValueInfo::dtype) && has<bool>(&ValueInfo::sequence));
static_assert(has<bool>(&ValueInfo::optional) && has<std::optional<vector<DimensionInfo>>>(&ValueInfo::shape));
static_assert(has<vector<ValueInfo>>(&GraphInfo::inputs) && has<vector<ValueInfo>>(&GraphInfo::outputs));
static_assert(has<vector<ValueInfo>>(&GraphInfo::overridable_initializers) && has<string>(&GraphInfo::producer_name));
static_assert(has<string>(&GraphInfo::graph_name) && has<string>(&GraphInfo::domain));
static_assert(has<string>(&GraphInfo::description) && has<string>(&GraphInfo::graph_description));
static_assert(has<int64_t>(&GraphInfo::version) && has<std::map<string, string>>(&GraphInfo::custom_metadata));
static_assert(has<string>(&NodeInfo::name) && has<string>(&NodeInfo::op_type) && has<Texts>(&NodeInfo::inputs));
static_assert(has<Texts>(&NodeInfo::outputs) && has<Texts>(&NodeInfo::output_types));
static_assert(has<string>(&Summary::mode) && has<string>(&Summary::device) && has<int>(&Summary::execution_points));
static_assert(has<int64_t>(&Summary::compilations) && has<int>(&Summary::kernels));
static_assert(has<vector<Texts>>(&Summary::fused_groups) && has<int>(&Summary::kernels_built));
static_assert(has<int>(&Summary::kernels_from_cache) && has<vector<std::optional<Texts>>>(&Summary::output_shapes));
static_assert(has<vector<std::optional<Shape>>>(&Summary::output_shape_hints) && has<Texts>(&Summary::guards));
static_assert(has<Texts>(&Summary::recompile_reasons) && has<vector<int>>(&Summary::host_inputs));
static_assert(has<int64_t>(&Summary::host_to_device_bytes) && has<int64_t>(&Summary::host_step_bytes));
static_assert(has<int64_t>(&Summary::const_memory_bytes) && has<int64_t>(&Summary::feature_memory_bytes));
static_assert(has<string>(&StepProfile::name) && has<Texts>(&StepProfile::nodes) && has<Texts>(&StepProfile::refusals));
static_assert(has<string>(&StepProfile::schedule) && has<Time>(&StepProfile::begin) && has<Time>(&StepProfile::end));
static_assert(has<std::function<string()>>(&StepProfile::script) && has<std::function<string()>>(&StepProfile::code));

TEST(FirstRelease, StructsThatCallersFillKeepTheirOrder) {
  const Shape shape = {1};
  const float element = 2;
  const TensorView view{Float32, shape, &element, Placement::Host};
  EXPECT_EQ(Tensor::copy_of(view).elements<float>()[0], element);
  vector<StepProfile> steps;
  const RunOptions options{{"y"}, &steps};
  EXPECT_EQ(options.outputs, Texts{"y"});
  EXPECT_EQ(options.profile, &steps);
}

TEST(FirstRelease, ErrorCodesKeepTheirNames) {
  const Texts names = {"INVALID_ARGUMENT", "INVALID_GRAPH", "NOT_FOUND", "UNSUPPORTED",
                       "OUT_OF_MEMORY",    "DEVICE_ERROR",  "INTERNAL"};
  for (size_t code = 0; code < names.size(); ++code) EXPECT_EQ(to_string(static_cast<ErrorCode>(code)), names[code]);
}

}  // namespace
}  // namespace symfuse
