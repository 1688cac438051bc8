#include "sidecar/wal/log.h"

#include <algorithm>
#include <charconv>
#include "sidecar/io/reserve.h"

namespace varve::wal {
namespace {

constexpr uint64_t kFileBytes = 16 << 20;
constexpr uint64_t kTailBytes = 16 << 20;

std::string file_name(Lsn first) { return fmt::format("{:016X}.wal", first.value); }

}  // namespace

void Log::create(io::Disk& disk, const io::Path& directory, Head head) {
  disk.make_directory_durably(directory);
  const LogFileWriter first(disk, directory / file_name(head.end), head);
}

std::optional<Lsn> Log::first_lsn_in(std::string_view name) {
  Lsn first;
  std::from_chars(name.begin(), name.end(), first.value, 16);
  return name == file_name(first) ? std::optional(first) : std::nullopt;
}

std::map<Lsn, io::Path> Log::files_in(io::Disk& disk, const io::Path& directory) {
  std::map<Lsn, io::Path> found;
  for (const std::string& name : disk.list(directory)) {
    if (const auto first = first_lsn_in(name)) found[*first] = directory / name;
  }
  return found;
}

Log::Log(io::Disk& disk, io::Path directory, Replicate replicate)
    : disk_(disk), directory_(std::move(directory)), replicate_(std::move(replicate)) {
  // Other machines may have a span that failed when the log was last open.
  failed_ = replicate_ != nullptr;
  disk_.sync_directory(directory_);
  for (const std::string& name : disk_.list(directory_)) {
    if (const auto first = first_lsn_in(name)) {
      file_sizes_[*first] = disk_.open(directory_ / name)->size();
    } else if (name.ends_with(".tmp")) {
      disk_.remove(directory_ / name);
    }
  }
  if (file_sizes_.empty()) {
    throw Error(Code::kDamaged, "\"{}\" has no WAL files", directory_.native());
  }

  const io::Path last = path_of(file_sizes_.rbegin()->first);
  LogFileReader reader(disk_, last);
  uint64_t last_frame = reader.offset();
  for (uint64_t next = last_frame; reader.next(); next = reader.offset()) last_frame = next;
  head_ = reader.head();
  file_sizes_.rbegin()->second = reader.offset();  // A recycled file is longer.
  if (reader.has_later_frame()) {
    io::throw_damaged(reader.file(), fmt::format("the WAL at {} fails its checksum", head_.end));
  }
  // A process that died may have left its last frame unsynced, or have failed to sync it.
  if (last_frame < reader.offset()) {
    const io::Reserve room;
    disk_.rewrite(last, last_frame, reader.offset() - last_frame);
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
void Log::begin_file(SpareFiles* spares) {
  const Head now = head();
  failed_ = true;
  writer_.emplace(disk_, path_of(now.end), now, spares);
  failed_ = false;
  const std::lock_guard lock(mutex_);
  file_sizes_[now.end] = writer_->size_bytes();
}

void Log::fence() {
  if (failed_) begin_file();
}

void Log::append(const Span& span) {
  ensure(span.start == head().end && span.end > span.start, "WAL is appended at the head");
  const uint64_t most = std::min(kFileBytes, disk_.file_bytes());
  if (failed_ || !writer_) {
    begin_file();
  } else if (std::max(writer_->size_bytes(), writer_->wal_bytes()) >= most) {
    begin_file(&spares_);
  }
  failed_ = true;
  const auto await_copies = replicate_ ? replicate_(span) : nullptr;
  writer_->append(span);
  if (await_copies) await_copies();
  writer_->settle();
  failed_ = false;
  const std::lock_guard lock(mutex_);
  head_ = {span.end, span.last_record};
  file_sizes_.rbegin()->second = writer_->size_bytes();
  if (tail_keepers_ == 0) return;
  tail_.push_back(std::make_shared<Span>(span));
  while (!tail_.empty() && span.end - tail_.front()->start > kTailBytes) tail_.pop_front();
}

std::shared_ptr<void> Log::keep_tail() {
  const std::lock_guard lock(mutex_);
  ++tail_keepers_;
  return {nullptr, [this](void*) {
            const std::lock_guard leaving(mutex_);
            if (--tail_keepers_ == 0) tail_.clear();
          }};
}

std::shared_ptr<const Span> Log::from_tail(Lsn lsn) const {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::upper_bound(tail_, lsn, {}, &Span::end);
  return found != tail_.end() && (*found)->start <= lsn ? *found : nullptr;
}

void Log::finish_file() {
  if (boundary_before(head().end) != head().end) begin_file();
}

Lsn Log::boundary_before(Lsn lsn) const {
  const std::lock_guard lock(mutex_);
  const auto next = file_sizes_.upper_bound(lsn);
  if (next == file_sizes_.begin()) {
    throw Error(Code::kOutOfRange, "the WAL at {} is not in \"{}\"", lsn, directory_.native());
  }
  return std::prev(next)->first;
}

bool Log::read(Lsn from, Lsn to, const std::function<bool(const Span&)>& visitor) const {
  const auto visit = [&](Span span, Lsn limit) {
    span.end = std::min(span.end, limit);
    span.bytes.resize(std::min<uint64_t>(span.bytes.size(), span.end - span.start));
    span.bytes.erase(0, from - span.start);
    span.start = std::exchange(from, span.end);
    return visitor(span);
  };
  while (from < to) {
    if (const auto recent = from_tail(from)) {
      if (!visit(*recent, to)) return false;
      continue;
    }
    const Lsn first = boundary_before(from);
    Lsn limit = to;
    {
      const std::lock_guard lock(mutex_);
      const auto next = file_sizes_.upper_bound(from);
      if (next != file_sizes_.end()) limit = std::min(limit, next->first);
    }
    for (LogFileReader reader(disk_, path_of(first)); from < limit;) {
      Span span = reader.require_next(from);
      if (span.end > from && !visit(std::move(span), limit)) return false;
    }
  }
  return true;
}

void Log::seal(Lsn first, Lsn end) {
  const uint64_t size = seal_log_file(disk_, path_of(first), end, spares_);
  const std::lock_guard lock(mutex_);
  file_sizes_[first] = size;
}

bool Log::seal_one() {
  std::unique_lock lock(mutex_);
  const auto file = file_sizes_.lower_bound(sealed_to_);
  if (file == file_sizes_.end() || std::next(file) == file_sizes_.end()) return false;
  const Lsn first = file->first;
  // Whatever happens, this file is not tried again.
  sealed_to_ = std::next(file)->first;
  lock.unlock();
  seal(first, sealed_to_);
  return true;
}

// An unsealed file's end is known only from the next one's name, so a gap must not follow it.
bool Log::try_sealing_before_gap(Lsn first, Lsn end) {
  try {
    const io::Reserve room(io::Reserve::kPart);
    seal(first, end);
    return true;
  } catch (const Error& error) {
    if (error.code() != Code::kDamaged && error.code() != Code::kExhausted) throw;
    return false;
  }
}

void Log::remove_unless(const std::function<bool(Lsn, Lsn)>& is_wanted) {
  spares_.clear();
  std::unique_lock lock(mutex_);
  const auto files = file_sizes_;
  lock.unlock();
  std::optional<Lsn> kept;  // The file before, if it stays.
  for (auto file = files.begin(); std::next(file) != files.end(); ++file) {
    const Lsn first = file->first;
    if (is_wanted(first, std::next(file)->first) ||
        (kept && !try_sealing_before_gap(*kept, first))) {
      kept = first;
      continue;
    }
    kept.reset();
    // One at a time, so that a crash leaves no other gap.
    disk_.sync_directory(directory_);
    lock.lock();
    file_sizes_.erase(first);
    lock.unlock();
    disk_.remove(path_of(first));
  }
}

}  // namespace varve::wal
