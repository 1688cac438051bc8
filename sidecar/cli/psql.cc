#include <unistd.h>

#include <csignal>

#include "common/error.h"
#include "sidecar/cli/commands.h"
#include "sidecar/compute/past_server.h"
#include "sidecar/io/process.h"

namespace varve::cli {
namespace {

// Not a URL, so that psql's arguments can name another database or user.
void aim_at(const compute::RunningServer& server) {
  for (const char* overriding : {"PGHOSTADDR", "PGSERVICE"}) ::unsetenv(overriding);
  ::setenv("PGHOST", server.host.c_str(), 1);
  ::setenv("PGPORT", std::to_string(server.port).c_str(), 1);
  ::setenv("PGUSER", compute::user_name().c_str(), 1);
  ::setenv("PGDATABASE", "postgres", 0);
}

}  // namespace

int psql(const Moment& moment, std::vector<std::string> words) {
  const Client client;
  words.insert(words.begin(), compute::bindir_for(client, moment.ref) / "psql");
  // Nobody but its source may write a followed branch.
  if (moment.point || client.describe(moment.ref).writer() == v1::WRITER_FOLLOWER) {
    const compute::PastServer past(client, moment.ref, moment.point.value_or(HeadPoint{}));
    aim_at(past.server());
    std::signal(SIGINT, SIG_IGN);  // Ctrl-C is psql's.
    return io::wait_for_exit(io::spawn(words, {.input = STDIN_FILENO}));
  }

  aim_at(host::ensure_server(client, moment.ref));
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
  ::execv(argv[0], argv.data());
  throw Error::system("could not run \"{}\"", words[0]);
}

}  // namespace varve::cli
