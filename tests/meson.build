subdir('unit')
subdir('preload')
