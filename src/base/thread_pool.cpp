#include "base/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <system_error>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/system.h"

namespace symfuse {
namespace {

using namespace std::chrono_literals;

constexpr size_t kCacheLinePair = 128;  // processors fetch lines two at a time
constexpr int kMostThreads = 1024;
constexpr int kMostChunks = 5;
/// How many shares a worker looks at, its own included. The caller looks at all.
constexpr int kMostSharesVisited = 8;
constexpr auto kSpinBeforeYielding = 20us;
constexpr auto kSpinBeforeSleeping = 1ms;
constexpr auto kCallerSpinBeforeNapping = 10ms;

void relax_core() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

/// Whether the condition came true in time. It soon starts to yield, since the thread that it waits for may need
/// this very core.
template <typename Condition>
bool spin_until(std::chrono::nanoseconds patience, Condition condition) {
  const auto briefly = [&] {
    for (int turn = 0; turn < 64; ++turn) {
      if (condition()) return true;
      relax_core();
    }
    return false;
  };
  if (briefly()) return true;
  const auto start = std::chrono::steady_clock::now();
  while (!briefly()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > patience) return false;
    if (waited > kSpinBeforeYielding) std::this_thread::yield();
  }
  return true;
}

/// What a thread must know of a job before it holds a chunk of it, in one word so that it is read at once.
struct Announcement {
  uint64_t number : 48;
  uint64_t threads : 12;
  uint64_t chunks : 4;  // in each share
};

/// The worker threads of one process, and the job that they are on.
///
/// A job ends when all its chunks are done, whoever did them. A thread reads the job only while it holds a chunk, so
/// one that comes late finds nothing to take, and nobody has to wait for it.
class Crew {
 public:
  /// There is one affinity for each worker.
  explicit Crew(std::vector<Processors> affinities)
      : seats_(affinities.size() + 1), affinities_(std::move(affinities)) {
    workers_.reserve(affinities_.size());
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    stopping_ = true;
    for (size_t index = 1; index <= workers_.size(); ++index) wake(seats_[index]);
    for (std::thread& worker : workers_) worker.join();
  }

  void run(int64_t task_count, int threads, ThreadPool::Function function, void* context) {
    hire(threads);
    job_ = {function, context, task_count / threads, task_count % threads, FloatMode::of_this_thread()};
    const int chunks = std::min<int>(kMostChunks, std::bit_width(static_cast<uint64_t>(job_.share_size)));
    const Announcement job = {++jobs_announced_, static_cast<uint64_t>(threads), static_cast<uint64_t>(chunks)};
    chunks_announced_ += static_cast<uint64_t>(threads) * chunks;
    announcement_ = std::bit_cast<uint64_t>(job);

    take_part(job, 0, threads);
    const auto finished = [&] { return chunks_done_.load(std::memory_order_acquire) == chunks_announced_; };
    if (spin_until(kCallerSpinBeforeNapping, finished)) return;
    while (!finished()) std::this_thread::sleep_for(50us);
  }

 private:
  struct Job {
    ThreadPool::Function function = nullptr;
    void* context = nullptr;
    int64_t share_size = 0;
    int64_t longer_shares = 0;  // the first shares have one more task
    FloatMode float_mode;
  };

  struct Seat {
    /// The number of the last job that took from this share, times 16, plus the chunks taken. So no job has to reset
    /// it.
    alignas(kCacheLinePair) std::atomic<uint64_t> taken = 0;
    alignas(kCacheLinePair) std::atomic<uint32_t> asleep = 0;
  };

  void hire(int threads) {
    try {
      for (int index = static_cast<int>(workers_.size()) + 1; index < threads && !refused_; ++index) {
        confine_thread(workers_.emplace_back([this, index] { serve(index); }).native_handle(), affinities_[index - 1]);
      }
    } catch (const std::system_error&) {
      refused_ = true;  // the threads that there are take over the other shares
    }
  }

  static void wake(Seat& seat) {
    if (seat.asleep != 0 && seat.asleep.exchange(0) != 0) syscall(SYS_futex, &seat.asleep, FUTEX_WAKE_PRIVATE, 1);
  }

  void serve(int worker) {
    pthread_setname_np(pthread_self(), "symfuse-worker");
    Seat& seat = seats_[worker];
    Announcement job = {};
    uint64_t last_number = 0;
    const auto is_wanted = [&] {
      job = std::bit_cast<Announcement>(announcement_.load());
      return (job.number != last_number && worker < static_cast<int>(job.threads)) || stopping_;
    };
    while (true) {
      if (!spin_until(kSpinBeforeSleeping, is_wanted)) {
        seat.asleep = 1;
        if (!is_wanted()) syscall(SYS_futex, &seat.asleep, FUTEX_WAIT_PRIVATE, 1, nullptr);
        seat.asleep = 0;
        continue;
      }
      if (stopping_) return;
      last_number = job.number;
      take_part(job, worker, kMostSharesVisited);
    }
  }

