stored_messages = []
subdir('group')
subdir('remote')
subdir('store')
subdir('metadata')
stored_headers = []
foreach each : stored_messages
  stored_headers += each[0]
endforeach

engine_deps = [
  stored, protobuf, declare_dependency(sources: stored_headers),
  dependency('absl_btree'), dependency('absl_flat_hash_map'), dependency('absl_strings'),
  dependency('absl_time'),
  dependency('inih'), dependency('libarchive'), dependency('libpq'),
  dependency('libcurl', version: '>= 7.87'), dependency('libcrypto'), dependency('libssl'),
  dependency('pugixml'),
  dependency('liburing'), dependency('nlohmann_json'),
  dependency('spdlog'), dependency('threads'),
  dependency('tomlplusplus'),
]

# Everything that does not speak gRPC.
engine = declare_dependency(dependencies: engine_deps, link_with: static_library('engine',
  stored_messages,
  'io/background.cc', 'io/cipher.cc', 'io/container.cc', 'io/local_disk.cc',
  'io/local_file.cc', 'io/logging.cc', 'io/loop.cc', 'io/loop_reads.cc', 'io/process.cc',
  'io/network.cc', 'io/read_batch.cc', 'io/reclaimer.cc', 'io/reserve.cc', 'io/ring.cc',
  'io/scheduler.cc', 'io/tcp_server.cc', 'io/tcp_stream.cc', 'io/work_queue.cc',
  'wal/assembler.cc',
  'wal/contents.cc', 'wal/control_file.cc', 'wal/foreign.cc', 'wal/framing.cc', 'wal/log.cc',
  'wal/log_file.cc', 'wal/record.cc', 'wal/spare_files.cc',
  'store/collection.cc', 'store/compaction.cc',
  'store/garbage.cc', 'store/sparse_index.cc', 'store/summary.cc', 'store/index_budget.cc',
  'store/index_set.cc',
  'store/layer.cc', 'store/layer_index.cc', 'store/layer_map.cc',
  'store/lookup.cc', 'store/manifest.cc', 'store/new_layers.cc', 'store/open_layer.cc',
  'store/store.cc', 'redo/async_redo.cc', 'redo/job.cc', 'redo/pool.cc', 'redo/worker.cc',
  'remote/bucket.cc', 'remote/credentials.cc', 'remote/directory_bucket.cc', 'remote/evictor.cc',
  'remote/folder.cc', 'remote/folder_opening.cc', 'remote/folder_transfers.cc', 'remote/lease.cc',
  'remote/mirror.cc', 'remote/objects.cc', 'remote/restoration.cc', 'remote/s3_bucket.cc',
  'remote/folder_encryption.cc', 'remote/folder_journal.cc', 'remote/prefetch.cc',
  'remote/http.cc', 'remote/keyring.cc', 'remote/parts.cc',
  'remote/signature.cc', 'remote/snapshot.cc', 'remote/stub.cc', 'remote/transfers.cc',
  'ingest/ingester.cc', 'ingest/relations.cc', 'ingest/router.cc',
  'ingest/schema.cc', 'ingest/wal_index.cc', 'branch/branch.cc', 'branch/image_builder.cc',
  'branch/page_batch.cc', 'branch/page_reader.cc', 'branch/points.cc', 'branch/quota.cc',
  'branch/burst.cc', 'branch/redo_counts.cc',
  'branch/skeleton_screening.cc', 'branch/skeletons.cc', 'branch/wal_acceptor.cc',
  'tenant/branch_cache.cc', 'tenant/branch_stats.cc',
  'tenant/branching.cc', 'tenant/catalog.cc', 'tenant/reconcile.cc',
  'tenant/registry.cc', 'tenant/staging.cc', 'tenant/tenant.cc', 'import/base_backup.cc',
  'import/follower.cc', 'import/followers.cc', 'import/importer.cc', 'import/initial_copy.cc',
  'import/page_import.cc', 'import/slot.cc', 'import/source.cc', 'import/source_access.cc',
  'import/settings_watcher.cc', 'import/wal_import.cc', 'import/wal_stream.cc', 'placement/ownership.cc', 'placement/rescue.cc',
  'placement/upload_check.cc', 'placement/uploader.cc', 'maintenance/collection.cc',
  'maintenance/compaction.cc', 'maintenance/horizon.cc',
  'maintenance/round_robin.cc', 'maintenance/scheduler.cc', 'maintenance/verify.cc',
  'maintenance/skeleton_refresh.cc', 'history/commits.cc', 'history/system_tables.cc',
  'history/table_filter.cc', 'history/changed_blocks.cc', 'history/ddl.cc', 'history/timeline.cc',
  'history/sequences.cc',
  'group/connection.cc', 'group/coordinator.cc', 'group/disk_probe.cc', 'group/etcd.cc',
  'group/group.cc', 'group/leader.cc', 'group/moves.cc', 'group/node.cc', 'group/peers.cc',
  'group/replay.cc', 'group/routes.cc', 'group/standby.cc', 'group/steward.cc',
  'group/steward_links.cc', 'group/steward_primary.cc', 'group/tenancy.cc',
  'router/protocol.cc',
  'router/scram.cc', 'daemon/config.cc',
  dependencies: engine_deps))

subdir('api/http')

