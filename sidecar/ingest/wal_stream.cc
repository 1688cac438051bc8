#include "sidecar/ingest/wal_stream.h"

#include <endian.h>

#include <sstream>
#include <utility>

#include "common/bytes.h"
#include "common/point.h"

namespace varve::ingest {
namespace {

constexpr std::chrono::seconds kPingInterval{5};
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

WalStream::WalStream(Source& source, const std::string& slot, uint32_t timeline, Lsn from,
                     std::function<Lsn()> kept_from)
    : source_(source), kept_from_(std::move(kept_from)), received_(from), durable_(from) {
  source_.run(
      fmt::format("START_REPLICATION SLOT {} PHYSICAL {} TIMELINE {}", slot, from, timeline));
  if (!has_ended()) report(true);
}

std::optional<WalStream::Piece> WalStream::next(std::chrono::milliseconds patience) {
  if (!has_ended() && Clock::now() > asked_at_ + kPingInterval) report(true);
  for (std::string_view message; !(message = source_.receive(patience)).empty(); patience = {}) {
    heard_at_ = Clock::now();
    ByteReader reader(message, "a message from the source");
    const char kind = reader.read<char>();
    const Lsn lsn = kind == 'w' ? read_lsn(reader) : Lsn{};
    source_end_ = read_lsn(reader);
    reader.read<int64_t>();  // Its clock.
    if (kind == 'w') {
      received_ = lsn + reader.rest().size();
      return Piece{lsn, reader.rest()};
    }
    if (reader.read<char>() == 0) continue;
    const bool insists = heard_at_ < std::exchange(questioned_at_, heard_at_) + kInsistentInterval;
    report(false, insists);
  }
  if (Clock::now() > heard_at_ + kSilenceLimit) {
    throw Error(Code::kUnavailable, "the source has been silent for {} s", kSilenceLimit.count());
  }
  return std::nullopt;
}

void WalStream::confirm(Lsn durable) {
  durable_ = durable;
  if (!has_ended()) report(false);
}

// A source that shuts down insists, by asking again at once, until all that it sent is confirmed.
// It ends with a whole record.
void WalStream::report(bool wants_reply, bool insists) {
  const Lsn flushed = insists ? durable_ : std::min(durable_, kept_from_());
  std::string message = "r";
  for (const Lsn lsn : {received_, flushed, durable_}) append(message, htobe64(lsn.value));
  append(message, htobe64(to_us(now()) - kPostgresEpochUs));
  message += wants_reply ? '\1' : '\0';
  source_.send(message);
  if (wants_reply) asked_at_ = Clock::now();
}

}  // namespace varve::ingest
