#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <random>
#include "common/text.h"
#include "sidecar/daemon/doctor.h"
#include "sidecar/io/local_disk.h"
#include "sidecar/io/loop_reads.h"
#include "sidecar/io/read_batch.h"

namespace varve::daemon {
namespace {

constexpr uint64_t kTrialFileBytes = 16 << 20;
constexpr uint64_t kTrialBlockBytes = 8192;
constexpr uint64_t kLittleRoomBytes = 1 << 30;
constexpr int64_t kSlowReadUs = 500;
constexpr int64_t kSlowSyncUs = 5000;
// Generous, for a loop's ring.
constexpr uint64_t kLockedRingBytes = 256 << 10;

// The disks behind a block device, through partitions, RAID and the device mapper.
void find_disks(const fs::path& device, std::vector<fs::path>& disks) {
  std::error_code none;
  const fs::path path = fs::canonical(device, none);
  if (none) return;
  if (fs::exists(path / "partition")) return find_disks(path.parent_path(), disks);
  const size_t known = disks.size();
  for (const auto& below : fs::directory_iterator(path / "slaves", none)) find_disks(below, disks);
  if (disks.size() == known) disks.push_back(path);
}

void check_device(Checkup& checkup, const fs::path& directory) {
  struct statx file {};
  struct statfs filesystem {};
  if (::statx(AT_FDCWD, directory.c_str(), 0, 0, &file) != 0 ||
      ::statfs(directory.c_str(), &filesystem) != 0)
    throw Error::system("could not look at \"{}\"", directory.native());
  const uint64_t free_bytes = filesystem.f_bavail * filesystem.f_frsize;
  std::vector<fs::path> disks;
  find_disks(fmt::format("/sys/dev/block/{}:{}", file.stx_dev_major, file.stx_dev_minor), disks);
  const auto other = std::ranges::find_if(
      disks, [](const fs::path& disk) { return !disk.filename().native().starts_with("nvme"); });

  const std::string move =
      "For the quickest reads, put the store on ext4 or XFS on a local NVMe drive.";
  if (filesystem.f_type == TMPFS_MAGIC || filesystem.f_type == RAMFS_MAGIC) {
    checkup.warn("device", "the store is in memory, and a reboot loses it",
                 "Put VARVE_DIR on a disk.");
  } else if (disks.empty()) {
    checkup.warn("device", "the store's filesystem does not say which disk it is on", move);
  } else if (other != disks.end()) {
    checkup.warn("device", fmt::format("{} is not NVMe", other->filename().native()), move);
  } else {
    checkup.pass("device", fmt::format("{} is NVMe", disks[0].filename().native()));
  }
  const std::string room = pretty_size(free_bytes) + " is free";
  if (free_bytes >= kLittleRoomBytes) return checkup.pass("space", room);
  checkup.warn("space", room,
               "Make room, or lower a tenant's retention. Commits wait on a full disk.");
}

int64_t median_us(size_t count, const std::function<void()>& work) {
  std::vector<int64_t> times(count);
  for (int64_t& time : times) {
    const auto start = std::chrono::steady_clock::now();
    work();
    time = (std::chrono::steady_clock::now() - start) / std::chrono::microseconds(1);
  }
  std::ranges::sort(times);
  return times[count / 2];
}

void check_latency(Checkup& checkup, io::Disk& disk, const fs::path& path) {
  std::mt19937 random(std::random_device{}());
  const io::AlignedBuffer noise(kTrialFileBytes, disk.alignment());
  std::generate_n(noise.data(), noise.size(), [&] { return static_cast<char>(random()); });
  const auto file = disk.create(path);
  file->write(0, noise.view());
  file->sync();

  const uint64_t block = std::max<uint64_t>(kTrialBlockBytes, disk.alignment());
  const auto somewhere = [&] { return random() % (kTrialFileBytes / block) * block; };
  const int64_t read_us = median_us(201, [&] { io::read_bytes(disk, *file, somewhere(), block); });
  const int64_t sync_us = median_us(21, [&] {
    file->write(somewhere(), noise.view().substr(0, block));
    file->sync();
  });
  const std::string fact =
      fmt::format("{} us to read a page, and {} us to write and sync one", read_us, sync_us);
  if (read_us <= kSlowReadUs && sync_us <= kSlowSyncUs) return checkup.pass("latency", fact);
  checkup.warn("latency", fact,
               "Each commit waits for such a sync, and each miss of varve.cache_size for such a "
               "read. Use a quicker disk, or a larger cache.");
}

}  // namespace

void check_disk(Checkup& checkup, const fs::path& home, const Config& config) {
  fs::path directory = home;
  while (!fs::exists(directory)) directory = directory.parent_path();
  check_device(checkup, directory);

  const ScratchDirectory scratch(directory);
  io::LocalDisk disk(scratch.path(), {config.io_uring, config.io_direct});
  // The reason for io_uring comes first.
  if (disk.needs_workers()) {
    checkup.warn("io_uring", disk.fallbacks().front(), "Put the store on ext4 or XFS.");
  } else if (disk.uses_uring()) {
    checkup.pass("io_uring", "works");
  } else {
    checkup.warn("io_uring", disk.fallbacks().front(),
                 config.io_uring ? "Set the sysctl kernel.io_uring_disabled to 0. In a container, "
                                   "allow the io_uring calls in its seccomp profile."
                                 : "Set io.uring = true.");
  }
  if (disk.uses_direct_io()) {
    checkup.pass("O_DIRECT", fmt::format("works, at an alignment of {} bytes", disk.alignment()));
  } else {
    checkup.warn("O_DIRECT", disk.fallbacks().back(),
                 config.io_direct ? "Put the store on ext4 or XFS." : "Set io.direct = true.");
  }
  check_latency(checkup, disk, scratch.path() / "trial");
}

void check_locked_memory(Checkup& checkup, pid_t sidecar, const Config& config) {
  rlimit limit{};
  if (::prlimit(sidecar, RLIMIT_MEMLOCK, nullptr, &limit) != 0) ::getrlimit(RLIMIT_MEMLOCK, &limit);
  const uint64_t wanted = config.io_loops * (io::LoopReads::kArenaBytes + kLockedRingBytes);
  const std::string fact = fmt::format(
      "the limit is {}, and the event loops want {}",
      limit.rlim_cur == RLIM_INFINITY ? "none" : pretty_size(limit.rlim_cur), pretty_size(wanted));
  if (limit.rlim_cur >= wanted) return checkup.pass("locked memory", fact);
  checkup.warn("locked memory", fact,
               "Raise it with \"ulimit -l\" or systemd's LimitMEMLOCK, or lower io.loops.");
}

}  // namespace varve::daemon
