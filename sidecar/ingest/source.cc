#include "sidecar/ingest/source.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <libpq-fe.h>
#include <poll.h>

#include <array>
#include <cstdio>
#include <filesystem>

namespace varve::ingest {
namespace {

constexpr std::chrono::milliseconds kCancelInterval{100};

// Failures to connect have no SQLSTATE, so those go by their English.
constexpr auto kCures = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"password", "Give the role's password in the connection string, PGPASSWORD or ~/.pgpass."},
    {"to start walsender", "On the source, run ALTER ROLE ... REPLICATION."},
    {"to start WAL sender", "On the source, run ALTER ROLE ... REPLICATION."},
    {"pg_hba.conf",
     "Add a \"replication\" line for this role and host to the source's pg_hba.conf."},
    {"max_wal_senders",
     "Raise the source's max_wal_senders: the first copy takes two. Its wal_level must not be "
     "\"minimal\"."},
    {"53400", "Drop a replication slot on the source, or raise its max_replication_slots."},
    {"max_replication_slots", "Raise the source's max_replication_slots."},
});

using Options = std::unique_ptr<PQconninfoOption, void (*)(PQconninfoOption*)>;

// libpq's own complaint would quote the password.
void check_syntax(const std::string& conninfo) {
  if (Options(PQconninfoParse(conninfo.c_str(), nullptr), PQconninfoFree)) return;
  throw Error(Code::kInvalid, "the connection string is malformed, or has an unknown keyword")
      .with_hint("Write \"host=H port=P user=U\", \"postgresql://U@H:P\" or \"service=S\".");
}

Source::Rows rows_of(const PGresult* result) {
  Source::Rows rows(PQntuples(result));
  for (int row = 0; row < std::ssize(rows); ++row) {
    for (int column = 0; column < PQnfields(result); ++column) {
      rows[row].emplace_back(PQgetvalue(result, row, column));
    }
  }
  return rows;
}

}  // namespace

Lsn parse_lsn(const std::string& text) {
  unsigned high = 0;
  unsigned low = 0;
  if (std::sscanf(text.c_str(), "%X/%X", &high, &low) != 2) {
    throw Error(Code::kInvalid, "the source sent \"{}\" for an LSN", text);
  }
  return {uint64_t{high} << 32 | low};
}

Source::Source(const std::string& conninfo, Protocol protocol, Cancelled cancelled)
    : connection_(nullptr, PQfinish),
      message_(nullptr, PQfreemem),
      cancelled_(std::move(cancelled)) {
  check_syntax(conninfo);
  // The conninfo overrides what comes before it.
  const std::array<const char*, 10> keys{
      "connect_timeout", "keepalives_idle", "keepalives_interval",      "keepalives_count",
      "dbname",          "replication",     "fallback_application_name"};
  const std::array<const char*, 10> values{"10",
                                           "20",
                                           "5",
                                           "4",
                                           conninfo.c_str(),
                                           protocol == Protocol::kReplication ? "true" : "false",
                                           "varve"};
  connection_.reset(PQconnectdbParams(keys.data(), values.data(), 1));
  if (PQstatus(connection_.get()) != CONNECTION_OK)
    throw failure(PQerrorMessage(connection_.get()));
  PQsetNoticeProcessor(
      connection_.get(), [](void*, const char*) {}, nullptr);
}

Error Source::failure(const char* message, const char* sqlstate) const {
  const std::string text(absl::StripAsciiWhitespace(message));
  // The second and third are said of a slot that has been invalidated.
  for (const char* sign : {"already been removed", "can no longer", "cannot read from"}) {
    if (text.find(sign) == std::string::npos) continue;
    return Error(Code::kOutOfRange, "the source: {}", text)
        .with_hint(
            "The history so far stays readable. To go on, follow the server anew as another "
            "tenant, with a higher max_slot_wal_keep_size.");
  }
  Error error(Code::kRefused, "the source: {}", text);
  for (const auto& [sign, cure] : kCures) {
    if ((sqlstate != nullptr && sign == sqlstate) || text.find(sign) != std::string::npos) {
      return std::move(error).with_hint(std::string(cure));
    }
  }
  return error;
}

uint32_t Source::version() const { return PQserverVersion(connection_.get()); }

