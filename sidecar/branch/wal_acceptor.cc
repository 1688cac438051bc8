#include "sidecar/branch/wal_acceptor.h"

#include "common/posix.h"
#include "sidecar/io/background.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/reserve.h"

namespace varve::branch {
namespace {

using namespace std::chrono_literals;

// How long a live primary takes at most to connect, and a dead one's sockets to close.
constexpr auto kConnectGrace = 1s;
constexpr auto kDisconnectGrace = 2s;
// A long write goes to the disk while the rest arrives. What arrives meanwhile shares the next
// sync.
constexpr uint64_t kMinFrameBytes = 1 << 20;
constexpr uint64_t kMaxFrameBytes = 4 << 20;
// A server has to write some WAL before it can be read, and on a full disk this much gets through.
constexpr uint64_t kStartingWalBytes = 256 << 10;
constexpr size_t kMaxTokenLength = 128;
// Each take-over begins a new run of epochs, since the last sidecar may have given out more than
// the bucket knows of.
constexpr uint64_t kEpochsPerTakeOver = 1'000'000;

const auto kProcessStart = std::chrono::steady_clock::now();

void check_token(const std::string& token) {
  if (token.empty() || token.size() > kMaxTokenLength) {
    throw Error(Code::kInvalid, "a token is 1 to {} bytes long", kMaxTokenLength);
  }
}

}  // namespace

WalAcceptor::WalAcceptor(io::Disk& disk, io::Path directory, wal::Log& log,
                         ingest::Ingester& ingester, Options options)
    : disk_(disk),
      directory_(std::move(directory)),
      name_(std::move(options.name)),
      format_(options.format),
      gate_(options.gate),
      quota_(options.quota),
      take_overs_(options.take_overs),
      log_(log),
      ingester_(ingester),
      record_(kPrimaryFile.read(disk, directory_)),
      assembler_(format_, log.head()),
      token_(record_.token()),
      epoch_(Epoch{record_.epoch()}),
      writer_(record_.writer()),
      is_orphaned_(record_.take_overs() < take_overs_) {
  if (!record_.server_id().empty())
    expected_until_ = std::max(kProcessStart + kConnectGrace, gate_.servers_expected_until());
}

void WalAcceptor::claim(const std::string& token, bool take_over) {
  check_token(token);
  const std::lock_guard lock(handover_mutex_);
  if (!take_over) {
    require_own_writer(
        "have another primary",
        "Start a branch of it. Or use --take-over, if that server is gone for good.");
    require_vacant();
  }
  advance(token, "", WRITER_COMPUTE);
}

void WalAcceptor::require_own_writer(std::string_view action, std::string hint) const {
  if (writer_ == WRITER_COMPUTE) return;
  throw Error(Code::kRefused, "{} is written by {} server, so it cannot {}", name_(),
              writer_ == WRITER_ATTACHED ? "an attached" : "a followed", action)
      .with_hint(std::move(hint));
}

bool WalAcceptor::is_held_by(const std::string& token) {
  check_token(token);
  const std::lock_guard lock(handover_mutex_);
  return record_.token() == token;
}

bool WalAcceptor::release(const std::string& token) {
  check_token(token);
  const std::lock_guard lock(handover_mutex_);
  if (record_.token() != token) return false;
  advance(random_id(), "", WRITER_COMPUTE);
  return true;
}

WalAcceptor::Start WalAcceptor::begin_following() {
  const std::lock_guard lock(handover_mutex_);
  if (writer_ != WRITER_FOLLOWER) throw superseded();
  if (is_orphaned_) enter(record_);
  const std::lock_guard write_lock(write_mutex_);
  log_.fence();
  return {epoch_, log_.head()};
}

void WalAcceptor::append_whole(Epoch epoch, wal::Span span, const Cancelled& cancelled) {
  quota_.require_room();
  ingester_.wait_for_room(span.bytes.size(), cancelled);
  const std::lock_guard lock(write_mutex_);
  check(epoch);
  log_.append(span);
  quota_.note_written(span.bytes.size());
  ingester_.push(std::move(span));
}

WalAcceptor::Start WalAcceptor::begin_epoch(const std::string& token, const std::string& next_token,
                                            const std::string& server_id) {
  for (const auto* each : {&token, &next_token, &server_id}) check_token(*each);
  const std::lock_guard lock(handover_mutex_);
  if (record_.token() != token && record_.token() != next_token) throw superseded();
  if (record_.server_id() != server_id) require_vacant();
  advance(next_token, server_id, writer_);
  log::info("{}: epoch {} begins at {}", name_(), record_.epoch(), log_.head().end);
  return {epoch_, log_.head()};
}

// The record is never published behind the log, so the log is a beginning of any later epoch's WAL,
// unless a sidecar between that epoch's and us has let another primary write.
void WalAcceptor::resume(Epoch epoch, const std::string& token) {
  if (!is_orphaned_) return;
  const std::lock_guard lock(handover_mutex_);
  if (!is_orphaned_) return;
  if (epoch == epoch_ && token == record_.token()) return enter(record_);

  const auto number = static_cast<uint64_t>(epoch);
  const uint64_t run = number / kEpochsPerTakeOver;
  if (token.empty() || number <= record_.epoch() || run < record_.take_overs()) return;
  check_token(token);
  PrimaryRecord next;
  next.set_epoch(number);
  next.set_token(token);
  next.set_writer(writer_ == WRITER_ATTACHED ? WRITER_ATTACHED : WRITER_COMPUTE);
  enter(next);
  log::info("{}: epoch {} goes on from {}", name_(), number, log_.head().end);
}

bool WalAcceptor::stays_connected() {
  std::unique_lock lock(connection_mutex_);
  const Clock::time_point expected_until = expected_until_;
  connection_changed_.wait_until(lock, expected_until, [this] { return connections_ > 0; });
  const Clock::time_point deadline = Clock::now() + kDisconnectGrace;
  while (connection_changed_.wait_until(lock, deadline, [this] { return connections_ == 0; })) {
    const Clock::time_point back_by = expected_until_;
    if (!connection_changed_.wait_until(lock, back_by, [this] { return connections_ > 0; }))
      return false;
  }
  return true;
}

void WalAcceptor::require_vacant() {
  if (stays_connected()) {
    throw Error(Code::kRefused, "{} already has a primary, which is connected", name_())
        .with_hint("Stop that server first, or start a new directory with --take-over.");
  }
}

void WalAcceptor::advance(const std::string& token, const std::string& server_id, Writer writer) {
  PrimaryRecord next;
  next.set_epoch(std::max(record_.epoch() + 1, take_overs_ * kEpochsPerTakeOver));
  next.set_token(token);
  next.set_server_id(server_id);
  next.set_writer(writer);
  enter(next);
}

void WalAcceptor::enter(PrimaryRecord next) {
  const std::lock_guard write_lock(write_mutex_);
  gate_.require_open();
  // Whether or not it fails, nobody was promised what is being written.
  if (writing_.valid()) std::exchange(writing_, {}).wait();
  const io::Reserve room(io::Reserve::kPart);
  log_.fence();

  next.set_take_overs(take_overs_);
  kPrimaryFile.write(disk_, directory_, next);
  record_ = next;
  assembler_ = wal::Assembler(format_, log_.head());
  sequence_ = 0;
  may_use_reserve_until_ = log_.head().end + kStartingWalBytes;

  const std::lock_guard connection_lock(connection_mutex_);
  epoch_ = Epoch{next.epoch()};
  writer_ = next.writer();
  is_orphaned_ = false;
  token_ = next.token();
  connections_ = 0;
  expected_until_ = next.server_id().empty() ? Clock::time_point() : Clock::now() + kConnectGrace;
}

bool WalAcceptor::append(const Append& request, const Cancelled& cancelled) {
  quota_.require_room();
  // A bulk load gains more from flushes that keep up.
  if (request.flush && request.pages.size() <= io::Background::kPieceBytes)
    io::Background::note_commit();
  ingester_.wait_for_room(request.pages.size(), cancelled);
  const std::lock_guard lock(write_mutex_);
  check(request.epoch);
  // A broken connection can deliver an old version of the last page after a newer one.
  if (request.sequence <= sequence_) return false;
  sequence_ = request.sequence;
  if (!assembler_.add(request.lsn, request.pages)) return false;

  or_rewind([&] { write(request.flush); });
  return true;
}

void WalAcceptor::write(bool flush) {
  const uint64_t waiting = assembler_.whole_bytes();
  const bool is_writing = writing_.valid() && writing_.wait_for(0s) != std::future_status::ready;
  if (!flush && waiting < (is_writing ? kMaxFrameBytes : kMinFrameBytes)) return;

  if (writing_.valid()) writing_.get();
  if (waiting == 0) return;
  quota_.note_written(waiting);
  auto work = [this, span = assembler_.take(), until = may_use_reserve_until_]() mutable {
    std::optional<io::Reserve> room;
    if (span.end <= until) room.emplace(io::Reserve::kPart);
    log_.append(span);
    ingester_.push(std::move(span));
  };
  // A commit does its own write, and saves a trip to another thread.
  if (flush) return work();
  writing_ = std::async(std::launch::async, std::move(work));
}

// What the assembler has given out and the log has not taken must be sent again.
void WalAcceptor::or_rewind(absl::FunctionRef<void()> work) {
  try {
    work();
  } catch (const std::exception&) {
    assembler_ = wal::Assembler(format_, log_.head());
    throw;
  }
}

void WalAcceptor::finish_log_file() {
  log_.free_spares();  // Before commits have to wait.
  const std::lock_guard lock(write_mutex_);
  if (writing_.valid()) or_rewind([this] { writing_.get(); });
  log_.finish_file();
}

void WalAcceptor::drain() {
  const std::lock_guard lock(write_mutex_);
  if (writing_.valid()) writing_.wait();
}

Error WalAcceptor::superseded() const {
  return Error(Code::kSuperseded, "another primary has taken over {}", name_())
      .with_hint("This data directory can never write again. Delete it, and use \"varve start\".");
}

void WalAcceptor::check(Epoch epoch) const {
  gate_.require_open();
  if (epoch == Epoch{}) throw Error(Code::kInvalid, "only a primary may do this: give its epoch");
  if (epoch != epoch_) throw superseded();
}

WalAcceptor::Connection WalAcceptor::connect(Epoch epoch, const std::string& token) {
  const std::lock_guard lock(connection_mutex_);
  check(epoch);
  if (!token.empty() && token != token_) throw superseded();
  ++connections_;
  expected_until_ = {};
  connection_changed_.notify_all();
  return {nullptr, [this, epoch](void*) {
            const std::lock_guard closing(connection_mutex_);
            // It may be only going over to another member.
            if (epoch == epoch_ && --connections_ == 0 && gate_.is_in_group())
              expected_until_ =
                  std::max(Clock::now() + kConnectGrace, gate_.servers_expected_until());
            connection_changed_.notify_all();
          }};
}

bool WalAcceptor::is_connected() const {
  const std::lock_guard lock(connection_mutex_);
  return connections_ > 0;
}

}  // namespace varve::branch
