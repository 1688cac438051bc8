// Moving one file's bytes to and from the bucket.
#pragma once

#include "sidecar/remote/parts.h"
#include "sidecar/remote/stored_file.h"
#include "sidecar/remote/tier.h"

namespace varve::remote {

// Sends what the bucket lacks of the file's first `size` bytes. `name` goes into the key, for
// people. Throws kDamaged rather than send what fails the tier's check.
void upload(Tier& tier, Objects& objects, const OpenFile& file, uint64_t size,
            const std::string& name);

// The same file, with a new object in place of each that is not encrypted.
Copy encrypted_copy(Tier& tier, Objects& objects, Copy copy, const std::string& name);

// Whether the file on the local disk begins as the one that was uploaded.
bool is_copy_of(io::Disk& disk, const io::File& file, const FileRecord& record);

// The same by every byte, which is for small files.
bool has_bytes_of(io::Disk& disk, const io::File& file, const FileRecord& record);

// Adds the ranged reads that fill `into`, which lies within the file. They refer to `record`.
// Without encryption, only the format's own checksums vouch for what they bring.
void plan_reads(const FileRecord& record, uint64_t offset, std::span<char> into,
                std::vector<PartRead>& reads);

// Throws unless each object has its checksum.
void check_objects(Tier& tier, const FileRecord& record);

// Writes and syncs the whole file. Throws unless each object has its checksum.
void download(Tier& tier, const FileRecord& record, const io::Path& path);

}  // namespace varve::remote
