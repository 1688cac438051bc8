#pragma once

#include "common/posix.h"
#include "sidecar/io/disk.h"
#include "sidecar/io/reclaimer.h"
#include "sidecar/io/ring.h"

namespace varve::io {

class LocalFile final : public File {
 public:
  // Without `rings`, it uses plain system calls.
  LocalFile(const Path& path, std::pair<PlainFile, Reclaimer::Hold> opened, RingPool* rings,
            std::shared_ptr<Share> share, bool no_wait);

  uint64_t size() const override { return file_.size(); }
  void write(uint64_t offset, std::string_view bytes) override;
  void sync() override;
  void write_durably(uint64_t offset, std::string_view bytes) override;
  void resize(uint64_t size) override { file_.resize(size); }

  Share& share() const { return *share_; }
  int fd() const { return file_.fd(); }
  bool no_wait() const { return no_wait_; }
  // Expires before the descriptor's number can pass to another file.
  std::weak_ptr<void> lifetime() const { return lifetime_; }

  // As much of the transfer as one operation should carry just now.
  Operation operation(Operation::Kind kind, uint64_t offset, std::span<char> bytes) const;
  [[noreturn]] void fail(int number, std::string_view verb) const;

 private:
  void allocate(uint64_t end);

  Reclaimer::Hold hold_;
  PlainFile file_;
  bool no_wait_;  // See Operation.
  RingPool* rings_;
  std::shared_ptr<Share> share_;
  uint64_t allocated_ = 0;
  std::shared_ptr<void> lifetime_ = std::make_shared<char>();
};

}  // namespace varve::io
