// Enough of CUDA C++ to run symfuse's kernels on the host. Blocks run in turn, and a block's threads are coroutines.
#include <math.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

namespace mock {

constexpr int kMostThreads = 1024;
constexpr int kWarp = 32;

struct Index {
  unsigned x;
};
static Index thread, block;
static ucontext_t scheduler, contexts[kMostThreads];

/// As on a GPU, threads that have returned are not waited for.
struct Barrier {
  int members, arrived, round;

  void open_if_full() {
    if (arrived == members) arrived = 0, ++round;
  }
  void wait() {
    const int mine = round;
    ++arrived;
    open_if_full();
    while (round == mine) swapcontext(&contexts[thread.x], &scheduler);
  }
  void leave() {
    --members;
    open_if_full();
  }
};
static Barrier all, warps[kMostThreads / kWarp];

/// Gives the value of another lane of the warp.
template <typename T>
T exchange(T value, unsigned lane) {
  static T values[kMostThreads];
  values[thread.x] = value;
  warps[thread.x / kWarp].wait();
  value = values[thread.x / kWarp * kWarp + lane % kWarp];
  warps[thread.x / kWarp].wait();
  return value;
}

struct Argument {
  long bits;
  template <typename T>
  operator T() const {
    return (T)bits;
  }
};

static void (*kernel)();
static bool has_returned[kMostThreads];

inline void run_thread() {
  kernel();
  has_returned[thread.x] = true;
  all.leave();
  warps[thread.x / kWarp].leave();
}

inline void run_block(unsigned threads) {
  static char stacks[kMostThreads][1 << 16];
  all = {(int)threads};
  for (unsigned k = 0; k < threads; ++k) {
    warps[k / kWarp] = {kWarp};
    has_returned[k] = false;
    getcontext(&contexts[k]);
    contexts[k].uc_stack = {stacks[k], 0, sizeof stacks[k]};
    contexts[k].uc_link = &scheduler;
    makecontext(&contexts[k], run_thread, 0);
  }
  while (all.members > 0) {
    for (thread.x = 0; thread.x < threads; ++thread.x) {
      if (!has_returned[thread.x]) swapcontext(&scheduler, &contexts[thread.x]);
    }
  }
}

inline void run_grid(void (*call)(), unsigned blocks, unsigned threads, bool threads_meet) {
  kernel = call;
  for (block.x = 0; block.x < blocks; ++block.x) {
    if (threads_meet) run_block(threads);
    for (thread.x = 0; thread.x < threads && !threads_meet; ++thread.x) call();
  }
}

}  // namespace mock

#define threadIdx mock::thread
#define blockIdx mock::block
#define __syncthreads() mock::all.wait()
#define __shfl_xor_sync(mask, value, distance) mock::exchange(value, threadIdx.x ^ (distance))
#define __clz(x) __builtin_clz(x)
#define __uint_as_float(x) __builtin_bit_cast(float, x)
#define __float_as_uint(x) __builtin_bit_cast(unsigned, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
#define atomicAdd(place, value) __sync_fetch_and_add(place, value)
#define atomicCAS(place, expected, value) __sync_val_compare_and_swap(place, expected, value)
