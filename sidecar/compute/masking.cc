#include "sidecar/compute/masking.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <fstream>

#include "common/compression.h"
#include "common/text.h"
#include "sidecar/compute/installation.h"
#include "sidecar/compute/masked_pages.h"
#include "sidecar/compute/servers.h"
#include "sidecar/compute/start.h"
#include "sidecar/io/process.h"
#include "sidecar/remote/http.h"

namespace varve::compute {
namespace {

constexpr int kMaskedSkeletonTries = 30;
constexpr size_t kMostColumnsNamed = 20;

// The stored form: the names, each ended by a zero byte, compressed.
std::string pack_columns(const std::set<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += name + '\0';
  std::string packed;
  compress(Codec::kZstd, text, packed);
  return packed;
}

std::set<std::string> unpack_columns(const std::string& packed) {
  if (packed.empty()) return {};
  std::string scratch;
  return absl::StrSplit(std::string(decompress(packed, scratch, "the list of columns")), '\0');
}

}  // namespace

v1::Masking read_masking(const MaskingOptions& options, const v1::Masking& earlier) {
  std::ifstream file(options.file);
  if (!file) throw Error::system("could not read \"{}\"", options.file);
  v1::Masking masking = earlier;
  masking.set_script(std::string(std::istreambuf_iterator<char>(file), {}));
  if (!options.database.empty()) masking.set_database(options.database);
  if (masking.database().empty()) masking.set_database("postgres");
  if (masking.script().empty() || masking.script().size() > kMaxMaskingBytes) {
    throw Error(Code::kInvalid, "\"{}\" is empty, or is over {} bytes", options.file,
                kMaxMaskingBytes);
  }
  return masking;
}

MaskedBranch::MaskedBranch(const Client& client, const BranchRef& from, const Point& point,
                           v1::Masking masking, bool stops_at_new)
    : client_(client), branch_(client, from, point), masking_(std::move(masking)) {
  const BranchRef& ref = branch_.ref();
  StartOptions options{
      .settings = {"listen_addresses=", "unix_socket_directories=" + socket_directory().native(),
                   "unix_socket_permissions=0700", "autovacuum=off", "track_counts=on",
                   "logging_collector=off"}};
  // VACUUM FULL would keep the old rows.
  if (client.describe(ref).pg_major() < 16)
    options.settings.emplace_back("vacuum_defer_cleanup_age=0");
  start_server(client, ref, options);
  const RunningServer server = require_server(ref);
  roll_back_prepared(server);  // The script could not see their rows.
  Eraser eraser(client, server);
  run_script();
  check_drift(eraser.remaining_columns(), stops_at_new);
  masking_.set_columns(pack_columns(eraser.columns()));
  client_.list_commits(ref, branch_.fork(), 0,
                       [&](const v1::Commit& commit) { eraser.note(commit); });
  eraser.erase();
  erase_files(client, server, ComputeDirectory::managed(ref).path());
  // A server reads its first WAL segment whole, so that must begin after the script.
  Connection(server).query("CHECKPOINT; SELECT pg_catalog.pg_switch_wal()");
  for (int tries = 1; !refresh_skeleton(client, ref); ++tries) {
    if (tries == kMaskedSkeletonTries)
      throw Error(Code::kTimedOut, "the masked server uploads no skeleton");
  }
  stop_branch(ref, "", false, false);
}

void MaskedBranch::check_drift(const std::set<std::string>& remaining, bool stops) const {
  if (!stops && masking_.columns().empty()) return;
  std::vector<std::string> added;
  std::ranges::set_difference(remaining, unpack_columns(masking_.columns()),
                              std::back_inserter(added));
  if (added.empty()) return;
  const size_t named = std::min(added.size(), kMostColumnsNamed);
  std::string list = printable(absl::StrJoin(added.data(), added.data() + named, ", "));
  if (named < added.size()) list += fmt::format(" and {} more", added.size() - named);
  if (!stops) return client_.notice("These columns are new, and are accepted: {}", list);
  throw Error(Code::kRefused, "the masking script was not written for these columns: {}", list)
      .with_hint(
          "Give a script that masks them with --run FILE, or hand them out with --accept-new. The "
          "branch is as it was.");
}

void MaskedBranch::run_script() const {
  const RunningServer server = require_server(branch_.ref());
  const std::string options = fmt::format(
      "{}{}", kOwnSessionOptions,
      client_.describe(branch_.ref()).pg_major() >= 17 ? " -c transaction_timeout=0" : "");
  const std::string url =
      server.url(masking_.database()) + "?options=" + remote::url_encoded(options);
  // The last statement fails if the script has left its transaction open.
  const io::Outcome outcome = io::run({bindir_for(client_, branch_.ref()) / "psql", "-Xq",
                                       "-vON_ERROR_STOP=1", "-f", "-", "-c", "DISCARD ALL", url},
                                      masking_.script());
  if (outcome.status != 0) {
    const bool is_open = outcome.errors.find("DISCARD ALL") != std::string::npos;
    throw Error(Code::kInvalid, "the masking script failed: {}",
                is_open ? "it leaves a transaction open" : outcome.errors)
        .with_hint("No branch was made or changed.");
  }
  for (const std::string& said : {outcome.output, outcome.errors}) client_.notice("{}", said);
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

}  // namespace varve::compute
