stored_messages += custom_target(
  input: 'group.proto',
  output: ['group.pb.h', 'group.pb.cc'],
  command: [protoc, '-I', meson.project_source_root(), '--cpp_out', meson.project_build_root(),
            meson.current_source_dir() / 'group.proto'])
