#include "base/file_lease.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "base/algorithm.h"
#include "base/descriptor.h"

namespace symfuse {
namespace {

/// It goes to one thread of ours, which waits for it. No handler is installed, and by default it is ignored.
constexpr int kSignal = SIGURG;

struct Lease {
  Descriptor file;
  std::function<void()> let_go;
};

/// Signals and forks belong to the process, and so does this.
struct Leases {
  std::mutex mutex;
  std::map<uint64_t, Lease> held;
  uint64_t next_id = 0;
  pid_t watcher = 0;  // a thread's id

  /// Closing the file would not end its lease, since a mapping keeps it open.
  void end(bool all) {
    std::erase_if(held, [&](const auto& entry) {
      const int file = entry.second.file.number();
      if (!all && fcntl(file, F_GETLEASE) == F_RDLCK) return false;
      entry.second.let_go();
      fcntl(file, F_SETLEASE, F_UNLCK);
      return true;
    });
  }
};

Leases& leases() {
  static Leases* const state = [] {  // Never destroyed, since the watcher outlives the exit handlers.
    // A child has its parent's mappings, but no watcher.
    pthread_atfork(
        [] {
          leases().mutex.lock();
          leases().end(true);
        },
        [] { leases().mutex.unlock(); },
        [] {
          leases().watcher = 0;
          leases().mutex.unlock();
        });
    return new Leases;
  }();
  return *state;
}

pid_t start_watcher() {
  std::promise<pid_t> started;
  std::future<pid_t> id = started.get_future();
  std::thread([started = std::move(started)]() mutable {
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    started.set_value(static_cast<pid_t>(syscall(SYS_gettid)));
    sigemptyset(&signals);
    sigaddset(&signals, kSignal);
    for (;;) {
      sigwaitinfo(&signals, nullptr);
      const std::lock_guard lock(leases().mutex);
      leases().end(false);
    }
  }).detach();
  return id.get();
}

bool is_local(int descriptor) {
  constexpr std::array<int64_t, 5> kLocal = {BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC,
                                             XFS_SUPER_MAGIC};
  struct statfs system = {};
  return fstatfs(descriptor, &system) == 0 && contains(kLocal, system.f_type);
}

}  // namespace

std::shared_ptr<void> lease_file(int descriptor, std::function<void()> let_go) {
  if (!is_local(descriptor)) return nullptr;
  Leases& all = leases();
  const std::lock_guard lock(all.mutex);
  if (all.watcher == 0) all.watcher = start_watcher();
  Descriptor file(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  const f_owner_ex owner{F_OWNER_TID, all.watcher};
  if (fcntl(file.number(), F_SETSIG, kSignal) != 0 || fcntl(file.number(), F_SETOWN_EX, &owner) != 0 ||
      fcntl(file.number(), F_SETLEASE, F_RDLCK) != 0) {
    return nullptr;
  }
  all.held.emplace(all.next_id, Lease{std::move(file), std::move(let_go)});
  return {&all, [id = all.next_id++](Leases* home) {
            const std::lock_guard ending(home->mutex);
            const auto lease = home->held.extract(id);
            if (lease) fcntl(lease.mapped().file.number(), F_SETLEASE, F_UNLCK);
          }};
}

}  // namespace symfuse
