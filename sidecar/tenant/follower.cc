#include "sidecar/tenant/follower.h"

#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"
#include "sidecar/wal/foreign.h"

namespace varve::tenant {
namespace {

using ingest::Source;

constexpr std::chrono::milliseconds kReconnectInterval{500};
constexpr uint64_t kMaxFollowedFrameBytes = 4 << 20;
// An asynchronous standby holds up no commit, so let a few share each sync.
constexpr std::chrono::milliseconds kFollowedSyncInterval{10};

bool has_slot(Source& source, const std::string& slot) {
  return !source.query("READ_REPLICATION_SLOT " + slot).at(0).at(0).empty();
}

}  // namespace

void drop_slot(const SourceRecord& record, bool wait, const Cancelled& cancelled) {
  Source source(record.conninfo(), Source::Protocol::kReplication, cancelled);
  if (has_slot(source, record.slot()))
    source.run(fmt::format("DROP_REPLICATION_SLOT {} {}", record.slot(), wait ? "WAIT" : ""));
}

Follower::Follower(std::shared_ptr<Tenant> tenant)
    : disk_(tenant->disk()),
      tenant_(std::move(tenant)),
      record_(kSourceFile.read(disk_, tenant_->directory())),
      status_{.slot = record_.slot()},
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

FollowerStatus Follower::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

FollowerStatus Follower::await_start() const {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::seconds(30),
                    [this] { return status_.streaming || !status_.problem.empty(); });
  return status_;
}

void Follower::update(const std::function<void(FollowerStatus&)>& change) {
  const std::lock_guard lock(mutex_);
  change(status_);
  changed_.notify_all();
}

void Follower::run(const std::stop_token& stop) {
  io::name_thread("varve follow");
  const Cancelled cancelled = [&] { return stop.stop_requested(); };
  for (std::string dead_end; !cancelled();) {
    std::string problem;
    try {
      if (tenant_->branch(std::string(kMainBranch))->primary().writer() != WRITER_FOLLOWER) {
        drop_slot(record_, true, cancelled);
        disk_.remove(tenant_->directory() / kSourceFile.name);
        log::info("{} has been taken over, and follows its source no more", tenant_->name());
        return update([](auto& status) { status = {}; });
      }
      if (!dead_end.empty()) {
        // The slot would fill the source's disk, for nothing.
        drop_slot(record_, true, cancelled);
        return update([&](auto& status) { status.problem = dead_end; });
      }
      follow(cancelled);
    } catch (const Error& error) {
      problem =
          fmt::format("{}{}{}", error.what(), error.hint().empty() ? "" : "\nhint: ", error.hint());
      if (error.code() == Code::kOutOfRange) dead_end = problem;
    } catch (const std::exception& error) {
      problem = error.what();
    }
    if (cancelled()) return;
    std::unique_lock lock(mutex_);
    status_.streaming = false;
    if (std::exchange(status_.problem, problem) != problem && !problem.empty()) {
      log::warn("following {}: {}", tenant_->name(), problem);
    }
    changed_.notify_all();
    changed_.wait_for(lock, stop, kReconnectInterval, [] { return false; });
  }
}

void Follower::follow(const Cancelled& cancelled) {
  Source source(record_.conninfo(), Source::Protocol::kReplication, cancelled);
  update([&](auto& status) { status.address = source.address(); });
  choose_timeline(source, cancelled);
  // A standby that was promoted has none of its primary's slots.
  if (!has_slot(source, record_.slot())) {
    source.run(fmt::format("CREATE_REPLICATION_SLOT {} PHYSICAL RESERVE_WAL", record_.slot()));
  }
  stream(source, cancelled);
  source.end_copy();
}

void Follower::choose_timeline(Source& source, const Cancelled& cancelled) {
  const ingest::SourceIdentity identity = ingest::identify(source);
  if (identity.system_identifier != tenant_->cluster().system_identifier) {
    throw Error(Code::kRefused, "the server at {} is another cluster", source.address())
        .with_hint(
            "Give \"varve follow\" the right address, or follow this one as another tenant.");
  }
  while (record_.timeline() != identity.timeline) {
    const auto [lsn, next] = ingest::find_switch(source, record_.timeline(), identity.timeline);
    const Lsn end = tenant_->cluster().wal.boundary_at(lsn);
    const Lsn head = tenant_->branch(std::string(kMainBranch))->head();
    if (head < end) return;
    if (head > end) {
      log::warn(
          "the promoted source of {0} lacks the WAL from {1} to {2}, which is kept as {0}/{3}",
          tenant_->name(), end, head, tenant_->rewind_followed(end, cancelled));
    }
    SourceRecord changed = record_;
    changed.set_timeline(next);
    kSourceFile.write(disk_, tenant_->directory(), changed);
    record_ = changed;
  }
}

void Follower::stream(Source& source, const Cancelled& cancelled) {
  const auto branch = tenant_->branch(std::string(kMainBranch));
  const wal::WalFormat& format = tenant_->cluster().wal;
  const Primary::Start start = branch->primary().begin_following();
  wal::Assembler assembler(format, start.head);
  ingest::WalStream stream(source, record_.slot(), record_.timeline(), start.head.end,
                           [&] { return branch->unuploaded_from().value_or(Lsn::max()); });

  for (auto synced_at = std::chrono::steady_clock::now(); !stream.has_ended();) {
    const auto piece = stream.next(kFollowedSyncInterval * (assembler.whole_bytes() > 0 ? 1 : 10));
    if (piece) assembler.add_final(piece->lsn, piece->bytes);
    if (piece && assembler.whole_bytes() < kMaxFollowedFrameBytes &&
        std::chrono::steady_clock::now() < synced_at + kFollowedSyncInterval) {
      continue;
    }
    branch->primary().check(start.epoch);
    if (wal::Span span = assembler.take(); span.end > span.start) {
      auto objection = wal::naturalise(format, span);
      if (span.end > span.start)
        branch->primary().append_whole(start.epoch, std::move(span), cancelled);
      if (objection) throw std::move(*objection);
      stream.confirm(branch->head());
    }
    synced_at = std::chrono::steady_clock::now();
    if (stream.has_ended() || stream.source_end() == Lsn{}) continue;
    update([&](auto& status) {
      status.streaming = true;
      status.source_end = stream.source_end();
      status.problem.clear();
    });
  }
}

}  // namespace varve::tenant