  void take_part(Announcement job, int worker, int most_shares) {
    const int threads = static_cast<int>(job.threads);
    // Waking spreads down a tree, since each one is a system call.
    for (int child = 2 * worker + 1; child < std::min(2 * worker + 3, threads); ++child) wake(seats_[child]);
    for (int step = 0; step < std::min(threads, most_shares); ++step) {
      const int share = worker + step < threads ? worker + step : worker + step - threads;
      uint64_t done = 0;
      for (int chunk = claim(job, share); chunk >= 0; chunk = claim(job, share), ++done) {
        run_chunk(share, chunk, chunk + 1 == static_cast<int>(job.chunks), worker);
      }
      if (done != 0) chunks_done_.fetch_add(done, std::memory_order_release);
    }
  }

  /// The next chunk of a share, or -1 if none is left.
  int claim(Announcement job, int share) {
    std::atomic<uint64_t>& taken = seats_[share].taken;
    const uint64_t first = uint64_t{job.number} * 16;
    uint64_t seen = taken.load(std::memory_order_relaxed);
    while (seen < first + job.chunks) {
      const uint64_t next = std::max(seen, first);
      if (taken.compare_exchange_weak(seen, next + 1, std::memory_order_relaxed)) return static_cast<int>(next - first);
    }
    return -1;
  }

  /// Each chunk is half of what is left of its share, so the threads end close together after few claims.
  void run_chunk(int share, int chunk, bool is_last, int worker) const {
    const int64_t size = job_.share_size + (share < job_.longer_shares ? 1 : 0);
    const int64_t end = share * job_.share_size + std::min<int64_t>(share, job_.longer_shares) + size;
    if (worker != 0) job_.float_mode.adopt();
    job_.function(job_.context, end - (size >> chunk), is_last ? end : end - (size >> (chunk + 1)), worker);
  }

  // Workers poll this line, and get the job with it.
  alignas(kCacheLinePair) std::atomic<uint64_t> announcement_ = 0;
  std::atomic<bool> stopping_ = false;
  Job job_;
  alignas(kCacheLinePair) std::atomic<uint64_t> chunks_done_ = 0;
  alignas(kCacheLinePair) std::vector<Seat> seats_;
  // The caller's alone.
  alignas(kCacheLinePair) uint64_t jobs_announced_ = 0;
  uint64_t chunks_announced_ = 0;
  std::vector<std::thread> workers_;
  std::vector<Processors> affinities_;
  bool refused_ = false;
};

/// Workers start in mid-run, so a thread made for the purpose tries their affinities first.
void check_affinities(const std::vector<Processors>& affinities) {
  for (const Processors& processors : affinities) {
    bool is_allowed = false;
    std::thread([&] { is_allowed = confine_thread(pthread_self(), processors); }).join();
    if (is_allowed) continue;
    fail(ErrorCode::InvalidArgument,
         "the option 'session.intra_op_thread_affinities': the process may use none of the processors {}",
         join(processors, ",", [](int processor) { return std::to_string(processor + 1); }));
  }
}

}  // namespace

struct ThreadPool::State {
  /// A child of fork has none of its parent's threads, so it can neither use nor join them.
  void abandon_inherited_crew() {
    if (crew_generation != fork_generation()) static_cast<void>(crew.release());
    crew_generation = fork_generation();
  }

  std::vector<Processors> worker_affinities() const {
    return affinities.empty() ? std::vector(thread_count - 1, usable_processors(thread_count)) : affinities;
  }

  int thread_count = 1;
  std::vector<Processors> affinities;
  /// The fork generation of the caller being served, or 0. So a caller left behind by fork holds nothing.
  std::atomic<uint64_t> caller = 0;
  std::unique_ptr<Crew> crew;
  uint64_t crew_generation = fork_generation();
};

ThreadPool::ThreadPool(int thread_count, std::vector<Processors> affinities) : state_(std::make_unique<State>()) {
  ensure(affinities.empty() || std::ssize(affinities) + 1 == thread_count, "each worker has an affinity");
  check_affinities(affinities);
  state_->affinities = std::move(affinities);
  state_->thread_count = std::min(thread_count > 0 ? thread_count : usable_core_count(), kMostThreads);
}

ThreadPool::~ThreadPool() { state_->abandon_inherited_crew(); }

int ThreadPool::thread_count() const { return state_->thread_count; }

void ThreadPool::run(int64_t task_count, int threads, Function function, void* context) {
  if (task_count <= 0) return;
  State& state = *state_;
  threads = static_cast<int>(std::min<int64_t>({threads, state.thread_count, task_count}));
  if (threads <= 1 || state.caller.exchange(fork_generation(), std::memory_order_acquire) == fork_generation()) {
    function(context, 0, task_count, 0);
    return;
  }
  state.abandon_inherited_crew();
  if (!state.crew) state.crew = std::make_unique<Crew>(state.worker_affinities());
  state.crew->run(task_count, threads, function, context);
  state.caller.store(0, std::memory_order_release);
}

}  // namespace symfuse
