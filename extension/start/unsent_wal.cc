#include "extension/start/unsent_wal.h"

#include <fcntl.h>

#include "common/data_directory.h"
#include "common/posix.h"
#include "extension/client/attachment.h"
#include "extension/pg/guard.h"
#include "extension/pg/postgres.h"
#include "extension/start/local_wal.h"
#include "extension/wal/hook.h"

extern "C" {
#include <access/xlogreader.h>
}

namespace varve::start {
namespace {

class Segments {
 public:
  explicit Segments(uint32_t timeline) : timeline_(timeline) {}

  // Says whether pg_wal has that much.
  bool read(Lsn lsn, std::span<char> into) {
    if (const Lsn start = lsn.round_down(wal_segment_size); !file_ || start != start_) {
      file_ =
          PlainFile::open_if_exists(wal_segment_path(timeline_, lsn, wal_segment_size), O_RDONLY);
      start_ = start;
    }
    return file_ && file_->read_some(lsn - start_, into) == into.size();
  }

 private:
  uint32_t timeline_;
  Lsn start_;
  std::optional<PlainFile> file_;
};

// A read that fails is an error, and not the end: that would cut commits off.
int read_wal_page(XLogReaderState* reader, XLogRecPtr page, int, XLogRecPtr, char* into) {
  return pg::guard([&] {
    auto& segments = *static_cast<Segments*>(reader->private_data);
    return segments.read(Lsn{page}, {into, kWalPageSize}) ? XLOG_BLCKSZ : -1;
  });
}

void find_end(uint32_t timeline, client::EpochStart& start) {
  Segments segments(timeline);
  pg::call([&] {
    XLogReaderRoutine routine{.page_read = read_wal_page};
    XLogReaderState* reader = XLogReaderAllocate(wal_segment_size, nullptr, &routine, &segments);
    if (reader == nullptr) ereport(ERROR, errmsg("out of memory"));
    XLogBeginRead(reader, start.last_record.value);
    for (char* flaw = nullptr; XLogReadRecord(reader, &flaw) != nullptr;) {
      start.last_record = Lsn{reader->ReadRecPtr};
      start.head = Lsn{reader->EndRecPtr};
    }
    XLogReaderFree(reader);
  });
}

}  // namespace

void send_unsent_wal(uint32_t timeline, client::EpochStart& start, client::WaitPolicy& policy) {
  const Lsn from = start.head;
  find_end(timeline, start);
  if (start.head == from) return;
  pg::log(fmt::format("sending the WAL from {} to {}, which the sidecar lacks", from, start.head));
  cut_wal(timeline, start.head);

  Segments segments(timeline);
  const auto read = [&](Lsn lsn, std::span<char> into) {
    if (!segments.read(lsn, into)) throw Error(Code::kRefused, "pg_wal lacks the WAL at {}", lsn);
  };
  // Not through sidecar(), whose stream our children would inherit.
  const Lsn stored = client::Sidecar(client::sidecar().target())
                         .append_wal({from.round_down(kWalPageSize),
                                      start.head.round_up(kWalPageSize), read, wal::next_sequence},
                                     policy);
  ensure(stored == start.head, "the sidecar finds the same records as Postgres");
}

}  // namespace varve::start
