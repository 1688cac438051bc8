#include "sidecar/compute/tcp_access.h"

#include <absl/strings/str_replace.h>

#include <thread>

#include "common/address.h"
#include "common/error.h"
#include "sidecar/compute/certificate.h"
#include "sidecar/compute/connection.h"
#include "sidecar/io/process.h"
#include "sidecar/remote/http.h"

namespace varve::compute {
namespace {

constexpr const char* kAccessFile = "varve/access.conf";
constexpr const char* kLocalAccess = "local all all peer\nlocal replication all peer\n";

// A server that has TLS set up keeps its own certificate.
void turn_on_tls(const ComputeDirectory& directory, Words& command) {
  Words question = command;
  question.insert(question.begin() + 1, {"-C", "ssl"});
  if (io::run(question).output == "on") return;
  const fs::path file = directory.path() / "varve/server.pem";
  make_certificate_if_missing(file);
  command.insert(command.end(), {"--ssl=on", "--ssl_cert_file=" + file.native(),
                                 "--ssl_key_file=" + file.native()});
}

// The postmaster has read its files by the time that it signals its children.
void reload(const Connection& connection) {
  const std::string before = connection.value("SELECT pg_conf_load_time(), pg_reload_conf()");
  while (connection.value("SELECT pg_conf_load_time()") == before) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace

void prepare_tcp_access(const ComputeDirectory& directory, const StartOptions& options,
                        Words& command) {
  if (options.role.starts_with('/') || options.role.find('\n') != std::string::npos) {
    throw Error(Code::kInvalid, "pg_hba.conf cannot name the role \"{}\"", options.role);
  }
  const fs::path file = directory.path() / kAccessFile;
  write_file(file, kLocalAccess);
  if (!is_loopback(options.listen)) turn_on_tls(directory, command);
  command.insert(command.end(), {"-h", options.listen, "--hba_file=" + file.native()});
}

std::string admit_role(const ComputeDirectory& directory, const RunningServer& server,
                       const StartOptions& options) {
  const std::string password =
      options.stored_password.empty() ? random_id() : options.stored_password;
  const Connection connection(server);
  const bool exists =
      !connection.query("SELECT FROM pg_roles WHERE rolname = $1", {options.role}).empty();
  connection.query(
      "SET password_encryption = 'scram-sha-256'; SET log_statement = none; "
      "SET log_min_duration_statement = -1; SET default_transaction_read_only = off");
  connection.query(fmt::format("{} ROLE {} LOGIN PASSWORD {} VALID UNTIL 'infinity'",
                               exists ? "ALTER" : "CREATE", connection.quote_name(options.role),
                               connection.quote_value(password)));
  const bool needs_tls = !is_loopback(options.listen);
  std::string rules = kLocalAccess;
  for (const auto& [type, from] : {std::pair("host", "127.0.0.0/8"), std::pair("host", "::1/128"),
                                   std::pair(needs_tls ? "hostssl" : "host", "all")}) {
    rules += fmt::format("{} all \"{}\" {} scram-sha-256\n", type,
                         absl::StrReplaceAll(options.role, {{"\"", "\"\""}}), from);
  }
  write_file(directory.path() / kAccessFile, rules);
  reload(connection);
  return fmt::format("postgresql://{}:{}@{}/{}{}", remote::url_encoded(options.role), password,
                     HostAndPort{options.listen, std::to_string(server.port)}.for_url(),
                     remote::url_encoded(options.database), needs_tls ? "?sslmode=require" : "");
}

void describe_tcp_access(const ComputeDirectory& directory, const RunningServer& server,
                         StartOptions& options) {
  if (!fs::exists(directory.path() / kAccessFile)) return;
  const auto found = Connection(server).query(
      "SELECT current_setting('listen_addresses'), rolname, rolpassword"
      " FROM pg_hba_file_rules JOIN pg_authid ON rolname = user_name[1]"
      " WHERE type = 'host' AND current_setting('hba_file') = $1",
      {directory.path() / kAccessFile});
  if (found.empty()) return;
  options.listen = found[0][0].value_or("");
  options.role = found[0][1].value_or("");
  options.stored_password = found[0][2].value_or("");
}

}  // namespace varve::compute
