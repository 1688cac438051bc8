#include "sidecar/tenant/system_tables.h"

namespace varve::tenant {
namespace {

constexpr uint32_t kClassOid = 1259;
constexpr uint32_t kDatabaseOid = 1262;
constexpr uint32_t kSchemaOid = 2615;
constexpr uint32_t kFirstUserOid = 16384;
constexpr uint32_t kPagesPerRead = 64;

constexpr size_t kNameSize = 64;
constexpr uint16_t kXmaxLocksOnly = 0x0080;
constexpr uint16_t kXmaxInvalid = 0x0800;

class TableReader {
 public:
  TableReader(const Branch& branch, uint32_t database, Lsn lsn) : branch_(branch), lsn_(lsn) {
    for (const ForkId& file : branch.relations().list(lsn)) {
      if (file.relation.database.oid == database && file.fork == Fork::kMain)
        files_[file.relation.number] = file;
    }
  }

  std::vector<NamedRow> rows(uint32_t file_number, uint32_t max_blocks = UINT32_MAX) const {
    std::vector<NamedRow> rows;
    const auto file = files_.find(file_number);
    if (file == files_.end()) return rows;
    const uint32_t blocks = std::min(branch_.reader().size(file->second, lsn_), max_blocks);
    std::string contents(kPagesPerRead * kPageSize, '\0');
    for (uint32_t block = 0; block < blocks;) {
      std::vector<PageKey> keys;
      std::vector<char*> pages;
      for (; block < blocks && keys.size() < kPagesPerRead; ++block) {
        pages.push_back(&contents[keys.size() * kPageSize]);
        keys.push_back({file->second, block});
      }
      branch_.reader().read(keys, lsn_, PastEnd::kZeros, pages);
      for (const char* page : pages) add_rows({page, kPageSize}, rows);
    }
    return rows;
  }

  // A mapped catalog's file has its oid for a number until VACUUM FULL rewrites it. After that it
  // is the file of such rows that has this one.
  uint32_t find_mapped(uint32_t oid, uint32_t marker_oid, std::string_view marker_name) const {
    if (files_.contains(oid)) return oid;
    for (auto file = files_.rbegin(); file != files_.rend() && file->first >= kFirstUserOid;
         ++file) {
      if (rows(file->first, 1).empty()) continue;
      for (const NamedRow& row : rows(file->first)) {
        if (row.oid == marker_oid && row.name == marker_name) return file->first;
      }
    }
    return 0;
  }

 private:
  void add_rows(std::string_view page, std::vector<NamedRow>& rows) const {
    const auto lower = read_at<uint16_t>(page, kLowerOffset, "a page");
    if (read_at<uint16_t>(page, kSpecialOffset, "a page") != kPageSize || lower > kPageSize)
      return;  // No heap.
    for (size_t at = kPageHeaderSize; at + 4 <= lower; at += 4) {
      const auto item = read_at<uint32_t>(page, at, "a page");
      const bool is_normal = (item >> 15 & 3) == 1;
      if (is_normal && (item & 0x7FFF) < kPageSize)
        add_row(page.substr(item & 0x7FFF, item >> 17), rows);
    }
  }

  void add_row(std::string_view tuple, std::vector<NamedRow>& rows) const {
    if (tuple.size() < 24) return;
    const std::string_view data =
        tuple.substr(std::min<size_t>(static_cast<uint8_t>(tuple[22]), tuple.size()));
    if (data.size() < 4 + kNameSize) return;
    const std::string_view name = data.substr(4, kNameSize);
    const size_t length = name.find('\0');
    if (length == 0 || length == std::string_view::npos || !all_zero(name.substr(length))) return;

    const auto u32 = [](std::string_view bytes, size_t offset) {
      return read_at<uint32_t>(bytes, offset, "a row");
    };
    const bool has_xmax =
        (read_at<uint16_t>(tuple, 20, "a row") & (kXmaxLocksOnly | kXmaxInvalid)) == 0;
    NamedRow row{u32(tuple, 0), has_xmax ? u32(tuple, 4) : 0, u32(data, 0),
                 std::string(name.substr(0, length))};
    if (const size_t kind_offset = branch_.cluster().pg_major >= 18 ? 119 : 115;
        data.size() > kind_offset) {
      row.schema = u32(data, 68);
      row.file_number = u32(data, 88);
      row.kind = data[kind_offset];
    }
    rows.push_back(std::move(row));
  }

  const Branch& branch_;
  Lsn lsn_;
  std::map<uint32_t, ForkId> files_;
};

}  // namespace

DatabaseTables read_database_tables(const Branch& branch, uint32_t database, Lsn lsn) {
  const TableReader reader(branch, database, lsn);
  DatabaseTables tables{reader.find_mapped(kClassOid, kClassOid, "pg_class")};
  for (NamedRow& row : reader.rows(tables.class_file)) {
    if (row.oid == kSchemaOid && (tables.schema_file == 0 || row.xmax == 0))
      tables.schema_file = row.file_number;
    if (row.oid >= kFirstUserOid) tables.classes.push_back(std::move(row));
  }
  tables.schemas = reader.rows(tables.schema_file);
  return tables;
}

std::vector<NamedRow> read_databases(const Branch& branch, Lsn lsn) {
  const TableReader reader(branch, 0, lsn);
  return reader.rows(reader.find_mapped(kDatabaseOid, 4, "template0"));
}

}  // namespace varve::tenant
