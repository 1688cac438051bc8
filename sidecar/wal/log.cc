#include "sidecar/wal/log.h"

#include <charconv>

namespace varve::wal {
namespace {

constexpr uint64_t kFileBytes = 16 << 20;

std::string file_name(Lsn first) { return fmt::format("{:016X}.wal", first.value); }

}  // namespace

void Log::create(io::Disk& disk, const io::Path& directory, Head head) {
  disk.make_directory_durably(directory);
  const LogFileWriter first(disk, directory / file_name(head.end), head);
}

Log::Log(io::Disk& disk, io::Path directory) : disk_(disk), directory_(std::move(directory)) {
  disk_.sync_directory(directory_);
  for (const std::string& name : disk_.list(directory_)) {
    Lsn first;
    std::from_chars(name.data(), name.data() + name.size(), first.value, 16);
    if (name == file_name(first)) {
      file_sizes_[first] = disk_.open(directory_ / name)->size();
    } else if (name.ends_with(".tmp")) {
      disk_.remove(directory_ / name);
    }
  }
  if (file_sizes_.empty()) {
    throw Error(Code::kDamaged, "\"{}\" has no WAL files", directory_.native());
  }

  // A process that died may have written its last frame without syncing it.
  const io::Path last = path_of(file_sizes_.rbegin()->first);
  disk_.open(last)->sync();
  LogFileReader reader(disk_, last);
  while (reader.next()) {
  }
  head_ = reader.head();
  if (reader.has_later_frame()) {
    io::throw_damaged(reader.file(), fmt::format("the WAL at {} fails its checksum", head_.end));
  }
}

io::Path Log::path_of(Lsn first) const { return directory_ / file_name(first); }

Lsn Log::start() const {
  const std::lock_guard lock(mutex_);
  return file_sizes_.begin()->first;
}

Head Log::head() const {
  const std::lock_guard lock(mutex_);
  return head_;
}

uint64_t Log::size_bytes() const {
  const std::lock_guard lock(mutex_);
  uint64_t total = 0;
  for (const auto& [first, size] : file_sizes_) total += size;
  return total;
}

// No file is written again after a restart or a failure, so nothing ever follows a torn frame.
void Log::begin_file() {
  const Head now = head();
  failed_ = true;
  writer_.emplace(disk_, path_of(now.end), now);
  failed_ = false;
  const std::lock_guard lock(mutex_);
  file_sizes_[now.end] = writer_->size_bytes();
}

void Log::fence() {
  if (failed_) begin_file();
}

void Log::append(const Span& span) {
  ensure(span.start == head().end && span.end > span.start, "WAL is appended at the head");
  if (failed_ || !writer_ || writer_->size_bytes() >= kFileBytes) begin_file();
  failed_ = true;
  writer_->append(span);
  failed_ = false;
  const std::lock_guard lock(mutex_);
  head_ = {span.end, span.last_record};
  file_sizes_.rbegin()->second = writer_->size_bytes();
}

void Log::read(Lsn from, Lsn to, const std::function<bool(const Span&)>& visitor) const {
  while (from < to) {
    Lsn first;
    Lsn limit = to;
    {
      const std::lock_guard lock(mutex_);
      const auto next = file_sizes_.upper_bound(from);
      if (next == file_sizes_.begin()) {
        throw Error(Code::kOutOfRange, "the WAL at {} is not in \"{}\"", from, directory_.native());
      }
      first = std::prev(next)->first;
      if (next != file_sizes_.end()) limit = std::min(limit, next->first);
    }
    LogFileReader reader(disk_, path_of(first));
    while (from < limit) {
      auto span = reader.next();
      if (!span) {
        io::throw_damaged(
            reader.file(),
            fmt::format("the WAL at {} is missing or fails its checksum", reader.head().end));
      }
      if (span->end <= from) continue;
      span->bytes.erase(0, from - span->start);
      span->start = std::exchange(from, span->end);
      if (!visitor(*span)) return;
    }
  }
}

}  // namespace varve::wal
