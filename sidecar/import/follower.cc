#include "sidecar/import/follower.h"

#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"
#include "sidecar/wal/foreign.h"

namespace varve::importing {
namespace {

constexpr std::chrono::milliseconds kReconnectInterval{500};
constexpr uint64_t kMaxFollowedFrameBytes = 4 << 20;
// An asynchronous standby holds up no commit, so let a few share each sync.
constexpr std::chrono::milliseconds kFollowedSyncInterval{10};

// Each release takes a connection, and only a whole segment can be removed.
constexpr uint64_t kReleaseBytes = 16 << 20;
constexpr std::chrono::seconds kShortestReleaseInterval{1};
constexpr std::chrono::seconds kLongestReleaseInterval{10};
constexpr std::chrono::seconds kLongestSweepInterval{30};

// With a bucket, the source has the only other copy of what has yet to be uploaded. But uploads
// that wait for a damaged file may wait for ever, and the bucket must not fill the source's disk.
Lsn first_wanted(const tenant::Tenant& tenant, const branch::Branch& branch) {
  if (tenant.mirror() != nullptr && tenant.mirror()->status().awaits_mending) return branch.head();
  const Lsn head = branch.head();
  const uint64_t most =
      std::min(tenant.options().tuning->max_retained_wal_bytes.load(), head.value);
  return std::clamp(branch.unuploaded_from().value_or(head), head - most, head);
}

// From a commit's time until it can be sent. Postgres promises this of an asynchronous one.
std::chrono::milliseconds longest_flush_time(Source& source) {
  const std::string delay = source.show("wal_writer_delay");
  return 3 * std::chrono::milliseconds(std::stoi(delay) * (delay.ends_with("ms") ? 1 : 1000));
}

}  // namespace

std::string drop_slots(Access& access, const std::string& slot, const Cancelled& cancelled) {
  Source source(access.conninfo(), Source::Protocol::kReplication, cancelled);
  access.note_server(source);
  drop_slot(source, slot, true);
  return access.drop_former_slots(cancelled);
}

Follower::Follower(std::shared_ptr<tenant::Tenant> tenant, std::shared_ptr<Access> access)
    : disk_(tenant->disk()),
      tenant_(std::move(tenant)),
      access_(std::move(access)),
      record_(kSourceFile.read(disk_, tenant_->directory())),
      status_{.slot = record_.slot()},
      settings_(*tenant_, *access_, [this] { return status().streaming; }),
      thread_([this](const std::stop_token& stop) { run(stop); }),
      sweeper_([this](const std::stop_token& stop) { sweep(stop); }) {}

void Follower::stop() {
  thread_.request_stop();
  settings_.stop();
  sweeper_ = {};
  thread_ = {};
}

// Only while it streams, since a former server may have the last copy of some WAL.
void Follower::sweep(const std::stop_token& stop) {
  io::name_thread("varve sweep");
  std::string said;
  for (std::chrono::seconds interval{1}; !stop.stop_requested();) {
    const FollowerStatus now = status();
    const std::string problem =
        now.streaming ? access_->drop_former_slots([&] { return stop.stop_requested(); }) : "";
    if (std::exchange(said, problem) != problem && !problem.empty()) {
      log::warn("slot {} stays on a former source of {} until that answers: {}", now.slot,
                tenant_->name(), problem);
    }
    interval = problem.empty()
                   ? std::chrono::seconds(1)
                   : std::min(interval + std::chrono::seconds(1), kLongestSweepInterval);
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, interval, [] { return false; });
  }
}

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

void Follower::drop_all(const Cancelled& cancelled) {
  if (const std::string why = drop_slots(*access_, record_.slot(), cancelled); !why.empty())
    log::warn("drop slot {} on the former source of {}: {}", record_.slot(), tenant_->name(), why);
}