std::string Source::address() const {
  return fmt::format("{}:{}", PQhost(connection_.get()), PQport(connection_.get()));
}

std::string Source::full_conninfo() const {
  std::string conninfo;
  const auto add = [&](std::string_view key, std::string value) {
    if (value.empty()) return;
    const bool is_path = key == "sslcert" || key == "sslkey" || key == "sslrootcert" ||
                         key == "sslcrl" || key == "passfile";
    if (is_path && std::filesystem::exists(value)) value = std::filesystem::absolute(value);
    conninfo +=
        fmt::format("{}='{}' ", key, absl::StrReplaceAll(value, {{"\\", "\\\\"}, {"'", "\\'"}}));
  };
  const Options options(PQconninfo(connection_.get()), PQconninfoFree);
  for (const PQconninfoOption* each = options.get(); each != nullptr && each->keyword != nullptr;
       ++each) {
    const std::string_view key = each->keyword;
    if (each->val != nullptr && key != "service" && key != "password") add(key, each->val);
  }
  add("password", PQpass(connection_.get()));
  return conninfo;
}

bool Source::wait(std::chrono::milliseconds patience) {
  if (cancelled_()) throw Error(Code::kCancelled, "stopped while waiting for the source");
  pollfd socket{PQsocket(connection_.get()), POLLIN};
  if (socket.fd >= 0 && ::poll(&socket, 1, static_cast<int>(patience.count())) <= 0) return false;
  if (PQconsumeInput(connection_.get()) == 0) throw failure(PQerrorMessage(connection_.get()));
  return true;
}

std::vector<Source::Rows> Source::collect() {
  std::vector<Rows> results;
  std::optional<Error> error;
  for (;;) {
    while (PQisBusy(connection_.get()) != 0) {
      // After a fatal error, the lost connection would hide the reason.
      if (error && PQconsumeInput(connection_.get()) == 0) throw std::move(*error);
      if (PQisBusy(connection_.get()) != 0) wait(kCancelInterval);
    }
    const std::unique_ptr<PGresult, void (*)(PGresult*)> result(PQgetResult(connection_.get()),
                                                                PQclear);
    if (!result) break;
    const ExecStatusType status = PQresultStatus(result.get());
    if (status == PGRES_COPY_OUT || status == PGRES_COPY_BOTH) {
      copying_ = true;
      may_send_ = status == PGRES_COPY_BOTH;
      break;
    }
    if (status == PGRES_COPY_IN) {
      PQputCopyEnd(connection_.get(), nullptr);
    } else if (status == PGRES_TUPLES_OK) {
      results.push_back(rows_of(result.get()));
    } else if (status != PGRES_COMMAND_OK && !error) {
      error = failure(PQresultErrorMessage(result.get()),
                      PQresultErrorField(result.get(), PG_DIAG_SQLSTATE));
    }
  }
  if (error) throw std::move(*error);
  return results;
}

std::vector<Source::Rows> Source::run(const std::string& command) {
  if (PQsendQuery(connection_.get(), command.c_str()) == 0)
    throw failure(PQerrorMessage(connection_.get()));
  return collect();
}

Source::Rows Source::query(const std::string& command) {
  auto results = run(command);
  return results.empty() ? Rows() : std::move(results.back());
}

std::string_view Source::receive(std::chrono::milliseconds patience) {
  while (copying_) {
    char* data = nullptr;
    const int size = PQgetCopyData(connection_.get(), &data, 1);
    message_.reset(data);
    if (size > 0) return {data, static_cast<size_t>(size)};
    if (size < -1) throw failure(PQerrorMessage(connection_.get()));
    copying_ = size == 0;
    if (copying_ && !wait(patience)) break;
  }
  return {};
}

void Source::send(std::string_view message) {
  if (PQputCopyData(connection_.get(), message.data(), static_cast<int>(message.size())) <= 0 ||
      PQflush(connection_.get()) != 0) {
    throw failure(PQerrorMessage(connection_.get()));
  }
}

std::vector<Source::Rows> Source::end_copy() {
  if (copying_ && may_send_) PQputCopyEnd(connection_.get(), nullptr);
  while (copying_) receive(kCancelInterval);
  return collect();
}

}  // namespace varve::ingest
