// The back end's dealings with the machine: threads, limits and memory.

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <latch>

#include "src/backend/cpu/prefaulter.h"
#include "takt/backend/cpu/arena.h"
#include "takt/backend/cpu/cpu_ops.h"
#include "takt/backend/cpu/host_limits.h"
#include "takt/backend/cpu/thread_pool.h"
#include "tests/ops/rig.h"
#include "tests/support/must.h"
#include "tests/support/temporary_folder.h"

namespace takt::cpu {
namespace {

constexpr int64_t kMiB = 1 << 20;

void expect_error(const Status& status, StatusCode code, const std::string& words) {
  EXPECT_EQ(status.code(), code);
  EXPECT_NE(status.message().find(words), std::string::npos) << status.message();
}

TEST(ThreadPool, RunsEachItemOnceAndGivesEachThreadItsOwnIndex) {
  for (const int threads : {1, 2, 3, 17}) {
    const auto pool = must(ThreadPool::start(threads));
    std::vector<std::atomic<int>> users(threads);
    std::atomic<int> clashes = 0;
    for (int loop = 0; loop < 2000; ++loop) {
      std::vector<int> runs(loop % 67);
      pool->for_ranges(std::ssize(runs), [&](int begin, int end, int thread) {
        clashes += users.at(thread)++;
        for (int item = begin; item < end; ++item) ++runs.at(item);
        --users.at(thread);
      });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
    EXPECT_EQ(clashes, 0);
  }
}

// A worker that never slept, or never woke, would hang this test.
TEST(ThreadPool, WorkersSleepWhenIdleAndAllWakeForWork) {
  const auto pool = must(ThreadPool::start(4));
  for (int round = 0; round < 20; ++round) {
    while (pool->sleeping() < 3) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::latch together(4);
    std::array<std::atomic<int>, 4> items = {};
    pool->for_ranges(4, [&](int begin, int end, int thread) {
      items.at(thread) += end - begin;
      together.arrive_and_wait();
      // Long enough for the caller to go to sleep too.
      if (thread == 1) std::this_thread::sleep_for(std::chrono::milliseconds(round % 3));
    });
    for (const std::atomic<int>& count : items) EXPECT_EQ(count, 1);
  }
}

TEST(ThreadPool, OthersTakeOverTheShareOfAStalledThread) {
  const auto pool = must(ThreadPool::start(2));
  std::atomic<int> claimed = 0;
  std::atomic<int> by_caller = 0;
  pool->for_ranges(100, [&](int begin, int end, int thread) {
    claimed += end - begin;
    if (thread == 0) by_caller += end - begin;
    while (thread == 1 && claimed < 100) std::this_thread::yield();
  });
  EXPECT_GE(by_caller, 100 - (50 / 4));
}

// A machine's /proc and /sys, as files.
class Host : public testing::Test {
 protected:
  std::string root() const { return folder_.path(); }

  void write(const std::string& path, const std::string& content) const {
    std::filesystem::create_directories((folder_.path() / path).parent_path());
    folder_.write(path, content);
  }

  void join_v2(const std::string& group) const {
    write("proc/self/mountinfo",
          "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
          "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    write("proc/self/cgroup", "0::" + group + "\n");
  }

  // As Docker does it: each mount shows the container's group as its top.
  void join_v1() const {
    write("proc/self/mountinfo",
          "31 22 0:27 /docker/a\\040b /cg/set ro - cgroup cgroup rw,cpuset\n"
          "32 22 0:28 /docker/a\\040b /cg/cpu ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
          "33 22 0:28 /docker/other /cg/other ro - cgroup cgroup rw,cpu,cpuacct\n"
          "34 22 0:29 /docker/a\\040b /cg/memory ro - cgroup cgroup rw,memory\n");
    write("proc/self/cgroup",
          "5:cpuset:/elsewhere\n4:memory:/docker/a b\n3:cpu,cpuacct:/docker/a b/job:1\n0::/\n");
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(Host, WithNoFilesThereAreNoLimits) {
  EXPECT_EQ(cpu_quota(root()), std::nullopt);
  EXPECT_EQ(available_memory(root()), std::nullopt);
}

TEST_F(Host, TheTightestV2QuotaOfTheGroupAndItsAncestorsCounts) {
  join_v2("/pods/pod/app");
  write("sys/fs/cgroup/pods/pod/app/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/pods/neighbour/cpu.max", "1000 100000\n");
  EXPECT_EQ(cpu_quota(root()), std::nullopt);
  write("sys/fs/cgroup/pods/pod/app/cpu.max", "400000 100000\n");
  EXPECT_EQ(cpu_quota(root()), 4.0);
  write("sys/fs/cgroup/pods/cpu.max", "125000 50000\n");
  EXPECT_EQ(cpu_quota(root()), 2.5);
}

TEST_F(Host, AV1QuotaIsFoundUnderAContainersMount) {
  join_v1();
  for (const std::string folder : {"cg/cpu/", "cg/cpu/job:1/", "cg/other/", "cg/set/"}) {
    write(folder + "cpu.cfs_quota_us", folder.starts_with("cg/cpu") ? "-1\n" : "1000\n");
    write(folder + "cpu.cfs_period_us", "100000\n");
  }
  EXPECT_EQ(cpu_quota(root()), std::nullopt);
  write("cg/cpu/cpu.cfs_quota_us", "300000\n");
  EXPECT_EQ(cpu_quota(root()), 3.0);
  write("cg/cpu/job:1/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(cpu_quota(root()), 0.5);
}

TEST_F(Host, MalformedFilesSetNoLimit) {
  join_v2("/");
  for (const char* text : {"", "\n", "100000", "1e5 100000", "5 0", "99999999999999999999 1"}) {
    write("sys/fs/cgroup/cpu.max", text);
    EXPECT_EQ(cpu_quota(root()), std::nullopt) << text;
  }
  write("sys/fs/cgroup/cpu.max", "1 1");
  EXPECT_EQ(cpu_quota(root()), 1.0);
  write("proc/self/mountinfo", "-\n- cgroup2 a b\n1 2 3 / /sys/fs/cgroup - cgroup2\n");
  EXPECT_EQ(cpu_quota(root()), std::nullopt);
}

TEST_F(Host, ThreadsAreTheWholeCoresThatQuotaAndAffinityBothAllow) {
  cpu_set_t mask;
  ASSERT_EQ(sched_getaffinity(0, sizeof(mask), &mask), 0);
  join_v2("/");
  for (const auto& [quota, threads] :
       {std::pair{"1 10", 1}, {"19 10", 1}, {"99999 1", CPU_COUNT(&mask)}}) {
    write("sys/fs/cgroup/cpu.max", quota);
    EXPECT_EQ(usable_threads(root()), threads) << quota;
  }
  std::thread([&] {
    CPU_ZERO(&mask);
    CPU_SET(sched_getcpu(), &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof(mask), &mask), 0);
    EXPECT_EQ(usable_threads(root()), 1);
  }).join();
}

TEST_F(Host, V2MemoryIsTheLimitLessWhatCannotBeReclaimed) {
  join_v2("/pod/app");
  write("proc/meminfo", "MemFree:  1 kB\nMemAvailable:     8 kB\n");
  write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  EXPECT_EQ(available_memory(root()), 8192);
  write("sys/fs/cgroup/pod/memory.max", "5000\n");
  write("sys/fs/cgroup/pod/memory.current", "3000\n");
  write("sys/fs/cgroup/pod/memory.stat", "anon 1000\ninactive_file 1500\nactive_file 500\n");
  EXPECT_EQ(available_memory(root()), 4000);
  write("sys/fs/cgroup/pod/memory.high", "900\n");
  EXPECT_EQ(available_memory(root()), 0);
}

TEST_F(Host, V1MemoryIsTheLimitLessWhatCannotBeReclaimed) {
  join_v1();
  write("proc/meminfo", "MemAvailable: 8 kB\n");
  write("cg/memory/memory.limit_in_bytes", "9223372036854771712\n");  // v1's "no limit"
  write("cg/memory/memory.usage_in_bytes", "3000\n");
  write("cg/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 700\n");
  EXPECT_EQ(available_memory(root()), 8192);
  write("cg/memory/memory.limit_in_bytes", "5000\n");
  EXPECT_EQ(available_memory(root()), 2700);
}

TEST(Arena, KeepsToItsBudget) {
  Arena arena(10 * kMiB);
  must(arena.allocate<char>(1, Arena::Pages::kHuge, "a byte"));
  const char* data = must(arena.allocate<char>((7 * kMiB) - 1, Arena::Pages::kHuge, "a lot"));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(data) % 64, 0U);
  expect_error(arena.allocate<float>(kMiB, Arena::Pages::kSmall, "the rest").status(),
               StatusCode::kResourceExhausted,
               "the rest: needs 4 MiB, but only 3 are left of the 10");
  EXPECT_EQ(arena.left_bytes(), 3 * kMiB);
}

constexpr int64_t kLead = Prefaulter::kLeastLeadBytes;

// Whether a measure reaches `least` within a minute. It is then given time to overshoot.
bool reaches(const std::function<int64_t()>& measure, int64_t least) {
  for (int turn = 0; turn < 6000 && measure() < least; ++turn) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  return measure() >= least;
}

bool can_prefault() { return madvise(nullptr, 0, MADV_POPULATE_WRITE) == 0; }

int64_t resident_bytes_of(std::span<std::byte> memory) {
  std::vector<unsigned char> pages(memory.size() / sysconf(_SC_PAGESIZE));
  EXPECT_EQ(mincore(memory.data(), memory.size(), pages.data()), 0);
  return std::ranges::count(pages, 1) * sysconf(_SC_PAGESIZE);
}

TEST(Prefaulter, KeepsItsLeadBetweenStepsAndStopsAtTheEnd) {
  if (!can_prefault()) GTEST_SKIP() << "this kernel lacks MADV_POPULATE_WRITE";
  constexpr int64_t kBytes = 301 * kMiB;
  Arena arena(2 * kBytes);
  const std::span all(must(arena.allocate<std::byte>(2 * kBytes, Arena::Pages::kSmall, "all")),
                      2 * kBytes);
  const auto resident = [&] { return resident_bytes_of(all); };
  const auto settles_at = [&](int64_t bytes) {
    return reaches(resident, bytes) && resident() == bytes;
  };
  Prefaulter prefaulter;
  prefaulter.pause();
  must(prefaulter.start(all.first(kBytes)));
  EXPECT_TRUE(settles_at(0));
  all[kMiB] = std::byte{7};
  prefaulter.resume(0);
  EXPECT_TRUE(settles_at(kLead));
  EXPECT_EQ(all[kMiB], std::byte{7});
  prefaulter.resume(160 * kMiB);
  EXPECT_TRUE(settles_at(kLead + (80 * kMiB)));
  prefaulter.resume(kBytes - kMiB);
  EXPECT_TRUE(settles_at(kLead + (81 * kMiB)));
}

int64_t resident_bytes() {
  int64_t size = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

TEST(CpuOps, OnlyTheBlocksInUseAndALeadAreResident) {
  if (!can_prefault()) GTEST_SKIP() << "this kernel lacks MADV_POPULATE_WRITE";
  OpsConfig config = small_config();
  config.layers = 64;  // 256 KiB a block
  Rig rig({.make = [](const OpsConfig& shapes) { return make_cpu_ops(shapes, {.threads = 1}); }},
          config);
  const Buffer qkv = rig.allocate(Rows::kTokens, 4 * config.head_size);
  const int64_t before = resident_bytes();
  rig.start(2048);
  rig.run(rig.plain_step(256), [&] {
    for (int layer = 0; layer < config.layers; ++layer) rig.ops().rotate_and_store(qkv, layer, {});
  });
  // 4 MiB of the 512 are in use. The rest allows for huge pages and a sanitizer's shadow memory.
  const auto growth = [&] { return resident_bytes() - before; };
  EXPECT_TRUE(reaches(growth, kLead + (2 * kMiB)));
  EXPECT_LT(growth(), kLead + (48 * kMiB));
}

TEST(CpuOps, WhatCannotFitIsRefusedByName) {
  OpsConfig config = small_config(256);
  config.layers = 1000;
  config.max_tokens = 1 << 30;
  const auto ops = must(make_cpu_ops(config, {}));
  EXPECT_LE(must(ops->default_cache_bytes()), 4096 * kMiB);
  const Tensor huge = {.rows = 1 << 24, .columns = 1 << 24};
  expect_error(ops->pack({&huge, 1}).status(), StatusCode::kResourceExhausted, "weight");
  expect_error(ops->allocate(Rows::kTokens, 1 << 20, Precision::kFull).status(),
               StatusCode::kResourceExhausted, "1073741824 tokens a step");
  expect_error(ops->allocate_cache(INT32_MAX), StatusCode::kResourceExhausted,
               "a KV cache of 2147483647 blocks");
}

TEST(CpuOps, ShapesItCannotRunAreRefusedByName) {
  const auto refusal = [](int32_t OpsConfig::* field, int32_t value) {
    OpsConfig config = small_config();
    config.*field = value;
    return make_cpu_ops(config, {}).status();
  };
  constexpr StatusCode kInvalid = StatusCode::kInvalidArgument;
  expect_error(refusal(&OpsConfig::head_size, 72), kInvalid, "head size 72");
  expect_error(refusal(&OpsConfig::head_size, 512), kInvalid, "head size 512");
  expect_error(refusal(&OpsConfig::kv_heads, 3), kInvalid, "3 KV heads");
  expect_error(refusal(&OpsConfig::block_size, 48), kInvalid, "block size 48");
  expect_error(make_cpu_ops(small_config(), {.threads = -1}).status(), kInvalid, "threads: -1");
  expect_error(make_cpu_ops(small_config(), {.threads = 1025}).status(), kInvalid, "threads: 1025");
}

}  // namespace
}  // namespace takt::cpu
