// The session's threads, asynchronous runs and streams. The `tsan` preset runs these under ThreadSanitizer.
#include <gtest/gtest.h>
#include <symfuse/symfuse.h>

#include <algorithm>
#include <atomic>
#include <latch>
#include <numeric>
#include <protozero/pbf_writer.hpp>
#include <thread>

namespace symfuse {
namespace {

struct Node {
  const char* op_type;
  std::vector<const char*> inputs;
  const char* output;
};

/// The bytes of an ONNX model from the float32 tensor "x", of any rank, to "y". The numbers are ONNX's field tags.
std::string model_of(const std::vector<Node>& nodes) {
  using Writer = protozero::pbf_writer;
  std::string bytes;
  Writer model(bytes);
  model.add_int64(1, 9);
  Writer(model, 8).add_int64(2, 18);
  Writer graph(model, 7);
  for (const Node& node : nodes) {
    Writer entry(graph, 1);
    for (const char* input : node.inputs) entry.add_string(1, input);
    entry.add_string(2, node.output);
    entry.add_string(4, node.op_type);
  }
  {
    Writer input(graph, 11);
    input.add_string(1, "x");
    Writer type(input, 2);
    Writer(type, 1).add_int64(1, 1);
  }
  Writer(graph, 12).add_string(1, "y");
  graph.commit();
  return bytes;
}

/// Twice the distinct elements, through two execution points.
const std::string kCut = model_of({{"Abs", {"x"}, "a"}, {"Unique", {"a"}, "u"}, {"Add", {"u", "u"}, "y"}});
/// Twice the input, without its axes of size 1.
const std::string kSqueeze = model_of({{"Squeeze", {"x"}, "s"}, {"Add", {"s", "s"}, "y"}});
const Options kOptions = {{"ge.graph_compiler_cache_dir", ""}, {"intra_op_num_threads", "2"}};

Tensor counting(std::vector<int64_t> shape) {
  Tensor tensor(DType::Float32, std::move(shape));
  std::iota(tensor.elements<float>().begin(), tensor.elements<float>().end(), 0.0F);
  return tensor;
}

bool is_doubled(const Outputs& outputs, int64_t count) {
  return outputs.size() == 1 &&
         std::ranges::equal(std::get<Tensor>(outputs[0]).elements<float>(), counting({count}).elements<float>(), {}, {},
                            [](float element) { return 2 * element; });
}

template <typename Body>
void on_threads(int count, const Body& body) {
  std::latch start(count);
  std::vector<std::jthread> threads;
  for (int number = 0; number < count; ++number) {
    threads.emplace_back([&, number] {
      start.arrive_and_wait();
      body(number);
    });
  }
}

TEST(Session, ColdThreadsCompileEachVariantOnce) {
  Session session(kOptions);
  session.add_graph_from_bytes(1, kCut);
  on_threads(8, [&](int number) {
    for (int64_t count = number; count < 100; count += 8) {
      EXPECT_TRUE(is_doubled(session.run_graph(1, {counting({count})}), count));
      EXPECT_GE(session.summary(1).compilations, 2);
    }
  });
  EXPECT_EQ(session.summary(1).compilations, 2);
}

TEST(Session, VariantsInUseOutliveEviction) {
  Session session(kOptions);
  session.add_graph_from_bytes(1, kSqueeze, {{"guard_cache_size", "1"}});
  on_threads(4, [&](int number) {
    const Tensor x = counting({number % 2 == 0 ? 1 : 2, 100000});
    for (int round = 0; round < 5; ++round)
      EXPECT_TRUE(is_doubled(session.run_graph(1, {x.view()}), x.element_count()));
  });
  EXPECT_GE(session.summary(1).compilations, 2);
}

TEST(Session, RunsWriteIntoOutputBuffers) {
  Session session(kOptions);
  session.add_graph_from_bytes(1, kCut);
  const Tensor x = counting({9});
  const Tensor y(DType::Float32, {9});
  const std::vector<Datum> inputs = {x};
  const auto memory_of = [](const Outputs& outputs) { return std::get<Tensor>(outputs[0]).data(); };
  EXPECT_EQ(memory_of(session.run(1, inputs, {.output_buffers = {{y}}})), y.data());
  EXPECT_TRUE(is_doubled({y}, 9));
  EXPECT_EQ(session.summary(1).output_copy_bytes, 0);

  const Tensor small(DType::Float32, {2});
  EXPECT_THROW(session.run(1, inputs, {.output_buffers = {{small}}}), Error);
  EXPECT_THROW(session.run(1, inputs, {.output_buffers = {{y}, {small}}}), Error);
  EXPECT_THROW(session.run(1, inputs, {.output_buffers = {{Tensor(DType::Float32, {9}, nullptr, nullptr)}}}), Error);
  EXPECT_TRUE(is_doubled(session.run(1, inputs, {.output_buffers = {{small, true}}}), 9));

  std::latch done(1);
  session.run_async(1, {x}, [&](auto, auto) { done.count_down(); }, {.output_buffers = {{x}}});
  done.wait();
  EXPECT_TRUE(is_doubled({x}, 9));
}

TEST(Session, StreamsKeepTheirOrderAndDoNotBlockEachOther) {
  Session session(kOptions);
  session.add_graph_from_bytes(1, kCut);
  const Stream held = session.create_stream();
  const Stream free = session.create_stream();
  std::latch release(1);
  session.run_graph_with_stream_async(1, held, {counting({1})}, [&](auto, auto) { release.wait(); });

  const Tensor wrong(DType::Int32, {1});
  const Tensor right = counting({9});
  std::vector<int> order;
  for (int k = 0; k < 20; ++k) {
    const auto note = [&, k](const Outputs& outputs, const std::exception_ptr& error) {
      order.push_back(k);
      EXPECT_TRUE(k == 5 ? error != nullptr : is_doubled(outputs, 9));
      EXPECT_THROW(free.synchronize(), Error);
    };
    session.run_graph_with_stream_async(1, free, {(k == 5 ? wrong : right).view()}, note);
  }
  free.synchronize();
  EXPECT_EQ(order.size(), 20U);
  EXPECT_TRUE(std::ranges::is_sorted(order));
  release.count_down();
  held.synchronize();
}

TEST(Session, AStreamOutlivesACallbackThatThrows) {
  Session session(kOptions);
  session.add_graph_from_bytes(1, kSqueeze);
  const Stream stream = session.create_stream();
  int calls = 0;
  const auto throwing = [&](auto, auto) {
    if (++calls == 1) throw std::runtime_error("on purpose");
    throw std::monostate();
  };
  for (int k = 0; k < 3; ++k) session.run_graph_with_stream_async(1, stream, {counting({2})}, throwing);
  stream.synchronize();
  EXPECT_EQ(calls, 3);
}

TEST(Session, EndingWaitsForRunsAndThoseThatTheyAdd) {
  std::atomic<int> right = 0;
  {
    Session session(kOptions);
    session.add_graph_from_bytes(1, kCut);
    const auto count = [&](const Outputs& outputs, auto) { right += is_doubled(outputs, 7) ? 1 : 0; };
    for (int k = 0; k < 10; ++k) {
      session.run_graph_async(1, {counting({7})}, [&session, count](const Outputs& outputs, const auto& error) {
        count(outputs, error);
        session.run_graph_async(1, {counting({7})}, count);
      });
    }
  }
  EXPECT_EQ(right, 20);
}

TEST(Session, RemovingRacesWithRuns) {
  Session session(kOptions);
  session.add_graph_from_bytes(1, kCut);
  std::latch running(3);
  on_threads(4, [&](int number) {
    if (number == 0) {
      running.wait();
      return session.remove_graph(1);
    }
    try {
      for (bool first = true;; first = false) {
        EXPECT_TRUE(is_doubled(session.run_graph(1, {counting({50})}), 50));
        if (first) running.count_down();
      }
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::NotFound);
    }
  });
}

TEST(Session, ACallbackMayRemoveItsGraphAndEndItsSession) {
  auto session = std::make_unique<Session>(kOptions);
  session->add_graph_from_bytes(1, kSqueeze);
  const Stream stream = session->create_stream();
  std::latch queued(1);
  bool later_run_was_right = false;
  session->run_graph_with_stream_async(1, stream, {counting({3})}, [&](auto, auto) {
    queued.wait();
    session->remove_graph(1);
    session.reset();
  });
  session->run_graph_with_stream_async(
      1, stream, {counting({4})}, [&](const Outputs& outputs, auto) { later_run_was_right = is_doubled(outputs, 4); });
  queued.count_down();
  stream.synchronize();
  EXPECT_TRUE(later_run_was_right);
}

TEST(Session, CompilesFromShapesAloneButDoesNotRunOnThem) {
  Session session(kOptions);
  session.add_graph_from_bytes(1, kSqueeze);
  const Tensor shape_only(DType::Float32, {1, 6}, nullptr, nullptr);
  session.compile_graph(1, {shape_only});
  EXPECT_EQ(session.summary(1).output_shape_hints[0], std::vector<int64_t>{6});
  EXPECT_THROW(session.run_graph(1, {shape_only}), Error);
}

}  // namespace
}  // namespace symfuse
