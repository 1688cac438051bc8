#include "sidecar/group/disk_probe.h"

#include <fcntl.h>
#include <unistd.h>

#include <condition_variable>

#include "common/error.h"
#include "sidecar/io/threads.h"

namespace varve::group {

DiskProbe::DiskProbe(const fs::path& folder)
    : thread_(
          [this, folder](const std::stop_token& stop) { run(stop, folder / "disk-probe.tmp"); }) {}

void DiskProbe::run(const std::stop_token& stop, const fs::path& path) {
  io::name_thread("varve probe");
  std::mutex mutex;
  for (std::unique_lock lock(mutex); !stop.stop_requested();) {
    troubled_since_ = std::min(troubled_since_.load(), Clock::now());
    try {
      // A new one each time, since a WAL log needs that after a failure.
      const PlainFile file(path, O_WRONLY | O_CREAT);
      ::unlink(path.c_str());
      file.write(0, "probe");
      if (::fdatasync(file.fd()) != 0) throw Error::system("could not sync");
      troubled_since_ = Instant::max();
    } catch (const Error& error) {
      // GC can mend a full disk, but only on the primary.
      if (error.code() == Code::kExhausted) troubled_since_ = Instant::max();
    }
    std::condition_variable_any().wait_for(lock, stop, std::chrono::seconds(1),
                                           [] { return false; });
  }
}

}  // namespace varve::group
