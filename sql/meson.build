install_data('varve.control', 'varve--0.1.sql', install_dir: pg['sharedir'] / 'extension')
