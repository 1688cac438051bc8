// varve_redo.so. Preloaded into "postgres --single", it takes the process over before any database
// is opened, and serves common/redo_protocol.h until its input ends.
#include <sys/prctl.h>
#include <sys/shm.h>
#include <unistd.h>

#include "common/posix.h"
#include "extension/pg/guard.h"
#include "extension/redo/replayer.h"
#include "extension/redo/sandbox.h"

extern "C" {
#include <access/xlogrecovery.h>
#include <storage/pg_shmem.h>
#include <utils/resowner.h>
}

namespace varve::redo {
namespace {

namespace protocol = redo_protocol;

Replayer replayer;

// Returns its jobs. Nothing follows a request before its reply, so one read can take all of it.
// Exits if the sidecar has gone, as send() does.
std::string_view receive_request(std::string& buffer) {
  constexpr size_t kHeaderBytes = sizeof(protocol::Request);
  size_t size = kHeaderBytes;
  for (size_t received = 0; received < size;) {
    if (buffer.size() < size) buffer.resize(size);
    wait_until_readable(STDIN_FILENO);
    const ssize_t got = ::read(STDIN_FILENO, &buffer[received], buffer.size() - received);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) ::_exit(0);
    received += got;
    if (received >= kHeaderBytes)
      size = kHeaderBytes + read_at<protocol::Request>(buffer, 0, "a redo request").size_bytes;
  }
  return std::string_view(buffer).substr(kHeaderBytes, size - kHeaderBytes);
}

void send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = ::write(STDIN_FILENO, bytes.data(), bytes.size());
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) ::_exit(0);
    bytes.remove_prefix(sent);
  }
}

std::string reply(const std::string& error = "") {
  std::string bytes;
  append(bytes, protocol::Reply{protocol::kVersion, static_cast<uint32_t>(error.size())});
  return bytes + error;
}

void report_and_exit(ErrorData* error) {
  error->output_to_server = false;
  if (error->elevel < ERROR) return;
  send(reply(fmt::format("could not redo {}: {}", replayer.describe_position(), error->message)));
  ::_exit(1);
}

void run_job(ByteReader& request, std::string& response) {
  const auto job = request.read<protocol::Job>();
  replayer.begin(job, job.has_base != 0 ? request.take(kPageSize).data() : nullptr);
  for (uint64_t i = 0; i < job.record_count; ++i) {
    const auto record = request.read<protocol::Record>();
    replayer.apply(record,
                   request.take(round_up(record.size_bytes, protocol::kRecordAlignment)).data());
  }
  replayer.finish(response);
}

[[noreturn]] void serve() {
  send(reply());
  std::string buffer;
  std::string response;
  for (;;) {
    ByteReader jobs(receive_request(buffer), "a redo request");
    response.clear();
    response += reply();
    while (!jobs.done()) run_job(jobs, response);
    send(response);
  }
}

void take_over() {
  // Nothing else will attach, and a kill would leak it.
  ::shmctl(::shmget(static_cast<key_t>(UsedShmemSegID), 0, 0), IPC_RMID, nullptr);
  // The compute sets checksums; wal_log_hints stands in for their effect on page LSNs.
  pg::shared_control_file().data_checksum_version = 0;
  pg::guard([] { pg::install(replayer); });

  InitProcess();
  BaseInit();
  SetProcessingMode(NormalProcessing);
  CurrentResourceOwner = ResourceOwnerCreate(nullptr, "varve redo");
  InRecovery = true;
  reachedConsistency = true;  // So that a missing page is an error at once.
  RmgrStartup();
  replayer.start();

  ::prctl(PR_SET_NAME, "varve redo");
  pg::guard(enter_sandbox);
  emit_log_hook = report_and_exit;
  serve();
}

}  // namespace
}  // namespace varve::redo

#pragma GCC visibility push(default)
extern "C" {

PG_MODULE_MAGIC;

void _PG_init() {
  if (IsPostmasterEnvironment || !process_shared_preload_libraries_in_progress) {
    ereport(ERROR, errmsg("varve_redo is only for the sidecar's redo workers"),
            errhint("The library for a server is \"varve\"."));
  }
  shmem_startup_hook = varve::redo::take_over;
}
}
#pragma GCC visibility pop