void Follower::run(const std::stop_token& stop) {
  io::name_thread("varve follow");
  const Cancelled cancelled = [&] { return stop.stop_requested(); };
  for (std::string dead_end; !cancelled();) {
    std::string problem;
    try {
      if (tenant_->branch(std::string(kMainBranch))->acceptor().writer() != WRITER_FOLLOWER) {
        drop_all(cancelled);
        disk_.remove(tenant_->directory() / kSourceFile.name);
        access_->remove();
        log::info("{} has been taken over, and follows its source no more", tenant_->name());
        return update([](auto& status) { status = {}; });
      }
      if (!dead_end.empty()) {
        // The slot would fill the source's disk, for nothing.
        drop_all(cancelled);
        return update([&](auto& status) { status.problem = dead_end; });
      }
      follow(cancelled);
    } catch (const Error& error) {
      problem = error.to_wire();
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
  Source source(access_->conninfo(), Source::Protocol::kReplication, cancelled);
  update([&](auto& status) { status.address = source.address(); });
  choose_timeline(source, cancelled);
  // A standby that was promoted has none of its primary's slots.
  access_->note_server(source);
  create_slot(source, record_.slot());
  stream(source, cancelled);
  source.end_copy();
}

void Follower::choose_timeline(Source& source, const Cancelled& cancelled) {
  const SourceIdentity identity = identify(source);
  if (identity.system_identifier != tenant_->cluster().system_identifier) {
    throw Error(Code::kRefused, "the server at {} is another cluster", source.address())
        .with_hint(
            "Give \"varve follow\" the right address, or follow this one as another tenant.");
  }
  while (record_.timeline() != identity.timeline) {
    const auto [lsn, next] = find_switch(source, record_.timeline(), identity.timeline);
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
  const branch::WalAcceptor::Start start = branch->acceptor().begin_following();
  wal::Assembler assembler(format, start.head);
  tenant_->note_minor(*branch, source.version() % 10000);
  const Standing standing = standing_with(source);
  // It may be any way behind its primary. Its promotion ends the stream.
  const bool is_standby = source.show("in_hot_standby") == "on";
  const auto flush_time = longest_flush_time(source);
  WalStream stream =
      standing == Standing::kWildcard
          ? WalStream(source, "", record_.timeline(), start.head.end)
          : stream_through(source, record_.slot(), record_.timeline(), start.head.end);

  for (auto synced_at = std::chrono::steady_clock::now(); !stream.has_ended();) {
    const auto piece = stream.next(kFollowedSyncInterval * (assembler.whole_bytes() > 0 ? 1 : 10));
    if (piece) assembler.add_final(piece->lsn, piece->bytes);
    if (piece && assembler.whole_bytes() < kMaxFollowedFrameBytes &&
        std::chrono::steady_clock::now() < synced_at + kFollowedSyncInterval) {
      continue;
    }
    branch->acceptor().check(start.epoch);
    if (wal::Span span = assembler.take(); span.end > span.start) {
      auto objection = wal::naturalise(format, span);
      tenant_->server_stats().wal_bytes += span.end - span.start;
      if (span.end > span.start)
        branch->acceptor().append_whole(start.epoch, std::move(span), cancelled);
      if (objection) throw std::move(*objection);
    }
    stream.confirm(branch->head());
    stream.hold_back_vacuum(branch->replicas().least_xmin());
    const Lsn kept = first_wanted(*tenant_, *branch);
    if (standing == Standing::kNamed) stream.release(kept, true);
    if (!stream.has_ended() && !release(stream, standing, kept, cancelled)) return;
    synced_at = std::chrono::steady_clock::now();
    if (stream.has_ended() || stream.source_end() == Lsn{}) continue;
    const auto& reached = stream.reached();
    if (reached && !is_standby) branch->acceptor().set_current_at(reached->sent_at - flush_time);
    update([&](auto& status) {
      status.streaming = true;
      status.source_end = stream.source_end();
      status.lag_bytes = std::max(stream.source_end(), branch->head()) - branch->head();
      if (reached) status.current_at = std::max(status.current_at, reached->heard_at);
      status.problem = slot_problem_;
    });
  }
}

// synchronous_standby_names can change at any time, and a stream cannot be asked for it.
bool Follower::release(WalStream& stream, Standing standing, Lsn lsn, const Cancelled& cancelled) {
  const auto now = std::chrono::steady_clock::now();
  const bool is_much = lsn > released_ + kReleaseBytes;
  // A renewal can succeed later with no new WAL, once the source has made a checkpoint.
  if ((lsn <= released_ && standing != Standing::kWildcard) ||
      now < released_at_ + (is_much ? kShortestReleaseInterval : kLongestReleaseInterval))
    return true;
  released_at_ = now;
  slot_problem_.clear();
  try {
    Source side(access_->server(), Source::Protocol::kReplication, cancelled);
    if (standing_with(side) != standing) return false;
    if (standing == Standing::kWildcard) renew_slot(side, record_.slot(), lsn);
  } catch (const Error& error) {
    // The source may be shutting down, or have no sender to spare. Its disk must not fill for that.
    if (standing == Standing::kWildcard) {
      slot_problem_ =
          fmt::format("the slot cannot be advanced, and keeps ever more WAL: {}", error.to_wire());
    }
  }
  if (standing == Standing::kAsynchronous) stream.release(lsn);
  released_ = lsn;
  return true;
}

}  // namespace varve::importing
