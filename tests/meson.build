subdir('unit')
subdir('preload')
subdir('leak_sites')
subdir('suites')
