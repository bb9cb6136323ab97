# The page is one file when it is written, and several here.
fs = import('fs')
page_script = ''
foreach name : ['common.js', 'plots.js', 'flame.js', 'sites.js', 'main.js']
  page_script += fs.read(name)
endforeach
page = fs.read('page.html').replace('{{style}}', fs.read('page.css'))
page = page.replace('{{script}}', page_script)
configure_file(input: 'page.h.in', output: 'page.h', configuration: {'PAGE': page})
