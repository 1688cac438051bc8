#include "sidecar/cli/masking.h"

#include <fstream>

#include "proto/convert.h"
#include "sidecar/cli/connection.h"
#include "sidecar/io/process.h"

namespace varve::cli {
namespace {

constexpr int kMaskedSkeletonTries = 30;

// The script could not see their rows, and might wait for their locks.
void roll_back_prepared(const RunningServer& server) {
  for (const auto& row :
       Connection(server).query("SELECT database, gid FROM pg_catalog.pg_prepared_xacts")) {
    const Connection connection(server, row.at(0).value_or(""));
    connection.query("SET default_transaction_read_only = off");
    connection.query("ROLLBACK PREPARED " + connection.quote_value(row.at(1)));
  }
}

}  // namespace

v1::Masking read_masking(const MaskingOptions& options) {
  std::ifstream file(options.file);
  if (!file) throw Error::system("could not read \"{}\"", options.file);
  v1::Masking masking;
  masking.set_script(std::string(std::istreambuf_iterator<char>(file), {}));
  masking.set_database(options.database);
  if (masking.script().empty() || masking.script().size() > kMaxMaskingBytes) {
    throw Error(Code::kInvalid, "\"{}\" is empty, or is over {} bytes", options.file,
                kMaxMaskingBytes);
  }
  return masking;
}

MaskedBranch::MaskedBranch(const Client& client, const BranchRef& from, const Point& point,
                           v1::Masking masking)
    : client_(client), branch_(client, from, point), masking_(std::move(masking)) {
  const BranchRef& ref = branch_.ref();
  start(ref,
        {.settings = {"listen_addresses=", "unix_socket_directories=" + socket_directory().native(),
                      "unix_socket_permissions=0700"}});
  roll_back_prepared(require_server(ref));
  run_script();
  // A server reads its first WAL segment whole, so that must begin after the script.
  Connection(require_server(ref)).query("CHECKPOINT; SELECT pg_catalog.pg_switch_wal()");
  for (int tries = 1; !refresh_skeleton(ref); ++tries) {
    if (tries == kMaskedSkeletonTries)
      throw Error(Code::kTimedOut, "the masked server uploads no skeleton");
  }
  stop(ref, "", false, false);
}

void MaskedBranch::run_script() const {
  const RunningServer server = require_server(branch_.ref());
  const std::string url = server.url();
  // The last statement fails if the script has left its transaction open.
  const io::Outcome outcome =
      io::run({client_.bindir(branch_.ref()) / "psql", "-Xq", "-vON_ERROR_STOP=1", "-f", "-", "-c",
               "DISCARD ALL", url.substr(0, url.rfind('/') + 1) + url_escape(masking_.database())},
              masking_.script());
  if (outcome.status != 0) {
    const bool is_open = outcome.errors.find("DISCARD ALL") != std::string::npos;
    throw Error(Code::kInvalid, "the masking script failed: {}",
                is_open ? "it leaves a transaction open" : outcome.errors)
        .with_hint("No branch was made or changed.");
  }
  for (const std::string& said : {outcome.output, outcome.errors}) {
    if (!said.empty()) fmt::print(stderr, "{}\n", said);
  }
}

v1::BranchInfo MaskedBranch::publish(const std::string& name, int64_t expires_us,
                                     bool replace) const {
  v1::PublishBranchRequest request;
  proto::set_branch(*request.mutable_temporary(), branch_.ref());
  request.set_name(name);
  request.set_expires_us(expires_us);
  *request.mutable_masking() = masking_;
  request.set_replace(replace);
  return client_.call(&Client::Stub::PublishBranch, request);
}

}  // namespace varve::cli
