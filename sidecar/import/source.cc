#include "sidecar/import/source.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <libpq-fe.h>
#include <poll.h>

#include <array>
#include <cstdio>
#include <filesystem>

#include "common/posix.h"

namespace varve::importing {
namespace {

constexpr std::chrono::milliseconds kCancelInterval{100};

// The source's defaults must not end a connection that waits, or is being kept waiting.
constexpr const char* kSessionOptions =
    "-c statement_timeout=0 -c lock_timeout=0 -c idle_session_timeout=0 "
    "-c idle_in_transaction_session_timeout=0 -c wal_sender_timeout=60s";

constexpr std::string_view kUndefinedFile = "58P01";

// By SQLSTATE. libpq gives none for a failure to connect, so those go by words of the message.
constexpr auto kCures = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"53400", "Drop a replication slot on the source, or raise its max_replication_slots."},
    {"password", "Give the role's password in the connection string, PGPASSWORD or ~/.pgpass."},
    {"to start walsender", "On the source, run ALTER ROLE ... REPLICATION."},
    {"REPLICATION", "On the source, run ALTER ROLE ... REPLICATION."},
    {"pg_hba.conf",
     "Add a \"replication\" line for this role and host to the source's pg_hba.conf."},
    {"max_wal_senders",
     "Raise the source's max_wal_senders: varve takes up to two. Its wal_level must not be "
     "\"minimal\"."},
    {"max_replication_slots", "Raise the source's max_replication_slots."},
});

using Options = std::unique_ptr<PQconninfoOption, void (*)(PQconninfoOption*)>;
using Keys = std::map<std::string, std::string>;

Keys keys_of(const Options& options, bool with_secrets = true) {
  Keys keys;
  for (const PQconninfoOption* each = options.get(); each != nullptr && each->keyword != nullptr;
       ++each) {
    if (each->val != nullptr && (with_secrets || *each->dispchar != '*'))
      keys[each->keyword] = each->val;
  }
  return keys;
}

Options parse_conninfo(const std::string& conninfo) {
  if (Options options{PQconninfoParse(conninfo.c_str(), nullptr), PQconninfoFree}) return options;
  // libpq's own complaint would quote the password.
  throw Error(Code::kInvalid, "the connection string is malformed, or has an unknown keyword")
      .with_hint("Write \"host=H port=P user=U\", \"postgresql://U@H:P\" or \"service=S\".");
}

