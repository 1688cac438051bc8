#include "sidecar/import/wal_stream.h"

#include <endian.h>

#include <sstream>
#include <utility>

#include "common/bytes.h"
#include "common/point.h"

namespace varve::importing {
namespace {

constexpr std::chrono::milliseconds kPingInterval{400};
constexpr std::chrono::seconds kSilenceLimit{60};
constexpr std::chrono::milliseconds kInsistentInterval{250};

Lsn read_lsn(ByteReader& reader) { return {be64toh(reader.read<uint64_t>())}; }

}  // namespace

SourceIdentity identify(Source& source) {
  const Source::Row row = source.query("IDENTIFY_SYSTEM").at(0);
  return {std::stoull(row.at(0)), static_cast<uint32_t>(std::stoul(row.at(1)))};
}

TimelineSwitch find_switch(Source& source, uint32_t timeline, uint32_t present) {
  std::optional<TimelineSwitch> found;
  std::istringstream history(
      present > timeline ? source.query(fmt::format("TIMELINE_HISTORY {}", present)).at(0).at(1)
                         : "");
  for (std::string line, end; std::getline(history, line);) {
    uint32_t each = 0;
    if (!(std::istringstream(line) >> each >> end)) continue;
    if (found) return {found->lsn, each};
    if (each == timeline) found = {parse_lsn(end), present};
  }
  if (found) return *found;
  throw Error(Code::kRefused,
              "the source is on Postgres timeline {}, which does not descend from timeline {}",
              present, timeline)
      .with_hint("Give \"varve follow\" the address of the server that was promoted last.");
}

WalStream::WalStream(Source& source, const std::string& slot, uint32_t timeline, Lsn from)
    : source_(source), received_(from), written_(from), durable_(from) {
  source_.run(fmt::format("START_REPLICATION {}{} PHYSICAL {} TIMELINE {}",
                          slot.empty() ? "" : "SLOT ", slot, from, timeline));
  if (!has_ended()) report(true);
}

std::optional<WalStream::Piece> WalStream::next(std::chrono::milliseconds timeout) {
  // One at a time, so that the source has sent all before its last answer.
  if (!has_ended() && !awaits_answer_ && Clock::now() > asked_at_ + kPingInterval) report(true);
  for (std::string_view message; !(message = source_.receive(timeout)).empty(); timeout = {}) {
    heard_at_ = Clock::now();
    ByteReader reader(message, "a message from the source");
    const char kind = reader.read<char>();
    const Lsn lsn = kind == 'w' ? read_lsn(reader) : Lsn{};
    const Lsn end = read_lsn(reader);
    const auto clock_us = static_cast<int64_t>(be64toh(reader.read<uint64_t>()));
    note({end, time_from_us(clock_us + kPostgresEpochUs), heard_at_}, kind != 'w');
    if (kind == 'w') {
      received_ = lsn + reader.rest().size();
      return Piece{lsn, reader.rest()};
    }
    awaits_answer_ = false;
    if (reader.read<char>() == 0) continue;
    // A source that shuts down asks again at once, until all is written or, if we report that,
    // flushed. The caller must get its turn to confirm.
    const bool insists = heard_at_ < std::exchange(questioned_at_, heard_at_) + kInsistentInterval;
    if (insists && flushed_ != Lsn{}) flushed_ = written_;
    report(false);
    break;
  }
  if (Clock::now() > heard_at_ + kSilenceLimit) {
    throw Error(Code::kUnavailable, "the source has been silent for {} s", kSilenceLimit.count());
  }
  return std::nullopt;
}

// A keepalive says only how much has been sent. That was all, if the next one says the same and the
// source has had time to send more between them.
void WalStream::note(const Sighting& sighting, bool is_keepalive) {
  source_end_ = std::max(source_end_, sighting.end);
  const auto last =
      std::exchange(keepalive_, is_keepalive ? std::optional(sighting) : std::nullopt);
  if (goal_) return;
  if (!is_keepalive) {
    goal_ = sighting;
  } else if (last && last->end == source_end_ &&
             sighting.sent_at > last->sent_at + kPingInterval / 2) {
    goal_ = last;
  }
}

// A source that shuts down waits until all that it sent is written. A standby's may end in the
// middle of a record.
void WalStream::confirm(Lsn durable) {
  if (goal_ && goal_->end <= received_) reached_ = std::exchange(goal_, std::nullopt);
  if (written_ == received_ && durable_ == durable) return;
  written_ = received_;
  durable_ = durable;
  if (!has_ended()) report(false);
}

void WalStream::release(Lsn lsn, bool stands) {
  if (has_ended() || (lsn != Lsn{} && lsn <= flushed_)) return;
  flushed_ = lsn;
  report(false);
  if (!stands) release(Lsn{}, true);
}

void WalStream::hold_back_vacuum(uint64_t xmin) {
  if (has_ended() || std::exchange(xmin_, xmin) == xmin) return;
  std::string message = "h";
  append(message, htobe64(to_us(now()) - kPostgresEpochUs));
  for (const uint64_t field : {xmin, xmin >> 32, uint64_t{0}, uint64_t{0}})
    append(message, htobe32(static_cast<uint32_t>(field)));
  source_.send(message);
}

void WalStream::report(bool wants_reply) {
  std::string message = "r";
  for (const Lsn lsn : {written_, flushed_, durable_}) append(message, htobe64(lsn.value));
  append(message, htobe64(to_us(now()) - kPostgresEpochUs));
  message += wants_reply ? '\1' : '\0';
  source_.send(message);
  if (wants_reply) asked_at_ = Clock::now();
  awaits_answer_ |= wants_reply;
}

}  // namespace varve::importing
