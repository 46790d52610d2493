#include "base/thread_pool.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <random>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/target.h"

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

namespace symfuse {
namespace {

using namespace std::chrono_literals;

/// The counts are plain integers, so that ThreadSanitizer checks the pool's ordering.
bool runs_each_task_once(ThreadPool& pool, int64_t task_count, int threads) {
  std::vector<int> runs(task_count);
  std::vector<int> calls_by_worker(std::max(threads, 1));
  pool.for_each(task_count, threads, [&](int64_t begin, int64_t end, int worker) {
    EXPECT_LT(begin, end);
    ++calls_by_worker.at(worker);
    for (int64_t task = begin; task < end; ++task) ++runs.at(task);
  });
  return std::ranges::count(runs, 1) == task_count;
}

/// Never returns unless every thread of the pool takes part.
template <typename Visit>
void gather_all_threads(ThreadPool& pool, const Visit& visit) {
  std::atomic<int> arrived = 0;
  pool.for_each(pool.thread_count(), pool.thread_count(), [&](int64_t, int64_t, int worker) {
    visit(worker);
    ++arrived;
    while (arrived < pool.thread_count()) std::this_thread::yield();
  });
}

void gather_all_threads(ThreadPool& pool) {
  gather_all_threads(pool, [](int) {});
}

TEST(ThreadPool, RunsEachTaskOnce) {
  std::mt19937 random(1);
  for (const int size : {1, 2, 3, 20}) {
    ThreadPool pool(size);
    for (int job = 0; job < 2000; ++job) {
      const auto task_count = static_cast<int64_t>(random() % (job % 2 == 0 ? 10 : 3000));
      ASSERT_TRUE(runs_each_task_once(pool, task_count, static_cast<int>(random() % (size + 2))));
    }
  }
}

TEST(ThreadPool, SleepingWorkersWake) {
  ThreadPool pool(7);
  for (int round = 0; round < 10; ++round) {
    gather_all_threads(pool);
    std::this_thread::sleep_for(round * 300us);
  }
  EXPECT_TRUE(runs_each_task_once(pool, 100, 7));
}

TEST(ThreadPool, OthersTakeOverTheShareOfAStalledThread) {
  ThreadPool pool(2);
  std::atomic<int64_t> done = 0;
  pool.for_each(64, 2, [&](int64_t begin, int64_t end, int) {
    while (begin == 0 && done < 64 - end) std::this_thread::yield();
    EXPECT_LE(end - begin, 16);
    done += end - begin;
  });
  EXPECT_EQ(done, 64);
}

TEST(ThreadPool, ServesSeveralCallersAndNestedJobs) {
  ThreadPool pool(3);
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int job = 0; job < 300; ++job) {
        pool.for_each(4, 3, [&](int64_t, int64_t, int) { EXPECT_TRUE(runs_each_task_once(pool, 50, 3)); });
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST(ThreadPool, SurvivesFork) {
  auto pool = std::make_unique<ThreadPool>(3);
  gather_all_threads(*pool);
  for (const bool uses_pool : {false, true}) {
    const pid_t child = fork();
    if (child == 0) {
#if !defined(__SANITIZE_THREAD__) && !__has_feature(thread_sanitizer)  // which forbids new threads here
      if (uses_pool) gather_all_threads(*pool);
#endif
      pool.reset();
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0) << uses_pool;
  }
  gather_all_threads(*pool);
}

TEST(ThreadPool, DefaultCountFollowsTheAffinityMask) {
  std::thread([] {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(sched_getcpu(), &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof(mask), &mask), 0);
    EXPECT_EQ(ThreadPool(0).thread_count(), 1);
  }).join();
}

TEST(ThreadPool, WorkersFollowTheCallersFloatMode) {
  ThreadPool pool(3);
  for (const bool flushes : {true, false, true, false}) {
    const FloatModeScope mode(FloatMode::of_this_thread(flushes));
    gather_all_threads(pool, [&](int worker) {
      const volatile float least_normal = std::numeric_limits<float>::min();
      EXPECT_EQ(least_normal / 2 == 0, flushes) << worker;
    });
  }
}

TEST(Target, NamesRoundTrip) {
  for (const char* name : {"x86-64", "avx2", "avx512", "neon"}) {
    EXPECT_EQ(to_string(target_named(name).instruction_set), name);
    EXPECT_EQ(target_named(name).l2_bytes, host_target().l2_bytes);
  }
  EXPECT_THROW(target_named("avx3"), Error);
  EXPECT_TRUE(host_can_run(host_target().instruction_set));
  EXPECT_NE(host_can_run(InstructionSet::Neon), host_can_run(InstructionSet::X86Baseline));
}

}  // namespace
}  // namespace symfuse
