#include "sidecar/io/local_file.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "common/error.h"
#include "sidecar/io/background.h"
#include "sidecar/io/counters.h"
#include "sidecar/io/reserve.h"

namespace varve::io {

LocalFile::LocalFile(const Path& path, std::pair<PlainFile, Reclaimer::Hold> opened,
                     RingPool* rings, std::shared_ptr<Share> share, bool no_wait)
    : File(path),
      hold_(std::move(opened.second)),
      file_(std::move(opened.first)),
      no_wait_(no_wait),
      rings_(rings),
      share_(std::move(share)) {}

Operation LocalFile::operation(Operation::Kind kind, uint64_t offset, std::span<char> bytes) const {
  const size_t most = share_->piece_bytes(kind == Operation::Kind::kRead);
  return {kind, fd(), no_wait_, offset, bytes.first(std::min(bytes.size(), most))};
}

// A ring cannot take a write that grows the file. If this fails, the write will say why.
void LocalFile::allocate(uint64_t end) {
  if (rings_ == nullptr || !no_wait_ || end <= allocated_) return;
  if (allocated_ == 0 && (allocated_ = size()) >= end) return;  // It has been recycled.
  ::fallocate(fd(), 0, static_cast<off_t>(allocated_), static_cast<off_t>(end - allocated_));
  allocated_ = end;
}

void LocalFile::write(uint64_t offset, std::string_view bytes) {
  Reserve::check_write(name());
  allocate(offset + bytes.size());
  while (!bytes.empty()) {
    Operation write =
        operation(Operation::Kind::kWrite, offset, {const_cast<char*>(bytes.data()), bytes.size()});
    ++counters.writes;
    run_operations(rings_, *share_, {&write, 1});
    if (write.should_retry()) continue;
    if (write.result <= 0) fail(write.result == 0 ? ENOSPC : -write.result, "write");
    offset += write.result;
    bytes.remove_prefix(write.result);
    if (WriteThrough::is_on() && Background::has_commits()) sync();
  }
}

// Not on a ring, which would hand every sync to a kernel worker.
void LocalFile::sync() {
  Background::let_commits_finish();
  ++counters.syncs;
  if (::fdatasync(fd()) != 0) fail(errno, "sync");
}

// One system call, and where the device can write through its cache, one request.
void LocalFile::write_durably(uint64_t offset, std::string_view bytes) {
  if (bytes.size() > Background::kPieceBytes) return File::write_durably(offset, bytes);
  Reserve::check_write(name());
  allocate(offset + bytes.size());
  while (!bytes.empty()) {
    Turn turn(*share_, Background::urgency(), {1, bytes.size()});
    turn.wait();
    const Committing committing;
    ++counters.writes;
    ++counters.syncs;
    const iovec all{const_cast<char*>(bytes.data()), bytes.size()};
    const ssize_t written = ::pwritev2(fd(), &all, 1, static_cast<off_t>(offset), RWF_DSYNC);
    if (written <= 0) fail(written == 0 ? ENOSPC : errno, "write");
    offset += written;
    bytes.remove_prefix(written);
  }
}

void LocalFile::fail(int number, std::string_view verb) const {
  throw Error::from_errno(number, fmt::format("could not {} \"{}\"", verb, name()));
}

}  // namespace varve::io
