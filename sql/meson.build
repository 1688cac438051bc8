install_data('varve.control', 'varve--0.1.sql', 'varve--0.1--0.2.sql',
             install_dir: pg['sharedir'] / 'extension')
