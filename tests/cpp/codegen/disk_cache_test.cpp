#include "codegen/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/log.h"

namespace symfuse::codegen {
namespace {

namespace fs = std::filesystem;

std::string key_of(int number) { return content_hash(std::to_string(number)); }
std::string blob_of(int number) { return std::string(3000, static_cast<char>(number)); }

class DiskCacheTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "symfuse-cache-XXXXXX";
    root_ = mkdtemp(pattern.data());
    set_log_sink([this](Severity, const std::string& message) { warnings_.push_back(message); });
  }
  void TearDown() override {
    set_log_sink({});
    fs::remove_all(root_);
  }

  fs::path directory() const { return root_ / "not" / "yet"; }
  fs::path folder() const { return directory() / "kernels"; }
  fs::path entry(int number) const { return folder() / (key_of(number) + ".entry"); }
  const fs::path& root() const { return root_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  fs::path root_;
  std::vector<std::string> warnings_;
};

TEST(ContentHash, IsXxh128) {
  EXPECT_EQ(content_hash(""), "99aa06d3014798d86001c324468d497f");
  EXPECT_EQ(compiler_build_id().size(), 32);
}

TEST_F(DiskCacheTest, KeepsBlobsPrivately) {
  EXPECT_FALSE(DiskCache(directory()).load(key_of(1)));
  EXPECT_FALSE(fs::exists(directory()));
  DiskCache(directory()).store(key_of(1), blob_of(1));
  DiskCache(directory()).store(key_of(2), "");
  EXPECT_EQ(DiskCache(directory()).load(key_of(1)), blob_of(1));
  EXPECT_EQ(DiskCache(directory()).load(key_of(2)), "");
  for (const auto& item : fs::recursive_directory_iterator(root())) {
    EXPECT_EQ(item.status().permissions() & (fs::perms::group_all | fs::perms::others_all), fs::perms::none) << item;
  }
  EXPECT_TRUE(warnings().empty());
}

TEST_F(DiskCacheTest, DamageOnlyMisses) {
  const DiskCache cache(directory());
  cache.store(key_of(2), blob_of(2));
  const auto overwrite = [&](int offset) { std::fstream(entry(1)).seekp(offset).put('?'); };
  const auto replace = [&](auto create) {
    fs::remove(entry(1));
    create();
  };
  const std::function<void()> damages[] = {
      [&] { overwrite(0); },
      [&] { overwrite(20); },
      [&] { overwrite(60); },
      [&] { overwrite(2000); },
      [&] { fs::resize_file(entry(1), 0); },
      [&] { fs::resize_file(entry(1), 1000); },
      [&] { fs::resize_file(entry(1), uint64_t{1} << 32); },
      [&] { replace([&] { fs::copy_file(entry(2), entry(1)); }); },
      [&] { replace([&] { mkfifo(entry(1).c_str(), 0600); }); },
      [&] { fs::permissions(entry(1), fs::perms::group_write, fs::perm_options::add); },
      [&] {
        fs::rename(entry(1), root() / "moved");
        fs::create_symlink(root() / "moved", entry(1));
      },
  };
  for (const auto& damage : damages) {
    cache.store(key_of(1), blob_of(1));
    ASSERT_EQ(cache.load(key_of(1)), blob_of(1));
    damage();
    EXPECT_FALSE(cache.load(key_of(1))) << &damage - damages;
  }
}

TEST_F(DiskCacheTest, RefusesWhatAnotherUserCouldHaveWritten) {
  const DiskCache cache(directory());
  cache.store(key_of(1), blob_of(1));
  cache.store(key_of(2), blob_of(2));
  if (chown(entry(2).c_str(), geteuid() + 1, -1) == 0) EXPECT_FALSE(cache.load(key_of(2)));  // only root may

  fs::permissions(folder(), fs::perms::all);
  EXPECT_FALSE(cache.load(key_of(1)));
  for (const int number : {3, 4}) cache.store(key_of(number), blob_of(number));
  EXPECT_FALSE(fs::exists(entry(3)));
  ASSERT_EQ(warnings().size(), 1);
  EXPECT_NE(warnings()[0].find("another user"), std::string::npos);
}

TEST_F(DiskCacheTest, WithoutAUsableDirectoryOrKeyItMisses) {
  std::ofstream(root() / "file") << "text";
  for (const fs::path& path : {fs::path(), root() / "file", root() / "file" / "below"}) {
    const DiskCache cache(path);
    cache.store(key_of(1), blob_of(1));
    EXPECT_FALSE(cache.load(key_of(1)));
    EXPECT_EQ(cache.usage().entries + cache.clear().entries, 0);
  }
  DiskCache(directory()).store("../key", "blob");
  EXPECT_FALSE(fs::exists(directory()));
}

TEST_F(DiskCacheTest, DropsTheLeastRecentlyUsed) {
  constexpr uint64_t kLimit = 20 << 12;
  const DiskCache cache(directory(), kLimit);
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(24);
  for (int number = 0; number < 100; ++number) {
    cache.store(key_of(number), blob_of(number));
    fs::last_write_time(entry(number), long_ago + std::chrono::seconds(number));
    if (number == 50) fs::remove(folder() / "ledger");
    ASSERT_TRUE(cache.load(key_of(0)));
    ASSERT_LE(cache.usage().entries, 20);
  }
  for (int number = 90; number < 100; ++number) EXPECT_TRUE(cache.load(key_of(number)));
  EXPECT_FALSE(cache.load(key_of(70)));
  cache.store(key_of(100), std::string(kLimit, 'x'));
  EXPECT_TRUE(cache.load(key_of(99)));
}

TEST_F(DiskCacheTest, ClearsOnlyItsOwnFiles) {
  const DiskCache cache(directory());
  for (const int number : {1, 2, 3}) cache.store(key_of(number), blob_of(number));
  const fs::path strangers[] = {directory() / "notes.entry", folder() / "notes.entry", folder() / (key_of(1) + ".txt")};
  for (const fs::path& path : strangers) std::ofstream(path) << "text";
  EXPECT_EQ(cache.usage().entries, 3);
  EXPECT_EQ(cache.usage().bytes, 3 * fs::file_size(entry(1)));
  EXPECT_EQ(cache.clear().entries, 3);
  EXPECT_EQ(cache.usage().bytes, 0);
  for (const fs::path& path : strangers) EXPECT_TRUE(fs::exists(path)) << path;
}

TEST_F(DiskCacheTest, ProcessesShareIt) {
  constexpr uint64_t kLimit = 16 << 12;
  std::vector<pid_t> children;
  for (int process = 1; process <= 4; ++process) {
    children.push_back(fork());
    if (children.back() != 0) continue;
    const DiskCache cache(directory(), kLimit);
    for (int step = 0; step < 300; ++step) {
      const int number = step * process % 40;
      if (cache.load(key_of(number)).value_or(blob_of(number)) != blob_of(number)) _exit(1);
      cache.store(key_of(number), blob_of(number));
      if (process == 1 && step == 100) cache.clear();
    }
    _exit(warnings().empty() ? 0 : 2);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_LE(DiskCache(directory()).usage().bytes, 2 * kLimit);
}

}  // namespace
}  // namespace symfuse::codegen
