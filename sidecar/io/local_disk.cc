#include "sidecar/io/local_disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/error.h"
#include "sidecar/io/local_file.h"

namespace varve::io {
namespace {

// Returns the alignment that O_DIRECT needs in this directory, or throws if it does not work.
size_t probe_direct_io(const Path& directory, size_t assumed) {
  const Path path = directory / "probe.tmp";
  const UniqueFd fd(::open(path.c_str(), O_RDWR | O_CREAT | O_DIRECT | O_CLOEXEC, 0600));
  const int open_error = errno;
  ::unlink(path.c_str());
  if (!fd) throw Error::from_errno(open_error, "the filesystem refuses O_DIRECT");

  struct statx status {};
  if (::statx(fd.get(), "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) != 0 ||
      (status.stx_mask & STATX_DIOALIGN) == 0) {
    return assumed;  // Kernels before 6.1, and some filesystems, do not say.
  }
  if (status.stx_dio_offset_align == 0) {
    throw Error(Code::kInternal, "the filesystem ignores O_DIRECT");
  }
  return std::max(status.stx_dio_offset_align, status.stx_dio_mem_align);
}

// tmpfs, for one, takes O_DIRECT but not this.
bool takes_no_wait(RingPool& rings, const Path& directory, size_t alignment) {
  const Path path = directory / "probe.tmp";
  const PlainFile file(path, O_RDWR | O_CREAT | O_DIRECT);
  ::unlink(path.c_str());
  const AlignedBuffer buffer(alignment, alignment);
  Operation read{Operation::Kind::kRead, file.fd(), true, 0, buffer.span()};
  rings.run({&read, 1});
  return read.result != -EOPNOTSUPP;
}

}  // namespace

LocalDisk::LocalDisk(const Path& directory, const DiskOptions& options)
    : scheduler_(options.scheduler), owners_(options.owners / "") {
  try {
    if (!options.uring) throw Error(Code::kRefused, "io.uring is off");
    rings_ = std::make_unique<RingPool>();
  } catch (const Error& error) {
    fallbacks_.push_back(fmt::format("using pread and pwrite, not io_uring: {}", error.what()));
  }
  try {
    if (!options.direct) throw Error(Code::kRefused, "io.direct is off");
    alignment_ = probe_direct_io(directory, alignment_);
    direct_ = true;
  } catch (const Error& error) {
    fallbacks_.push_back(fmt::format("using buffered I/O, not O_DIRECT: {}", error.what()));
  }
  no_wait_ = rings_ && direct_ && takes_no_wait(*rings_, directory, alignment_);
  if (needs_workers())
    fallbacks_.emplace_back("using io_uring's kernel workers: the filesystem refuses RWF_NOWAIT");
}

std::shared_ptr<Share> LocalDisk::share_of(const Path& path) {
  const std::string rest = !owners_.empty() && path.native().starts_with(owners_)
                               ? path.native().substr(owners_.size())
                               : "";
  return scheduler_.share(rest.substr(0, rest.find('/')));
}

std::unique_ptr<File> LocalDisk::open_with(const Path& path, int flags) {
  auto opened = Reclaimer::of_the_process().open(path, flags | (direct_ ? O_DIRECT : 0));
  return std::make_unique<LocalFile>(path, std::move(opened), rings_.get(), share_of(path),
                                     no_wait_);
}

std::unique_ptr<File> LocalDisk::open(const Path& path) {
  if (!fs::exists(path)) throw Error(Code::kDamaged, "\"{}\" is missing", path.native());
  return open_with(path, O_RDONLY);
}

std::unique_ptr<File> LocalDisk::create(const Path& path) {
  return open_with(path, O_RDWR | O_CREAT | O_TRUNC);
}

bool LocalDisk::keep_as_spare(const Path& path, const Path& spare) {
  return ::link(path.c_str(), spare.c_str()) == 0;
}

std::unique_ptr<File> LocalDisk::recycle(const Path& spare, const Path& path) {
  if (!Reclaimer::of_the_process().is_unused(spare)) return nullptr;
  rename(spare, path);
  return open_with(path, O_RDWR);
}

void LocalDisk::read(std::span<Read> reads) {
  std::vector<Read*> unfinished;
  for (Read& read : reads) unfinished.push_back(&read);
  const auto file_of = [](const Read* read) { return static_cast<const LocalFile*>(read->file); };

  // One round, unless a transfer comes up short.
  std::vector<Operation> operations;
  while (!unfinished.empty()) {
    operations.clear();
    for (const Read* read : unfinished) {
      operations.push_back(file_of(read)->operation(
          Operation::Kind::kRead, read->offset + read->done, read->into.subspan(read->done)));
    }
    run_operations(rings_.get(), file_of(unfinished[0])->share(), operations);

    size_t kept = 0;
    for (size_t i = 0; i < operations.size(); ++i) {
      Read* read = unfinished[i];
      const int result = operations[i].result;
      if (result < 0 && !operations[i].should_retry()) file_of(read)->fail(-result, "read");
      read->done += std::max(result, 0);
      const bool at_end = result == 0 || read->done % alignment_ != 0;
      if (!at_end && read->done < read->into.size()) unfinished[kept++] = read;
    }
    unfinished.resize(kept);
  }
}

// Buffered, since the file may have been written on a device of another alignment.
void LocalDisk::rewrite(const Path& path, uint64_t offset, uint64_t size) {
  const PlainFile file(path, O_RDWR);
  std::string bytes(size, '\0');
  file.read(offset, bytes);
  file.write(offset, bytes);
  file.sync();
}

std::vector<std::string> LocalDisk::list(const Path& directory) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(directory)) {
    names.push_back(entry.path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

bool LocalDisk::is_directory(const Path& path) { return fs::is_directory(path); }

void LocalDisk::make_directory(const Path& path) { make_private_directories(path); }

void LocalDisk::sync_directory(const Path& path) { PlainFile(path, O_RDONLY).sync(); }

void LocalDisk::rename(const Path& from, const Path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) {
    throw Error::system("could not rename \"{}\"", from.native());
  }
}

void LocalDisk::remove(const Path& path) { Reclaimer::of_the_process().remove(path); }

}  // namespace varve::io