std::string conninfo_of(const Keys& keys) {
  std::string conninfo;
  for (const auto& [key, value] : keys) {
    if (value.empty()) continue;
    conninfo +=
        fmt::format("{}='{}' ", key, absl::StrReplaceAll(value, {{"\\", "\\\\"}, {"'", "\\'"}}));
  }
  return conninfo;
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

std::string without_secrets(const std::string& conninfo) {
  return conninfo_of(keys_of(parse_conninfo(conninfo), false));
}

bool is_same_address(const std::string& conninfo, const std::string& other) {
  Keys one = keys_of(parse_conninfo(conninfo));
  Keys two = keys_of(parse_conninfo(other));
  return one["host"] == two["host"] && one["hostaddr"] == two["hostaddr"] &&
         one["port"] == two["port"];
}

std::string with_keys(const std::string& conninfo, const Keys& keys) {
  Keys all = keys_of(parse_conninfo(conninfo));
  for (const auto& [key, value] : keys) all[key] = value;
  return conninfo_of(all);
}

Source::Source(const std::string& conninfo, Protocol protocol, Cancelled cancelled,
               Timeouts timeouts)
    : connection_(nullptr, PQfinish),
      message_(nullptr, PQfreemem),
      cancelled_(std::move(cancelled)),
      own_options_(keys_of(parse_conninfo(conninfo))["options"]) {
  if (own_options_.empty()) own_options_ = environment("PGOPTIONS");
  const std::string options =
      fmt::format("{} {}", timeouts == Timeouts::kNone ? kSessionOptions : "", own_options_);
  // The conninfo overrides what comes before it.
  const std::array<const char*, 10> keys{
      "connect_timeout", "keepalives_idle", "keepalives_interval",       "keepalives_count",
      "dbname",          "replication",     "fallback_application_name", "options"};
  const std::array<const char*, 10> values{"10",
                                           "20",
                                           "5",
                                           "4",
                                           conninfo.c_str(),
                                           protocol == Protocol::kReplication ? "true" : "false",
                                           "varve",
                                           options.c_str()};
  connection_.reset(PQconnectdbParams(keys.data(), values.data(), 1));
  if (PQstatus(connection_.get()) != CONNECTION_OK)
    throw failure(PQerrorMessage(connection_.get()));
  PQsetNoticeProcessor(
      connection_.get(), [](void*, const char*) {}, nullptr);
}

Error Source::failure(const char* message) const {
  const std::string text(absl::StripAsciiWhitespace(message));
  if (reads_wal_ && sqlstate_ == kUndefinedFile) {
    return Error(Code::kOutOfRange, "the source: {}", text)
        .with_hint(
            "The history so far stays readable. To go on, follow the server anew as another "
            "tenant, with a higher max_slot_wal_keep_size.");
  }
  Error error(Code::kRefused, "the source: {}", text);
  for (const auto& [sign, cure] : kCures) {
    if (sign == sqlstate_ || text.find(sign) != std::string::npos)
      return std::move(error).with_hint(std::string(cure));
  }
  return error;
}

uint32_t Source::version() const { return PQserverVersion(connection_.get()); }

std::string Source::address() const {
  return fmt::format("{}:{}", PQhost(connection_.get()), PQport(connection_.get()));
}

std::string Source::full_conninfo() const {
  Keys keys = keys_of({PQconninfo(connection_.get()), PQconninfoFree});
  keys.erase("service");
  keys["options"] = own_options_;
  keys["password"] = PQpass(connection_.get());
  for (const char* key : {"sslcert", "sslkey", "sslrootcert", "sslcrl", "passfile"}) {
    if (std::filesystem::exists(keys[key])) keys[key] = std::filesystem::absolute(keys[key]);
  }
  return conninfo_of(keys);
}

std::string Source::pinned_conninfo() const {
  return with_keys(full_conninfo(), {{"host", PQhost(connection_.get())},
                                     {"hostaddr", PQhostaddr(connection_.get())},
                                     {"port", PQport(connection_.get())},
                                     {"target_session_attrs", "any"}});
}

bool Source::wait(std::chrono::milliseconds timeout) {
  if (cancelled_()) throw Error(Code::kCancelled, "stopped while waiting for the source");
  pollfd socket{PQsocket(connection_.get()), POLLIN};
  if (socket.fd >= 0 && ::poll(&socket, 1, static_cast<int>(timeout.count())) <= 0) return false;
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
      if (const char* state = PQresultErrorField(result.get(), PG_DIAG_SQLSTATE)) sqlstate_ = state;
      error = failure(PQresultErrorMessage(result.get()));
    }
  }
  if (error) throw std::move(*error);
  return results;
}

std::vector<Source::Rows> Source::run(const std::string& command) {
  sqlstate_.clear();
  reads_wal_ = command.starts_with("START_REPLICATION");
  if (PQsendQuery(connection_.get(), command.c_str()) == 0)
    throw failure(PQerrorMessage(connection_.get()));
  return collect();
}

Source::Rows Source::query(const std::string& command) {
  auto results = run(command);
  return results.empty() ? Rows() : std::move(results.back());
}

std::string_view Source::receive(std::chrono::milliseconds timeout) {
  while (copying_) {
    char* data = nullptr;
    const int size = PQgetCopyData(connection_.get(), &data, 1);
    message_.reset(data);
    if (size > 0) return {data, static_cast<size_t>(size)};
    if (size < -1) throw failure(PQerrorMessage(connection_.get()));
    copying_ = size == 0;
    if (copying_ && !wait(timeout)) break;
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

}  // namespace varve::importing
