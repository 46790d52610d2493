#include "base/system.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <climits>
#include <filesystem>
#include <fstream>

namespace symfuse {
namespace {

/// A folder that stands for both /proc/self and the cgroups' mounts.
class Cgroups : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(folder_); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((folder_ / path).parent_path());
    std::ofstream(folder_ / path, std::ios::app) << text << "\n";
  }
  void mount(const std::string& top, const std::string& point, const std::string& kind) const {
    write("mountinfo", "30 25 0:26 " + top + " " + (folder_ / point).string() + " rw shared:9 - " + kind);
  }
  void limit_version_1(const std::string& group, const std::string& quota) const {
    write(group + "/cpu.cfs_quota_us", quota);
    write(group + "/cpu.cfs_period_us", "100000");
  }
  int cores() const { return cores_allowed_by_cgroups(folder_); }

 private:
  std::filesystem::path folder_ = testing::TempDir() + "cgroups" + std::to_string(getpid());
};

TEST_F(Cgroups, AnyAncestorLimitsInVersion2) {
  write("cgroup", "0::/pods/a:b/job");
  for (int k = 0; k < 200; ++k) mount("/", "other", "tmpfs tmpfs rw");
  mount("/", "unified", "cgroup2 cgroup2 rw");
  write("unified/pods/a:b/job/cpu.max", "max 100000");
  write("unified/pods/other/cpu.max", "100000 100000");
  EXPECT_EQ(cores(), INT_MAX);
  write("unified/pods/a:b/cpu.max", "800000 100000");
  EXPECT_EQ(cores(), 8);
  write("unified/pods/cpu.max", "250000 100000");
  EXPECT_EQ(cores(), 3);
}

TEST_F(Cgroups, AnyAncestorLimitsInVersion1) {
  write("cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/slurm/job/step\n0::/");
  mount("/", "cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct");
  limit_version_1("cpu,cpuacct", "-1");
  limit_version_1("cpu,cpuacct/other", "100000");
  limit_version_1("cpu,cpuacct/slurm/job/step", "600000");
  EXPECT_EQ(cores(), 6);
  limit_version_1("cpu,cpuacct/slurm", "400000");
  EXPECT_EQ(cores(), 4);
}

TEST_F(Cgroups, AContainerMountsOnlyItsOwnGroups) {
  write("cgroup", R"(4:cpu:/machine\x2d1/service)");
  mount(R"(/machine\134x2d1)", R"(the\040cpu)", "cgroup cgroup rw,cpu");
  limit_version_1("the cpu", "500000");
  EXPECT_EQ(cores(), 5);
  limit_version_1("the cpu/service", "200000");
  EXPECT_EQ(cores(), 2);
}

}  // namespace
}  // namespace symfuse
