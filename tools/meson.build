executable('option-table', 'option_table.cpp', dependencies: core_dep)
