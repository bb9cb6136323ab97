executable('option-table', 'option_table.cpp', dependencies: core_dep)

command_sources = []
command_dependencies = []
subdir('report')