# All that is never on the path of a page or a commit. It compiles in half the time at -O1.
commands = static_library('commands',
  'api/json/messages.cc', 'client/client.cc', 'client/temporary_branch.cc', 'compute/connection.cc',
  'compute/containment.cc', 'compute/directory.cc', 'compute/hba.cc', 'compute/installation.cc',
  'compute/launch.cc', 'compute/masked_files.cc', 'compute/masked_pages.cc', 'compute/masking.cc',
  'compute/provision.cc', 'compute/recovery.cc', 'compute/servers.cc', 'compute/settings.cc',
  'compute/source_settings.cc', 'compute/start.cc', 'compute/tcp_access.cc',
  'compute/certificate.cc', 'compute/confinement.cc', 'compute/signing_key.cc',
  'compute/supervised_start.cc', 'compute/supervisor.cc', 'compute/supervisor_watch.cc',
  'compare/comparison.cc', 'compare/diff.cc', 'compare/row_diff.cc', 'compare/row_script.cc',
  'compare/schema.cc', 'compare/schema_script.cc', 'compare/script.cc', 'compare/sequences.cc',
  'compare/snapshot.cc',
  'compare/table_pair.cc', 'compare/table_script.cc', 'compare/undo.cc', 'compare/migration.cc',
  'compare/column_order.cc', 'compare/scope.cc', 'compare/statements.cc',
  'control/host/servers.cc', 'cli/diff.cc', 'cli/past_grammar.cc',
  'control/host/branches.cc',
  'control/host/cluster_upload.cc', 'control/host/export.cc', 'control/host/follow.cc',
  'control/host/init.cc', 'control/host/upgrade.cc', 'control/host/tenants.cc', 'daemon/doctor.cc', 'daemon/doctor_host.cc',
  'daemon/doctor_postgres.cc', 'cli/branch.cc', 'cli/completion.cc', 'cli/daemon.cc',
  'cli/doctor.cc', 'cli/examples.cc', 'cli/grammar.cc', 'cli/history_grammar.cc', 'cli/layers.cc',
  'cli/log.cc', 'cli/main.cc', 'cli/manual.cc', 'cli/psql.cc', 'cli/status.cc', 'cli/tenant.cc',
  'cli/terminal.cc', 'client/time_zones.cc', 'cli/group.cc', 'cli/tokens.cc',
  'cli/top.cc', 'cli/verify.cc',
  dependencies: [engine, rpc, dependency('CLI11')],
  override_options: lightly_optimized)

command = executable('varve',
  'control/activity.cc', 'control/branches.cc', 'control/caller.cc', 'control/history.cc',
  'control/imports.cc', 'control/pages.cc', 'control/skeletons.cc', 'control/status.cc',
  'control/storage.cc', 'control/target.cc', 'control/tenants.cc', 'control/token_store.cc',
  'control/tokens.cc', 'control/wal.cc', 'control/writers.cc', 'control/logins.cc',
  'control/past.cc', 'control/urls.cc', 'router/backend.cc', 'router/credentials.cc',
  'control/group.cc', 'router/referral.cc', 'api/grpc/dialer.cc', 'api/grpc/forwarding.cc',
  'daemon/membership.cc', 'router/session.cc', 'router/wire.cc', 'api/channel/loops.cc',
  'api/channel/channels.cc', 'api/channel/keeper.cc', 'api/channel/page_channel.cc',
  'api/channel/wal_channel.cc',
  'api/grpc/listeners.cc', 'api/grpc/service.cc', 'daemon/metrics.cc', 'daemon/reloading.cc',
  'daemon/routing.cc', 'daemon/server.cc', 'daemon/supervision.cc',
  link_whole: health,
  # In this order, the linker prefers the engine's copy of an inline function.
  dependencies: [engine, rpc, declare_dependency(link_with: [http, commands]),
                 cpp.find_library('grpc++_reflection'),
                 dependency('absl_synchronization'), dependency('libsystemd'),
                 dependency('prometheus-cpp-core'),
                 dependency('prometheus-cpp-pull')],
  install: true)

custom_target(output: 'varve.1', command: [command, '--manual'], capture: true,
              install: true, install_dir: get_option('mandir') / 'man1')
data = get_option('datadir')
install_data('cli/completions/varve.bash', rename: 'varve',
             install_dir: data / 'bash-completion/completions')
install_data('cli/completions/varve.fish', install_dir: data / 'fish/vendor_completions.d')
install_data('cli/completions/_varve', install_dir: data / 'zsh/site-functions')
subdir('systemd')

alias_target('unit_tests', executable('sidecar_tests',
  '../common/common_test.cc', '../common/point_test.cc', 'branch/quota_test.cc',
  'branch/burst_test.cc', 'branch/redo_counts_test.cc',
  'branch/skeleton_screening_test.cc', 'daemon/config_test.cc', 'import/page_import_test.cc',
  'ingest/relations_test.cc', 'io/io_test.cc', 'io/scheduler_test.cc', 'maintenance/verify_test.cc',
  'redo/job_test.cc', 'remote/encryption_test.cc', 'remote/mirror_test.cc', 'remote/signature_test.cc', 'router/scram_test.cc', 'store/layer_map_test.cc',
  'ingest/wal_index_test.cc', 'store/collection_test.cc', 'store/sparse_index_test.cc', 'store/store_test.cc',
  'tenant/catalog_test.cc', 'testing/fake_disk.cc', 'testing/fuzz_targets.cc',
  'testing/fuzz_targets_test.cc', 'testing/scenario.cc', 'testing/sweep_test.cc',
  'group/node_test.cc', 'group/replay_test.cc', 'history/changed_blocks_test.cc',
  'testing/group_simulation.cc', 'wal/assembler_test.cc', 'wal/log_test.cc',
  dependencies: [engine, testing, dependency('libseccomp'), cpp.find_library('rapidcheck')],
  override_options: lightly_optimized, build_by_default: false))

if cpp.get_id() == 'clang'
  executable('fuzzer', 'testing/fuzzer.cc', 'testing/fuzz_targets.cc', 'testing/fake_disk.cc',
    dependencies: engine, link_args: '-fsanitize=fuzzer', build_by_default: false)
endif
