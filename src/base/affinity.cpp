#include "base/affinity.h"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <unistd.h>

#include <set>
#include <string>

#include "base/algorithm.h"

namespace symfuse {
namespace {

Processors affinity_of(pid_t thread) {
  cpu_set_t mask;
  if (sched_getaffinity(thread, sizeof(mask), &mask) != 0) return {};
  return filtered(iota_range(0, CPU_SETSIZE), [&](int processor) { return CPU_ISSET(processor, &mask); });
}

/// The main thread's, when this library was loaded.
const Processors kFirstAffinity = affinity_of(getpid());

/// Wheels bring copies of their own, under names such as libgomp-a34b3233.so.1.
std::vector<std::string> loaded_openmp_libraries() {
  std::vector<std::string> paths;
  const auto note = [](dl_phdr_info* library, size_t, void* found) {
    const std::string_view path = library->dlpi_name;
    const std::string_view name = path.substr(path.rfind('/') + 1);
    if (name.starts_with("libgomp") || name.starts_with("libomp") || name.starts_with("libiomp")) {
      static_cast<std::vector<std::string>*>(found)->emplace_back(path);
    }
    return 0;
  };
  dl_iterate_phdr(note, &paths);
  return paths;
}

/// Under OMP_PROC_BIND, OpenMP divides the process's affinity into places and binds the main thread to the first,
/// perhaps before this library is loaded. The places are then the only record of what the affinity was.
std::vector<Processors> openmp_places() {
  std::vector<Processors> places;
  for (const std::string& path : loaded_openmp_libraries()) {
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    const auto count = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
    const auto size = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
    const auto list = reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));
    if (count != nullptr && size != nullptr && list != nullptr) {
      for (const int place : iota_range(0, count())) list(place, places.emplace_back(size(place)).data());
    }
    dlclose(library);
  }
  return places;
}

}  // namespace

Processors usable_processors(int thread_count) {
  Processors own = affinity_of(0);
  if (std::ssize(own) >= sysconf(_SC_NPROCESSORS_ONLN)) return own;
  const std::vector<Processors> places = openmp_places();
  if (count_of(own) >= thread_count && !contains(places, own)) return own;
  std::set<int> all(own.begin(), own.end());
  all.insert(kFirstAffinity.begin(), kFirstAffinity.end());
  for (const Processors& place : places) all.insert(place.begin(), place.end());
  return {all.begin(), all.end()};
}

bool confine_thread(pthread_t thread, const Processors& processors) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int processor : processors) CPU_SET(processor, &mask);
  return pthread_setaffinity_np(thread, sizeof(mask), &mask) == 0;
}

}  // namespace symfuse
