pg_config = find_program(get_option('pg_config'))
pg = {}
foreach item : ['includedir', 'includedir-server', 'pkglibdir', 'sharedir']
  pg += {item: run_command(pg_config, '--' + item, check: true).stdout().strip()}
endforeach

# A self-contained Postgres brings its own ICU and OpenSSL headers; ours must still come first.
postgres = declare_dependency(compile_args: [
  '-isystem', pg['includedir-server'],
  '-idirafter', pg['includedir'],
  '-idirafter', meson.current_source_dir() / 'pg/stand_ins',
  '-fno-strict-aliasing', '-fwrapv',
])

# Earlier minors truncate relations in another way.
oldest_minors = import('fs').read('oldest-minors').split()
version = run_command(pg_config, '--version', check: true).stdout().split()[1]
is_supported = false
foreach oldest : oldest_minors
  if version.split('.')[0] == oldest.split('.')[0]
    is_supported = version.version_compare('>=' + oldest)
  endif
endforeach
if not is_supported
  error('This is PostgreSQL @0@. varve needs one of @1@, or a later minor of it.'
        .format(version, ', '.join(oldest_minors)))
endif

subdir('client')

hooks = static_library('hooks', 'pg/guard.cc', 'pg/patch.cc', 'pg/storage_manager.cc',
                       dependencies: [common, postgres], gnu_symbol_visibility: 'inlineshidden')
module = {
  'name_prefix': '',
  'link_with': hooks,
  'gnu_symbol_visibility': 'inlineshidden',
  'install': true,
  'install_dir': pg['pkglibdir'],
}

shared_module('varve',
  'commands.cc', 'containment.cc', 'functions.cc', 'idleness.cc', 'module.cc', 'routing.cc',
  'workers.cc',
  'cache/hold.cc', 'cache/page_cache.cc', 'cache/page_list.cc', 'cache/page_state.cc', 'cache/slot_table.cc',
  'client/attachment.cc', 'client/session.cc',
  'moving/attach.cc', 'moving/detach.cc', 'moving/drainer.cc', 'moving/move.cc',
  'moving/release.cc',
  'past/access.cc', 'past/as_of.cc', 'past/points.cc', 'past/pushdown.cc', 'past/scan.cc',
  'past/owner_reads.cc', 'past/wrapper.cc',
  'pg/buffers.cc', 'pg/checksum.cc', 'pg/live_copy.cc', 'pg/shared_memory.cc', 'pg/standby.cc',
  'smgr/databases.cc', 'smgr/fetches.cc', 'smgr/hint_bits.cc', 'smgr/index_readahead.cc',
  'smgr/layer_files.cc', 'smgr/lazy_checkpoint.cc', 'smgr/locality.cc', 'smgr/reader.cc',
  'smgr/remote_storage.cc', 'smgr/scan_detector.cc', 'smgr/short_circuit.cc', 'smgr/stubs.cc',
  'start/configuration.cc', 'start/directory_sync.cc', 'start/warm_cache.cc',
  'start/local_wal.cc', 'start/primary.cc', 'start/replica.cc',
  'start/skeleton_uploader.cc', 'start/skipped_redo.cc', 'start/slot_guard.cc', 'start/start.cc',
  'start/unsent_wal.cc',
  'wal/hook.cc', 'wal/retention.cc',
  dependencies: [client, postgres],
  kwargs: module)

shared_module('varve_redo', 'redo/replayer.cc', 'redo/sandbox.cc', 'redo/worker.cc',
  dependencies: [common, postgres, dependency('libseccomp')],
  kwargs: module)

sync_faults = shared_module('sync_faults', '../regress/sync_faults.cc', name_prefix: '',
                           build_by_default: false)

alias_target('unit_tests', sync_faults, executable('extension_tests',
  'cache/slot_table.cc', 'cache/slot_table_test.cc', 'client/fetcher_test.cc',
  'smgr/scan_detector.cc', 'smgr/scan_detector_test.cc',
  dependencies: [client, testing], build_by_default: false),
  shared_module('custom_manager', '../regress/custom_manager.cc', name_prefix: '',
                dependencies: [common, postgres], build_by_default: false),
  shared_module('patcher', '../regress/patching/patcher.cc', 'pg/patch.cc', name_prefix: '',
                dependencies: common, build_by_default: false))

alias_target('benchmarks', sync_faults, executable('page_bench', '../bench/page_bench.cc',
  dependencies: [client, dependency('CLI11'), dependency('nlohmann_json')],
  build_by_default: false))
