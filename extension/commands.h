#pragma once

namespace varve {

// Keeps new tablespaces inside the data directory, and refuses backups of its files.
void restrict_commands();

}  // namespace varve
