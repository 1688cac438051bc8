units = 'lib/systemd/system'
helpers = get_option('libexecdir') / 'varve'
install_data('stop-servers', install_dir: helpers)
foreach unit : ['varve.service', 'varve-compute@.service']
  configure_file(input: unit + '.in', output: unit, install_dir: units,
                 configuration: {'bindir': get_option('prefix') / get_option('bindir'),
                                 'libexecdir': get_option('prefix') / helpers})
endforeach
install_data('postgresql.conf', rename: 'varve.conf', install_dir: units / 'postgresql@.service.d')
install_data('varve.toml', install_dir: data / 'doc/varve/examples')
